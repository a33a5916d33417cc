"""Whole models: partitions, layout, accuracy, options and errors."""

import os
import sys

import numpy
import pytest
import torch
import torch.nn.functional as F
import torchvision
from npu import U55, U65, U85, compile_for, ignore_notice, npu_partitions, snr
from torch import nn
from torch.utils._pytree import tree_leaves

import rushlight
from bench.models import make_lifelike
from npu_samples import wrong_layers
from quantized_cases import Quant, random_weights
from support import Function, cli, explain, export

pytestmark = ignore_notice


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def vela_hook(tmp_path, monkeypatch):
    """Runs a line of Python in Vela's process, in its folder, before Vela starts."""

    def install(line):
        hook = f"import sys, shutil\nif 'graph.tosa' in sys.argv: {line}\n"
        (tmp_path / "sitecustomize.py").write_text(hook)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.fixture
def tosa_operators(vela_hook, tmp_path):
    """The operators of the last graph that Vela was given."""
    copy = tmp_path / "graph.json"
    vela_hook(f"shutil.copy('graph.json', {str(copy)!r})")
    return lambda: [part.split(",")[0] for part in copy.read_text().split("{op:")[1:]]


def check_against_cpu(model, shape, target=U55, scheme="int8", calls=1, **options):
    """The SNR against the float model is within 1 dB of what `cpu` makes of the same integers."""
    calibration = [torch.randn(shape) for _ in range(max(calls, 4))]
    archive = export(model, calibration[0])
    quantizing = {"quantize": scheme, "calibration": calibration}
    program = compile_for(archive, target, **quantizing, **options)
    on_cpu = compile_for(archive, target, exclude="*", **quantizing)
    expected, got, yardstick = (
        torch.stack([run(x) for x in calibration[:calls]]) for run in (model, program, on_cpu)
    )
    assert snr(got, expected) > max(snr(yardstick, expected) - 1, 15)
    return program


@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet18"])
@pytest.mark.slow
def test_a_classifier_is_one_partition_with_one_transpose(name, tosa_operators):
    # Cut short, or on a small image, since the reference model is slow.
    model = torchvision.models.get_model(name)
    if name == "resnet18":
        model.layer4, model.fc = nn.Identity(), nn.Linear(256, 1000)
    make_lifelike(model, (torch.randn(8, 3, 64, 64),))
    program = check_against_cpu(model, (1, 3, 64, 64), calls=10, no_fallback=True)
    assert len(npu_partitions(program)) == 1
    assert tosa_operators().count("TRANSPOSE") == 1


class Around(nn.Module):
    def __init__(self, middle, last):
        super().__init__()
        self.first, self.middle, self.last = nn.Conv2d(3, 5, 3), middle, last

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


@pytest.mark.parametrize(
    ("middle", "last"),
    [
        (lambda y: y.amax(2, keepdim=True), lambda: nn.Conv2d(5, 40, 1)),
        (lambda y: y.amax(2), lambda: nn.Conv1d(5, 40, 1)),
        (lambda y: y - y.amax(), lambda: nn.Conv2d(5, 40, 1)),
    ],
    ids=["keepdim", "rank drops", "dim absent"],
)
def test_amax_between_convolutions_needs_no_transpose(middle, last, tosa_operators):
    program = check_against_cpu(Around(middle, last()), (2, 3, 5, 9), no_fallback=True)
    assert len(npu_partitions(program)) == 1
    operators = tosa_operators()
    inside = operators[operators.index("CONV2D") : -operators[::-1].index("CONV2D")]
    assert "REDUCE_MAX" in inside
    assert "TRANSPOSE" not in inside


def test_a_refused_operator_runs_on_the_cpu_between_two_partitions():
    model = Around(lambda y: y.cumsum(3) + y, nn.Conv2d(5, 5, 1))
    program = check_against_cpu(model, (1, 3, 9, 12), U65)
    assert len(npu_partitions(program)) == 2
    assert any(refusal["op"] == "aten.cumsum.default" for refusal in explain(program)["refusals"])


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 64)
        self.register_buffer("mean", torch.zeros(1, 64))

    def forward(self, x):
        self.mean.copy_((0.5 * self.mean + self.linear(x)).flip(1).sort().values)
        return self.mean + 1


def test_state_crosses_between_the_npu_and_the_cpu():
    program = check_against_cpu(Smoother(), (1, 32), U85, "int16x8", calls=6)
    assert npu_partitions(program)


def test_a_last_linear_layer_gives_16_bits():
    model, x = nn.Linear(64, 2000), torch.randn(1, 64)
    program = compile_for(export(model, x), quantize="int8", calibration=[x], no_fallback=True)
    assert program(x).unique().numel() > 256


def test_the_mean_before_a_last_linear_layer_and_the_softmax_after_it_have_16_bits():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 128), nn.Softmax(1))
    program = check_against_cpu(model, (1, 8, 4, 4), no_fallback=True)
    (partition,) = npu_partitions(program)
    assert {node["dtype"] for node in partition["nodes"]} == {"int16"}


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN_TANH", "RNN_RELU"])
def test_a_short_recurrent_layer_is_unrolled_onto_the_npu(kind):
    options = {"nonlinearity": kind[4:].lower()} if kind.startswith("RNN") else {}
    model = getattr(nn, kind.partition("_")[0])(4, 8, bidirectional=True, **options)
    calls = list(torch.randn(8, 3, 2, 4))
    quantizing = {"quantize": "int8", "calibration": calls}
    program = compile_for(export(model, calls[0]), no_fallback=True, **quantizing)
    results = tree_leaves(program(calls[0])), tree_leaves(model(calls[0]))
    assert all(snr(got, wanted) > 24 for got, wanted in zip(*results, strict=True))


def test_leaky_activations_stay_on_the_npu():
    gentle, mixed = nn.PReLU(5), nn.PReLU(5)
    gentle.weight.copy_(torch.tensor([-0.5, 0, 0.1, 0.5, 1]))
    mixed.weight.copy_(torch.tensor([-2, 0, 0.1, 1, 3]))
    functions = nn.LeakyReLU(0.1), gentle, mixed, F.elu, F.selu, nn.CELU(0.5)
    leaks = Function(lambda y: torch.cat([f(y) for f in functions], 1))
    model, x = Around(leaks, nn.Conv2d(30, 8, 1)), torch.randn(1, 3, 9, 9)
    program = compile_for(export(model, x), quantize="int8", calibration=[x], no_fallback=True)
    assert snr(program(x), model(x)) > 30


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.Conv1d(2, 3, 1), (1, 2, 65537)),
        (nn.Sequential(nn.Conv2d(1, 4, 1), nn.PixelShuffle(2)), (1, 1, 270, 250)),
    ],
    ids=["long axis", "many axes"],
)
def test_a_transpose_too_large_for_the_npu_is_done_in_parts(model, shape):
    check_against_cpu(model, shape, no_fallback=True)


def test_hardswish_of_small_values_stays_on_the_npu_in_16_bits():
    model = Around(Function(lambda y: F.hardswish(y / 100)), nn.Conv2d(5, 4, 1, bias=False))
    check_against_cpu(model, (1, 3, 6, 6), scheme="int16x8", no_fallback=True)


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
def test_a_guarded_divisor_never_rounds_to_zero(scheme):
    def model(x):
        return F.normalize(x.relu(), 1, 1), x.relu() / (x.relu().amax(1, True) + 1e-9)

    x = torch.randn(40, 3)
    x[:8] = -x[:8].abs()
    program = compile_for(export(model, x), quantize=scheme, calibration=[x])
    assert not any(y[:8].any() for y in program(x))


def test_16_bit_scores_have_room_beyond_their_calibration():
    x = torch.tensor([[0.0, 0.5, 1.0]])
    program = compile_for(export(nn.Softmax(1), x), quantize="int16x8", calibration=[x])
    assert snr(program(1.9 * x), (1.9 * x).softmax(1)) > 60


def test_compare_checks_each_node_of_a_partition():
    model = Around(F.relu, nn.Conv2d(5, 4, 1))
    x = torch.randn(1, 3, 6, 6)
    program = compile_for(export(model, x), quantize="int8", calibration=[x])
    assert wrong_layers(program, [x]) == ([], 3)


Q = Quant(0.05, 3)


@pytest.fixture(scope="module")
def convolutions(tmp_path_factory):
    """Two, with 256 KB between them."""
    first, second = random_weights((64, 4, 3, 3)), random_weights((4, 64, 3, 3))
    path = tmp_path_factory.mktemp("ethos-u") / "model.pt2"
    path.write_bytes(
        export(
            lambda x: Q(F.conv2d(Q(F.conv2d(Q(x), first(), padding=1)), second())),
            torch.zeros(1, 4, 64, 64),
        )
    )
    return path


def test_constant_arithmetic_tries_reinterpret_then_depthwise_then_itself(tosa_operators):
    def operators(function, result):
        x = Q.sample(1, 4, 8, 8)
        program = compile_for(export(lambda x: result(function(Q(x))), x), no_fallback=True)
        assert torch.equal(program(x), result(function(Q(x))))
        return set(tosa_operators()) - {"CONST", "CONST_SHAPE", "RESHAPE", "TRANSPOSE", "RESCALE"}

    assert operators(lambda x: x * 2, Quant(0.1, 3)) == {"IDENTITY"}
    channels = torch.tensor([1.0, 2, -3, 4]).view(4, 1, 1)
    assert operators(lambda x: x * channels, Q) == {"DEPTHWISE_CONV2D"}
    pixels = torch.randint(-3, 4, (8, 8)).float()
    assert operators(lambda x: x * pixels, Q) == {"MUL"}


def test_the_sram_budget_is_kept_or_the_compilation_fails(convolutions):
    def figures(target=U55, **options):
        (partition,) = npu_partitions(compile_for(convolutions, target, backend_option=options))
        return partition["figures"]

    free, tight = figures(), figures(sram="64K")
    assert tight["sram_bytes"] <= 64 * 1024 < 256 * 1024 <= free["sram_bytes"]
    # The NPU does at most 128 multiplications in a cycle.
    assert free["cycles"] > 64 * 64 * 64 * 4 * 9 / 128
    assert free["flash_bytes"] > 2 * 64 * 4 * 9 / 2
    dedicated = figures(U85, memory_mode="Dedicated_Sram", sram=8192)
    assert dedicated["sram_bytes"] <= 8192 < dedicated["dram_bytes"]
    with pytest.raises(rushlight.Error, match=r"needs \d+ bytes of SRAM, and the budget is 4096"):
        figures(sram="4k")


@pytest.mark.parametrize(
    ("target", "option", "message"),
    [
        ("ethos-u55", (), "choose from ethos-u55-128, "),
        (U55, "sram=lots", "is not a whole size"),
        (U55, "sram=0", "is not a whole size"),
        (U55, "memory_mode=Dedicated_Sram", "choose from Shared_Sram, Sram_Only"),
        (U55, "system_config=--config=other.ini", "choose from Ethos_U55_High_End_Embedded"),
        (U65, ["system_config=Ethos_U65_Embedded", "memory_mode=Dedicated_Sram"], "needs DRAM"),
        (U55, "prefix=../model", "C identifier"),
    ],
)
def test_wrong_settings_are_refused(convolutions, target, option, message):
    with pytest.raises(rushlight.Error, match=message):
        compile_for(convolutions, target, backend_option=option)


def test_a_missing_package_gives_the_command(convolutions, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    for python in bare, tmp_path / "absent":
        environment = {**os.environ, "RUSHLIGHT_PYTHON": str(python)}
        process = cli("explain", convolutions, "--backend", "ethos-u", status=1, env=environment)
        assert "pip install 'rushlight[ethos-u]'" in process.stderr


def test_a_rejection_by_vela_names_the_node(vela_hook):
    # The validator is asked about U85, and Vela about U55, which has no 16-bit matmul.
    vela_hook(f"sys.argv[sys.argv.index({U85!r})] = {U55!r}")
    q = Quant(0.001, 0, torch.int16)

    def model(x):
        x = q(q(q(x) + q(x)).relu())
        return q(q(x @ x) * x)

    with pytest.raises(
        rushlight.Error, match=r"(?s)^aten.matmul.*Vela rejects.*--exclude 'matmul'"
    ):
        compile_for(export(model, torch.zeros(4, 4)), U85)


def test_a_saved_model_runs_says_where_and_leaves_no_files(convolutions, tmp_path):
    scratch, model, array = tmp_path / "scratch", tmp_path / "model.rush", tmp_path / "x.npy"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    cli("compile", convolutions, "--backend", "ethos-u", "-o", model, env=environment)
    numpy.save(array, torch.randn(1, 4, 64, 64))
    process = cli("run", model, array, env=environment)
    assert "TOSA reference model" in process.stderr
    assert not list(scratch.iterdir())

    contents = bytearray(model.read_bytes())
    contents[contents.index(b"COP1") + 40] ^= 1
    with pytest.raises(rushlight.Error, match="damaged"):
        rushlight.load(contents)
