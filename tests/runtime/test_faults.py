"""Damaged weights, a memory cap, a full disk and a kill."""

import re
import resource
import signal

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from support import assert_close, cli, export


@pytest.fixture(scope="module")
def wide():
    """Its weights are large enough for the compiler to let go of their pages as it works."""
    first, tied = nn.Linear(600, 600), nn.Linear(600, 600)
    tied.weight = first.weight
    model = nn.Sequential(first, tied, nn.Linear(600, 600), nn.BatchNorm1d(600)).eval()
    x = torch.randn(2, 600)
    return export(model, x), x, model(x)


@pytest.fixture(autouse=True)
def folder(wide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pt2").write_bytes(wide[0])
    np.save("x.npy", wide[1])
    cli("compile", "model.pt2", "-o", "model.rush")
    return tmp_path


def test_letting_go_of_pages_loses_no_weight(wide, folder):
    archive, x, expected = wide
    kept = bytearray(archive)
    rushlight.compile(archive).save("from_memory.rush")
    assert archive == kept
    assert (folder / "from_memory.rush").read_bytes() == (folder / "model.rush").read_bytes()
    assert_close(rushlight.load("model.rush")(x), expected)


def test_every_command_that_uses_damaged_weights_fails(folder):
    cli("run", "model.rush", "x.npy", "--verify")
    contents = bytearray((folder / "model.rush").read_bytes())
    contents[len(contents) // 2] ^= 1
    (folder / "model.rush").write_bytes(contents)
    for command in (["run"], ["bench"], ["compare"], ["explain", "--html", "page"]):
        assert "weights do not match" in cli(*command, "model.rush", "x.npy", status=1).stderr
    assert "weights do not match" in cli("explain", "model.rush", "--verify", status=1).stderr


def test_the_command_keeps_within_a_memory_cap():
    error = cli("run", "model.pt2", "x.npy", "--max-memory", "2M", status=1).stderr
    assert float(re.search(r"needs (\S+) MiB .* the limit is 2.0 MiB", error)[1]) > 2
    cli("run", "model.rush", "x.npy", "--max-memory", "2M", "--threads", "1")
    for size in ("0", "2X", "2GB", "nan", "-1M"):
        cli("run", "model.rush", "x.npy", f"--max-memory={size}", status=2)


def test_a_run_that_passes_the_cap_fails_and_the_program_lives_on():
    program = rushlight.compile(export(lambda n: torch.arange(n.item()).sum(), torch.tensor(3)))
    rushlight.limit_memory(2**30)
    try:
        with pytest.raises(rushlight.Error, match=r"needs 2\d{3}\.\d MiB .* limit is 1024.0 MiB"):
            program(np.array(2**28))
        assert program(np.array(5)) == 10
    finally:
        rushlight.limit_memory(None)


@pytest.mark.parametrize("action", [signal.SIG_IGN, signal.SIG_DFL], ids=["full", "killed"])
def test_a_write_that_stops_halfway_leaves_the_old_file_whole(folder, action):
    def limit_files():
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    (folder / "model.rush").write_bytes(b"the old file")
    before = set(folder.iterdir())
    status = 1 if action == signal.SIG_IGN else -signal.SIGXFSZ
    cli("compile", "model.pt2", "-o", "model.rush", preexec_fn=limit_files, status=status)
    assert (folder / "model.rush").read_bytes() == b"the old file"
    assert set(folder.iterdir()) == before
