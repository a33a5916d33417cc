"""A file that is damaged, or that changes while it is in use, never gives other numbers."""

import os
import pickle
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from support import BUILD, ROOT, assert_close, cli, export

ROWS, WIDTH = 4096, 256


@torch.library.custom_op("files_test::meanwhile", mutates_args=())
def meanwhile(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


meanwhile.register_fake(torch.empty_like)


class Net(nn.Module):
    """Large enough to be mapped. Its custom operator lets a test act in the middle of a call."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(ROWS, WIDTH), nn.Linear(WIDTH, 2048)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids):
        self.calls += 1
        return self.head(meanwhile(self.table(ids.view(-1))))


def load(source="live.rush", during=lambda: None, threads=2):
    ops = {"files_test::meanwhile": lambda x: (during(), x)[1]}
    return rushlight.load(source, threads=threads, custom_ops=ops)


IDS = torch.tensor([[1, 2], [3, ROWS - 1]])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, nets = tmp_path_factory.mktemp("models"), {"old": Net(), "new": Net()}
    for name, net in nets.items():
        ops = {"files_test::meanwhile": np.copy}
        rushlight.compile(export(net, IDS), custom_ops=ops).save(folder / f"{name}.rush")
    return folder, nets["old"]


@pytest.fixture(autouse=True)
def net(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old", "new"):
        (tmp_path / f"{name}.rush").symlink_to(models[0] / f"{name}.rush")
    shutil.copy("old.rush", "live.rush")
    return models[1]


def write_at(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def copy_and_keep_the_time():
    before = os.stat("live.rush")
    shutil.copyfile("new.rush", "live.rush")
    os.utime("live.rush", ns=(before.st_atime_ns, before.st_mtime_ns))


HARMFUL = {
    "cp": lambda: shutil.copyfile("new.rush", "live.rush"),
    "cp -p": copy_and_keep_the_time,
    "patch": lambda: write_at("live.rush", os.path.getsize("live.rush") - 10**5, b"1234"),
    "halve": lambda: os.truncate("live.rush", os.path.getsize("live.rush") // 2),
    "empty": lambda: os.truncate("live.rush", 0),
}
HARMLESS = {
    "chmod": lambda: os.chmod("live.rush", 0o400),
    "mv": lambda: os.rename("live.rush", "moved.rush"),
    "rm": lambda: os.remove("live.rush"),
    "save": lambda: load("new.rush").save("live.rush"),
}


@pytest.mark.parametrize("change", HARMFUL)
def test_a_file_that_is_overwritten_between_calls(change, net):
    program = load()
    assert_close(program(IDS), net(IDS))
    HARMFUL[change]()
    for use in (
        lambda: program(IDS),
        lambda: program.save("copy.rush"),
        lambda: pickle.dumps(program),
        *(program.reset, program.verify, program.clone),
    ):
        with pytest.raises(rushlight.Error, match="live.rush was changed"):
            use()
    assert not os.path.exists("copy.rush")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("change", HARMFUL)
def test_a_file_that_is_overwritten_during_a_call(change, threads):
    actions = [HARMFUL[change], int]
    program = load(during=lambda: actions.pop()(), threads=threads)
    program(IDS)
    for _ in range(2):
        with pytest.raises(rushlight.Error, match="live.rush was changed"):
            program(IDS)


def test_a_file_that_is_overwritten_and_restored_within_a_call_gives_no_result(net):
    def rewrite():
        shutil.copyfile("new.rush", "live.rush")
        shutil.copyfile("old.rush", "live.rush")

    actions = [int, rewrite, int]
    program = load(during=lambda: actions.pop()())
    program(IDS)
    with pytest.raises(rushlight.Error, match="changed during the call"):
        program(IDS)
    assert_close(program(IDS), net(IDS))
    assert program.state["calls"] == 2


@pytest.mark.parametrize("change", HARMLESS)
def test_a_change_that_keeps_the_contents_does_no_harm(change, net):
    actions = [int, int, HARMLESS[change]]
    between, during = load(), load(during=lambda: actions.pop()())
    for _ in range(2):
        assert_close(during(IDS), net(IDS))
        assert_close(between(IDS), net(IDS))


def test_a_new_time_or_the_same_bytes_do_no_harm(net):
    program = load()
    for change in (Path("live.rush").touch, lambda: shutil.copyfile("old.rush", "live.rush")):
        change()
        assert_close(program(IDS), net(IDS))
    program.save("live.rush")
    assert Path("live.rush").read_bytes() == Path("old.rush").read_bytes()


def test_a_small_file_is_not_needed_once_it_is_loaded():
    layer, x = nn.Linear(64, 64), torch.randn(2, 64)
    rushlight.compile(export(layer, x)).save("small.rush")
    program = rushlight.load("small.rush")
    os.truncate("small.rush", 0)
    assert_close(program(x), layer(x))


SIGNALS = """if True:
    import faulthandler, mmap, os, signal, numpy, rushlight
    def call(during):
        ops = {"files_test::meanwhile": lambda x: (during(), x)[1]}
        rushlight.load("live.rush", custom_ops=ops)(numpy.ones((2, 2), int))
    def is_caught():
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        return bool(int(status["SigCgt"], 16) >> signal.SIGBUS - 1 & 1)

    call(int)
    print("left behind:", is_caught())
    signal.signal(signal.SIGBUS, lambda *_: print("ours was called"))
    call(lambda: signal.raise_signal(signal.SIGBUS))

    signal.signal(signal.SIGBUS, signal.SIG_DFL)
    faulthandler.enable()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
    try:
        call(lambda: os.truncate("live.rush", 0))
    except rushlight.Error:
        print("still blocked:", signal.SIGBUS in signal.pthread_sigmask(signal.SIG_SETMASK, []))

    with open("live.rush", "r+b") as file:
        file.write(open("old.rush", "rb").read())
    with open("other", "w+b") as file:
        file.truncate(4096)
        other = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
    call(lambda: other[0])
"""


def test_the_applications_own_bus_errors_stay_its_own():
    done = subprocess.run(
        ["prlimit", "--core=0", sys.executable, "-u", "-c", SIGNALS],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    sanitized = "asan" in os.environ.get("LD_PRELOAD", "")  # which catches the signal itself
    expected = [f"left behind: {sanitized}", "ours was called", "still blocked: True"]
    assert done.stdout.splitlines() == expected, done.stderr
    assert "Fatal Python error: Bus error" in done.stderr
    assert done.returncode == -signal.SIGBUS


@pytest.mark.parametrize("name", ["model.pt2", "samples.npz"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_file_that_changes_while_it_is_compiled(name, cut, monkeypatch):
    Path("model.pt2").write_bytes(export(nn.Linear(1024, 512), torch.ones(1, 1024)))
    np.savez("samples.npz", np.random.default_rng(0).random((300, 1024), np.float32))
    changes = [lambda: os.truncate(name, 100) if cut else write_at(name, 10**6, bytes(4096))]
    monkeypatch.setattr(rushlight._open, "log_progress", lambda *_: changes and changes.pop()())
    with pytest.raises(rushlight.Error, match=f"{name} was changed while it was being read"):
        rushlight.compile("model.pt2", quantize="int8", calibration="samples.npz", threads=1)


def zero_4_kb(contents, position):
    assert any(contents[position : position + 4096])
    return contents[:position] + bytes(4096) + contents[position + 4096 :]


def test_damaged_weights_are_an_error_before_a_result_depends_on_them(net):
    whole = Path("old.rush").read_bytes()
    table = whole.index(net.table.weight[0].detach().numpy().tobytes())
    in_head = table + ROWS * WIDTH * 4 + 10**6
    Path("live.rush").write_bytes(zero_4_kb(whole, in_head))
    for source in ("live.rush", Path("live.rush").read_bytes()):
        with pytest.raises(rushlight.Error, match="damaged: its weights do not match"):
            load(source)

    for row in (100, 2015, 2016, ROWS - 100):
        Path("live.rush").write_bytes(zero_4_kb(whole, table + row * WIDTH * 4))
        program = load()
        assert_close(program(IDS), net(IDS))
        with pytest.raises(rushlight.Error, match="live.rush is damaged"):
            program(torch.tensor([[0, 0], [0, row]]))
    for use in (lambda: load().verify(), lambda: load().save("copy.rush")):
        with pytest.raises(rushlight.Error, match="live.rush is damaged"):
            use()


@pytest.mark.parametrize("quantize", [None, "dynamic", "int4"])
@pytest.mark.parametrize("use", ["rows", "tied", "computed"])
def test_no_damage_to_a_table_changes_a_result(use, quantize):
    table = nn.Embedding(2 * ROWS, 2 * WIDTH).weight.detach()
    model = {
        "rows": lambda ids: nn.functional.embedding(ids, table),
        "tied": lambda ids: nn.functional.linear(nn.functional.embedding(ids, table), table),
        "computed": lambda ids: nn.functional.embedding(2 * ROWS - 1 - ids, table),
    }[use]
    ids = torch.arange(5, 2 * ROWS, 700, dtype=torch.int32)
    program = rushlight.compile(export(model, ids), quantize=quantize, threads=1)
    program.save("table.rush")
    expected, whole = program(ids), Path("table.rush").read_bytes()
    refused = 0
    for start in range(8192, len(whole), len(whole) // 24):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[start : start + len(whole) // 40] ^= 1
        try:
            assert torch.equal(rushlight.load(damaged.data, threads=1)(ids), expected)
        except rushlight.Error as error:
            refused += "damaged" in str(error)
    assert refused >= (6 if use == "rows" else 24)


@pytest.mark.parametrize("name", ["networks", "int4"])
def test_damage_to_a_file_of_format_1(name):
    contents = bytearray((ROOT / f"tests/compat/0.1.0/{name}.rush").read_bytes())
    assert struct.unpack_from("<Q", contents, 8) == (1,)
    contents[-100] ^= 1
    Path("live.rush").write_bytes(contents)
    assert "is damaged" in cli("bench", "live.rush", status=1).stderr
