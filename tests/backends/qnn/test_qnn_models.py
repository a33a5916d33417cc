"""Whole models: partitions, layout, state, the cache in the file, and what goes wrong."""

import copy
import os
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from bench import models
from bench.qnn import MODELS, measure
from checksums import with_data_resealed
from support import Function, assert_close, cli, explain, export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HALF = {"backend": "qnn", "precision": "f16"}


def backends_of(program):
    return [partition["backend"] for partition in explain(program)["partitions"]]


def with_noise(module, *shape):
    first, *rest = ((torch.randn(shape),) for _ in range(6))
    return models.Model(module.eval(), first, [first, *rest], more_inputs=rest)


@pytest.mark.slow
def test_an_int8_classifier_is_one_partition_with_a_transpose_only_at_its_input():
    model = MODELS["mobilenetv2"][0]()
    row = measure(model, "int8")
    assert (row.partitions, row.delegated, row.transposes) == (1, row.operators, ["input"])
    assert row.snr > row.cpu_snr - 1


def test_an_encoder_layer_with_16_bit_activations_is_one_partition():
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
    row = measure(with_noise(layer, 1, 16, 32), "int16x8")
    assert (row.partitions, row.delegated) == (1, row.operators)
    assert row.snr > row.cpu_snr - 1


def test_channels_last_carries_through_amax():
    first, second = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 4, 1)
    module = Function(lambda x: second(first(x).amax(2, keepdim=True)))
    row = measure(with_noise(module, 2, 3, 5, 9), "int8")
    assert (row.partitions, row.transposes) == (1, ["input", "output"])
    assert row.snr > 30


def test_amax_that_drops_axes():
    conv, conv1d, x = nn.Conv2d(3, 5, 3), nn.Conv1d(5, 4, 1), torch.randn(2, 3, 5, 9)

    def model(x):
        y = conv(x)
        return conv1d(y.amax(2)), y.amax(), y.amax((-1, 1))

    archive = export(model, x)
    assert_close(rushlight.compile(archive, no_fallback=True, **HALF)(x), model(x), 3e-3)
    options = {"backend": "qnn", "quantize": "int8", "calibration": [(x,)], "no_fallback": True}
    assert_close(rushlight.compile(archive, **options)(x), model(x), 3e-2)


def test_a_refused_operator_in_the_middle_runs_on_the_cpu():
    first, second, x = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 5, 1), torch.randn(2, 3, 5, 9)

    chain = nn.Sequential(first, Function(torch.erf), second)
    program = rushlight.compile(export(chain, x), **HALF)
    assert backends_of(program) == ["qnn", "cpu", "qnn"]
    assert explain(program)["refusals"][0]["reason"] == "the HTP has no erf"
    assert_close(program(x), chain(x), 3e-3)


class Streaming(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.conv, self.last = nn.Conv1d(4, 6, 3), last
        self.register_buffer("history", torch.zeros(1, 4, 2))

    def forward(self, frame):
        window = torch.cat([self.history, frame], 2)
        self.history.copy_(window[..., 1:])
        return self.last(F.relu(self.conv(window)))


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_state_carries_over(quantize):
    model, frames = Streaming(torch.erf), [(torch.randn(1, 4, 1),) for _ in range(6)]
    options = {"backend": "qnn", "quantize": quantize, "calibration": frames} if quantize else HALF
    program = rushlight.compile(export(model, *frames[0]), **options)
    assert {"qnn", "cpu"} <= {*backends_of(program)}
    got, wanted = (torch.cat([run(*f) for f in frames]) for run in (program, copy.deepcopy(model)))
    assert_close(got, wanted, 3e-2 if quantize else 3e-3)


def test_quantized_state_is_no_fallback():
    model, frames = Streaming(torch.neg), [(torch.randn(1, 4, 1),) for _ in range(6)]
    options = {"quantize": "int8", "calibration": frames, "no_fallback": True}
    program = rushlight.compile(export(model, *frames[0]), backend="qnn", **options)
    assert {(row["op"], row["node"]) for row in explain(program)["refusals"]} == {
        ("quantize", "frame"),
        ("dequantize", "output0"),
        ("read_state", "history"),
        ("write_state", "history"),
    }


def test_an_index_out_of_range_fails_the_run():
    model, ids = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 3)), torch.tensor([[0, 8, 3]])
    program = rushlight.compile(export(model, ids), no_fallback=True, **HALF)
    assert_close(program(ids), model(ids), 3e-3)
    with pytest.raises(rushlight.Error, match="out of range"):
        program(ids + 2**32)


@pytest.fixture
def conv(tmp_path):
    model, x = nn.Conv2d(3, 4, 3), torch.randn(1, 3, 6, 6)
    (tmp_path / "conv.pt2").write_bytes(export(model, x))
    return tmp_path / "conv.pt2", x, model(x)


@pytest.mark.parametrize("target", ["sm8550", "sm8650", "sm8750", "sm8850", "qcs9100", "sc8380xp"])
def test_each_chip(conv, target):
    path, x, expected = conv
    assert_close(
        rushlight.compile(path, target=target, no_fallback=True, **HALF)(x), expected, 3e-3
    )


def test_the_file_holds_the_context_binary_and_a_damaged_one_is_rebuilt(
    conv, tmp_path, monkeypatch
):
    path, x, expected = conv
    rushlight.compile(path, **HALF).save(saved := tmp_path / "conv.rush")
    monkeypatch.setenv("RUSHLIGHT_QNN_DUMP", str(tmp_path))
    assert_close(rushlight.load(saved)(x), expected, 3e-3)
    assert not list(tmp_path.glob("*.json")), "loading compiled it again"

    contents = bytearray(saved.read_bytes())
    contents[contents.index(b"QNNExecutionProvider") + 1000] ^= 1
    (tmp_path / "damaged.rush").write_bytes(with_data_resealed(contents))
    assert_close(rushlight.load(tmp_path / "damaged.rush")(x), expected, 3e-3)
    assert list(tmp_path.glob("*.json"))


def test_a_rejection_by_qualcomms_compiler_names_the_node():
    # The second result has a row that is too long for the chip's memory.
    archive = export(lambda x, y: (x.abs(), -y), torch.zeros(4), torch.zeros(1, 2_200_000))
    message = r"(?s)^aten.neg.*compiler rejects this node: .*MEM_ALLOC.*help: --exclude"
    with pytest.raises(rushlight.Error, match=message):
        rushlight.compile(archive, **HALF)


def test_float32_is_refused_unless_float16_is_allowed(conv):
    process = cli("explain", conv[0], "--backend", "qnn")
    assert "the HTP has no float32, and --precision is not f16" in process.stdout
    assert "help: --quantize int8" in process.stderr


def test_a_chip_without_floats_takes_only_integers(conv):
    path, x, expected = conv
    options = {"backend": "qnn", "target": "qcs6490", "no_fallback": True}
    with pytest.raises(rushlight.Error, match="the HTP of qcs6490, a V68, has no floats"):
        rushlight.compile(path, precision="f16", **options)
    program = rushlight.compile(path, quantize="int8", calibration=[x], **options)
    assert_close(program(x), expected, 3e-2)


def test_nobody_who_quantizes_is_told_to():
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Linear(64, 2)), torch.rand(4, 8)
    options = {"quantize": "int8", "calibration": [x], "keep_float": "0", "no_fallback": True}
    with pytest.raises(rushlight.Error, match="has no float32") as caught:
        rushlight.compile(export(model, x), backend="qnn", **options)
    assert "--quantize" not in str(caught.value)


def test_a_sliver_of_the_work_is_a_warning():
    model = torch.nn.Sequential(torch.nn.Linear(90, 100), torch.nn.Linear(100, 10))
    with pytest.warns(
        UserWarning, match="takes only 10% of the model's multiplications; .* excluded by `0`"
    ):
        rushlight.compile(export(model, torch.rand(4, 90)), exclude="0", **HALF)


def test_many_pieces_are_a_warning():
    layers = [layer for _ in range(10) for layer in (torch.nn.Linear(8, 8), torch.nn.Softmax(1))]
    archive = export(torch.nn.Sequential(*layers), torch.rand(4, 8))
    with pytest.warns(UserWarning, match="takes the model in 10 pieces"):
        rushlight.compile(archive, exclude="*softmax*", **HALF)


def test_the_power_mode_is_one_of_a_list(conv):
    path, x, expected = conv
    program = rushlight.compile(path, backend_option={"power": "balanced"}, **HALF)
    assert_close(program(x), expected, 3e-3)
    with pytest.raises(rushlight.Error, match="no power mode `fast`\nhelp: choose from burst"):
        rushlight.compile(path, backend_option={"power": "fast"}, **HALF)


def test_the_vendor_prints_nothing_among_the_results(conv):
    process = cli("explain", conv[0], "--backend", "qnn", "--precision", "f16", "--json")
    assert process.stdout.startswith("{")


def test_an_unknown_chip_is_an_error(conv):
    with pytest.raises(rushlight.Error, match="no target `cortex-a76`\nhelp: choose from sm8650"):
        rushlight.compile(conv[0], target="cortex-a76", **HALF)


def test_a_missing_package_is_an_error_with_the_command_that_installs_it(conv, tmp_path):
    (tmp_path / "python").symlink_to(os.path.realpath(sys.executable))
    (tmp_path / "pyvenv.cfg").write_text(
        f"home = {os.path.dirname(os.path.realpath(sys.executable))}"
    )
    environment = {**os.environ, "RUSHLIGHT_PYTHON": str(tmp_path / "python")}
    process = cli("explain", conv[0], "--backend", "qnn", env=environment, status=1)
    assert "pip install 'rushlight[qnn]'" in process.stderr
