"""The commands, their reports, their exit statuses and the files that they leave."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

from support import BUILD, ROOT, Function, assert_close, cli, export

COMMANDS = ["compile", "run", "explain", "compare", "bench", "ops"]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 5, 3)
        self.squash = nn.Tanh()
        self.head = nn.Linear(5, 4)

    def forward(self, image):
        features = self.squash(self.conv(image)).mean((2, 3))
        return {"scores": self.head(features), "best": features.argmax(1)}


class Counter(nn.Module):
    """Fails on a fourth call, unless its state is reset."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        found = x.index_select(0, self.calls)
        self.calls.add_(1)
        return found + x.nonzero().sum()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    torch.manual_seed(0)
    network, image = Network().eval(), torch.randn(2, 3, 6, 7)
    batch = ({0: torch.export.Dim("batch", max=8)},)
    (folder / "net.pt2").write_bytes(export(network, image))
    (folder / "dynamic.pt2").write_bytes(export(network, image, dynamic_shapes=batch))
    (folder / "counter.pt2").write_bytes(export(Counter(), torch.ones(3)))
    np.save(folder / "image.npy", image)
    np.savez(folder / "expected.npz", **{k: v.detach() for k, v in network(image).items()})
    cli("compile", folder / "net.pt2", "-o", folder / "net.rush")
    source, include = ROOT / "tests/cli/faulty_backend.c", ROOT / "include"
    command = ["cc", "-shared", "-fPIC", "-I", include, source, "-lm", "-o", folder / "faulty.so"]
    subprocess.run(command, check=True)
    return folder


@pytest.fixture(autouse=True)
def folder(files, tmp_path, monkeypatch):
    """Each test works in its own copy of the files."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


FAULTY = ["--plugin", "./faulty.so", "--backend", "faulty"]


def report(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_manual_have_the_same_options(command):
    assert f"  {command} " in cli("--help").stdout
    text = cli(command, "--help").stdout
    assert f"usage: rushlight {command} " in text
    assert max(map(len, text.splitlines())) <= 80
    manual = (ROOT / "docs/cli.md").read_text()
    assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "usage: rushlight COMMAND"),
        ("build net.pt2", "build is not a command"),
        ("run", "MODEL is missing"),
        ("compile net.pt2", "-o MODEL.rush is missing"),
        ("compile net.pt2 -o", "--output needs FILE"),
        ("compile net.pt2 -o ./net.pt2", "would overwrite"),
        ("run net.rush image=expected.npz -o expected.npz", "would overwrite"),
        ("run net.rush image.npy -o out.npy", "-o writes a .npz file"),
        ("run net.rush image.npy -o OUT.NPY", "-o writes a .npz file"),
        ("explain net.pt2 image.npy", "image.npy is one argument too many"),
        ("explain net.pt2 --profile", "`explain` has no option --profile"),
        ("explain net.pt2 --js", "no option --js; is --json meant?"),
        ("explain --prec f16 net.pt2", "no option --prec;"),
        ("explain net.pt2 --prec=f16", "no option --prec;"),
        ("explain net.pt2 --method=", "--method needs NAME"),
        ("compile net.pt2 -ox -- --json", "--json is one argument too many"),
        ("explain net.pt2 -o x", "`explain` has no option -o"),
        ("explain net.pt2 --json=yes", "--json takes no value"),
        ("explain net.pt2 --precision int8", "must be f32, bf16 or f16"),
        ("explain net.pt2 --backend cpu,", "a name is empty"),
        ("explain net.pt2 --shape 1x128", "needs a name, `=` and a value"),
        ("explain net.rush --backend cpu", "net.rush is already compiled"),
        ("bench net.rush --threads 0", "must be from 1 to"),
        ("bench net.rush --threads 2x", "must be from 1 to"),
    ],
)
def test_wrong_usage_exits_with_2(line, message, folder):
    before = contents(folder)
    process = cli(*line.split(), status=2)
    assert message in process.stderr
    assert process.stdout == ""
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile absent.pt2 -o net.rush", "absent.pt2: No such file"),
        ("compile image.npy -o net.rush", "image.npy"),
        ("compile net.rush -o again.rush", "already compiled"),
        ("compile net.pt2 -o absent/net.rush", "cannot write absent/net.rush"),
        ("compile net.pt2 --backend absent -o net.rush", "absent"),
        ("run . image.npy", "is a folder"),
        ("run net.rush -o expected.npz", "input `image` is missing"),
        ("run net.rush image.npy -o /dev/full", "No space left"),
        ("run net.rush image.npy --method decode", "decode"),
        ("ops --backend absent", "absent"),
    ],
)
def test_failure_exits_with_1_and_harms_no_file(line, message, folder):
    before = contents(folder)
    process = cli(*line.split(), status=1)
    assert process.stderr.startswith("error: ")
    assert message in process.stderr
    assert contents(folder) == before


def test_unwritable_standard_output_is_a_failure():
    with open("/dev/full", "w") as full:
        process = subprocess.run([BUILD / "rushlight", "ops"], stdout=full, stderr=subprocess.PIPE)
    assert process.returncode == 1
    assert b"standard output" in process.stderr


@pytest.mark.parametrize("model", ["net.pt2", "net.rush", "dynamic.pt2"])
def test_run_goes_by_contents_and_keeps_the_order_of_outputs(model):
    shutil.copy(model, "model.bin")
    assert cli("run", "model.bin", "image.npy", "-o", "out.npz", "--threads", 2).stdout == ""
    assert np.load("out.npz").files == ["scores", "best"]
    assert_close(dict(np.load("out.npz")), dict(np.load("expected.npz")))


def test_run_summarizes(folder):
    x = torch.arange(12.0)
    (folder / "twice.pt2").write_bytes(export(lambda x: {"twice": x * 2, "few": x[:2] > 0}, x))
    np.save("x.npy", x)
    assert cli("run", "twice.pt2", "x.npy").stdout.splitlines() == [
        "twice: float32 [12]",
        "  0 2 4 6 8 10 12 14 16 18 ...",
        "  min 0, max 22 at 11, mean 11",
        "few: bool [2]",
        "  0 1",
    ]


def test_explain_gives_each_node_a_backend_and_each_refusal_a_reason():
    found = report("explain", "dynamic.pt2", *FAULTY)
    (image,) = found["inputs"]
    assert (image["name"], image["dtype"], image["max_shape"]) == ("image", "float32", [8, 3, 6, 7])
    assert [output["name"] for output in found["outputs"]] == ["scores", "best"]
    assert [part["backend"] for part in found["partitions"]] == ["cpu", "faulty", "cpu"]
    (node,) = found["partitions"][1]["nodes"]
    assert (node["op"], node["module"], node["core"]) == ("aten.tanh.default", "squash", "unary")
    refusal = {"node": "conv2d", "op": "aten.conv2d.default", "reason": "it has only tanh"}
    assert any(refusal.items() <= row.items() for row in found["refusals"])

    text = cli("explain", "dynamic.pt2", *FAULTY).stdout
    assert re.search(r"image +float32 +\[\d\.\.8, 3, 6, 7\]", text)
    assert re.search(r"faulty +aten.conv2d.default +conv \(test_cli.py:\d+\) +it has only", text)


def test_explain_shows_state_and_what_the_runtime_runs():
    found = report("explain", "counter.pt2")
    assert [state["name"] for state in found["state"]] == ["calls"]
    own = [n for part in found["partitions"] if part["backend"] == "runtime" for n in part["nodes"]]
    assert [node["core"] for node in own] == ["nonzero"]


def test_options_reach_the_compiler():
    assert (
        report("explain", "dynamic.pt2", "--shape", "image=4x3x6x7")["inputs"][0]["min_shape"][0]
        == 4
    )
    kept_off = report("explain", "net.pt2", *FAULTY, "--exclude", "squash")["partitions"]
    assert [part["backend"] for part in kept_off] == ["cpu"]
    assert (
        "it has only tanh" in cli("explain", "net.pt2", *FAULTY, "--no-fallback", status=1).stderr
    )


def test_compare_agrees_with_a_right_backend():
    found = report("compare", "net.rush", "image.npy", "--expect", "expected.npz")
    assert found["agrees"]
    assert {"conv", "head"} <= {layer["module"] for layer in found["layers"]}
    assert [output["name"] for output in found["outputs"]] == ["scores", "best"]


def test_compare_names_the_faulty_layer_alone():
    found = report("compare", "net.pt2", "image.npy", *FAULTY, status=1)
    assert [layer for layer in found["layers"] if not layer["agrees"]] == [
        found["first_difference"]
    ]
    text = cli("compare", "net.pt2", "image.npy", *FAULTY, status=1).stdout
    assert re.search(r"aten.tanh.default in squash \(test_cli.py:\d+\), on faulty", text)
    assert "element [1, 4, 3, 4]" in text


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("scores", lambda scores: scores * 1.001),
        ("scores", lambda scores: np.where(scores == scores.min(), np.nan, scores)),
        ("scores", lambda scores: scores.T),
        ("best", lambda best: best + 1),
    ],
)
def test_compare_finds_a_wrong_output(name, spoil):
    arrays = dict(np.load("expected.npz"))
    np.savez("wrong.npz", *{**arrays, name: spoil(arrays[name])}.values())
    arguments = ["compare", "net.rush", "image.npy", "--expect", "wrong.npz"]
    found = report(*arguments, status=1)
    assert [output["name"] for output in found["outputs"] if not output["agrees"]] == [name]
    assert re.search(rf"{name} .*DIFFERS", cli(*arguments, status=1).stdout)


def test_compare_skips_random_numbers_and_follows_state(folder):
    (folder / "noise.pt2").write_bytes(export(lambda x: x + torch.rand_like(x), torch.ones(3)))
    np.save("x.npy", np.arange(3.0))
    assert report("compare", "noise.pt2", "x.npy")["agrees"]
    assert report("compare", "counter.pt2", "x.npy")["agrees"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Network, "has other weights"),
        (lambda: nn.Sequential(Network()), "no layer in common"),
        (lambda: Function(lambda x: (x.sum(), x.argmax())), "its output `scores` has the shape []"),
    ],
)
def test_compare_fails_on_an_unrelated_float_model(other, message, tmp_path):
    torch.manual_seed(1)
    (tmp_path / "other.pt2").write_bytes(export(other(), torch.tensor(np.load("image.npy"))))
    command = "compare", "net.pt2", "image.npy", "--quantize", "dynamic", "--float"
    assert report(*command, "net.pt2")["float"]["agrees"]
    result = cli(*command, tmp_path / "other.pt2", status=1)
    assert message in result.stdout + result.stderr


def test_bench_profiles_every_backend():
    found = report("bench", "net.pt2", "image.npy", "--profile", *FAULTY)
    assert 0 < found["min_ms"] <= found["median_ms"] <= found["p90_ms"]
    layers = {layer["module"]: layer for layer in found["layers"]}
    assert (layers["squash"]["backend"], layers["squash"]["kernel"]) == ("faulty", "partition")
    convolution = next(layer for layer in found["layers"] if layer["gmac_per_s"])
    multiplies = 2 * 5 * 4 * 5 * 27
    assert convolution["gmac_per_s"] * convolution["ms"] * 1e6 == pytest.approx(multiplies, 1e-4)
    assert sum(kernel["percent"] for kernel in found["kernels"]) == pytest.approx(100, 1e-4)
    assert (layers["squash"]["bound"], layers["squash"]["peak_percent"]) == (None, None)
    share = convolution["gmac_per_s"] / found["peak"]["f32_gmac_per_s"]
    assert convolution["peak_percent"] >= 99.99 * share > 0
    events = found["traceEvents"]
    assert "squash" in [event["name"] for event in events]
    assert [e["ts"] + e["dur"] for e in events[:-1]] == [e["ts"] for e in events[1:]]
    table = cli("bench", "net.pt2", "image.npy", "--profile", *FAULTY).stdout
    assert re.search(r"faulty +partition +squash", table)


def test_bench_gives_a_layer_the_time_of_all_the_kernels_that_share_its_work(tmp_path):
    layers = nn.ConvTranspose2d(4, 4, 3), nn.GroupNorm(2, 4), nn.ZeroPad2d(2), nn.Conv2d(4, 1, 9)
    (tmp_path / "m.pt2").write_bytes(export(nn.Sequential(*layers), torch.ones(1, 4, 3, 3)))
    rows = report("bench", tmp_path / "m.pt2", "--profile", "--threads", 1)["layers"]
    steps = [(row["module"], row["kernel"]) for row in rows if row["kernel"] != "transpose"]
    assert steps == [("0", "conv_transpose"), ("1", "group_norm"), ("2", "pad"), ("3", "conv")]


def test_bench_invents_inputs_and_resets_state():
    assert re.fullmatch(r"median [\d.]+ ms over \d+ runs .*\n", cli("bench", "counter.pt2").stdout)


def test_ops_lists_each_operator_once_with_its_backends():
    rows = report("ops")
    names = [row["op"] for row in rows]
    assert names == sorted(set(names))
    assert {"op": "aten.amax.default", "backends": ["cpu", "reference"]} in rows
    some = {row["op"] for row in report("ops", *FAULTY)}
    assert "aten.tanh.default" in some
    assert "aten.amax.default" not in some


def test_bench_and_the_page_use_the_exports_example(folder):
    """Ones, which are what is invented, would be refused as offsets."""
    bag = torch.nn.EmbeddingBag(10, 4)
    sizes = {0: torch.export.Dim.AUTO}, None
    archive = export(bag, torch.tensor([1, 9, 3, 4]), torch.tensor([0, 3]), dynamic_shapes=sizes)
    (folder / "bag.pt2").write_bytes(archive)
    cli("explain", "bag.pt2", "--html", "bag.html")
    with (folder / "bag.pt2").open("rb") as stream:
        assert "median" in cli("bench", "-", stdin=stream).stdout
    cli("compile", "bag.pt2", "-o", "bag.rush")
    assert "the shape of input input is not fixed" in cli("bench", "bag.rush", status=1).stderr
