"""Shapes and magnitudes for which the plainest form of a node is wrong on the HTP."""

import pytest
import torch
import torch.nn.functional as F
from qnn_cases import parameters_for, randn, rounded

import rushlight
from npu_chains import faults_in_chains
from npu_samples import wrong_layers
from support import assert_close, explain, export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WEIGHT = randn(192, 64) / 8
KERNEL = randn(1, 64, 3, 3) / 24
GAINS = randn(384)
WIDE = torch.linspace(-300, 4, 128).view(2, 64)


def packed_projection(x):
    return F.linear(x, WEIGHT).view(1, 12, 1, 3, 64).permute(3, 1, 2, 0, 4)


IN_EACH_TYPE = {
    "pad with a value": (lambda x: F.pad(x, (0, 2, 0, 1), value=2.0), randn(1, 3, 3)),
    "permute of a square": (lambda x: x.permute(1, 2, 0), randn(5, 1, 5)),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), randn(2, 12, 3, 5)),
    "pixel_unshuffle": (lambda x: F.pixel_unshuffle(x, 2), randn(1, 3, 4, 6)),
    "pool of a square": (lambda x: F.max_pool2d(x, (1, 2)), randn(1, 6, 1, 6)),
}

IN_FLOAT16 = {
    **IN_EACH_TYPE,
    "pad before linear": (lambda x: F.linear(F.pad(x, (0, 1)), WEIGHT), randn(5, 6, 63)),
    "gains before shorter rows": (
        lambda x: F.linear((x * GAINS).view(-1, 64), WEIGHT),
        randn(1, 384),
    ),
    "linear of shorter rows": (
        lambda x: F.linear(x.view(-1, 64), WEIGHT).view(1, -1),
        randn(1, 1, 384),
    ),
    "padded average": (lambda x: F.avg_pool1d(x, 3, 1, 1), randn(2, 3, 9)),
    "rms_norm of heads": (lambda x: F.rms_norm(x, [16]), randn(1, 10, 4, 16)),
    "rms_norm of a batch": (lambda x: F.rms_norm(x, [16]), randn(3, 40, 16)),
    "permute of five axes": (packed_projection, randn(12, 1, 64)),
    "exp": (torch.exp, WIDE),
    "expm1": (torch.expm1, WIDE),
    "log_softmax": (lambda x: x.log_softmax(1), WIDE),
    "softplus": (F.logsigmoid, WIDE),
    "softplus near zero": (F.softplus, randn(64) / 100),
}

IN_16_BITS = {
    **IN_EACH_TYPE,
    "a bias of zeros": (lambda x: F.layer_norm(x, [64], WEIGHT[0], torch.zeros(64)), randn(3, 64)),
    "softmax of small scores": (lambda x: x.softmax(1), randn(3, 17) / 100),
    "exp of a mask": (torch.exp, torch.tensor([-30000, -20000, -500, -2, 0.0])),
}


# Qualcomm's compiler would fuse these wrongly, or their first layer's result saturates.
CHAINS = {
    "f16": ["conv, tanh", "linear, sigmoid", "depthwise, silu", "pointwise, gelu"],
    "int8": [
        *("relu, softmax", "mul, log_softmax", "softmax, softmax", "log_softmax, clamp"),
        *("mul, relu, add", "square, relu6", "cumsum, relu", "matmul, clamp", "bilinear, relu6"),
        "at most, elu",
    ],
    "int16x8": [
        "mul, log_softmax",
        "strided, relu6, hardswish",
        "cumsum, clamp",
        "matmul",
        "at most, tanh",
    ],
}


def check_together(cases, tolerance, **options):
    def forward(inputs):
        return {name: function(inputs[name]) for name, (function, _) in cases.items()}

    inputs = {name: x.clone() for name, (_, x) in cases.items()}
    program = rushlight.compile(export(forward, inputs), backend="qnn", no_fallback=True, **options)
    assert_close(program(inputs), forward(inputs), tolerance)


def check_quantized(model, x, scheme, tolerance):
    options = {"quantize": scheme, "calibration": [(x,)], "no_fallback": True}
    program = rushlight.compile(export(model, x), backend="qnn", **options)
    assert_close(program(x), model(x), tolerance)


def in_16_bits(function, sample):
    before, after = (parameters_for(x, torch.uint16) for x in (sample, function(sample)))
    return lambda x: rounded(function(rounded(x, before)), after)


def test_float16():
    check_together(IN_FLOAT16, 5e-3, precision="f16")


def test_16_bits():
    check_together({name: (in_16_bits(f, x), x) for name, (f, x) in IN_16_BITS.items()}, 1e-3)


@pytest.mark.parametrize("scheme", CHAINS)
def test_neighbours(scheme):
    chains = [(names.split(", "), (2, 8, 8, 10)) for names in CHAINS[scheme]]
    assert faults_in_chains(chains, scheme, backend="qnn") == []


def test_a_norm_with_a_weight_before_a_reshape():
    chain = ["layer_norm", "regroup", "tanh"], (1, 4, 16, 64)
    assert faults_in_chains([chain], "int8", backend="qnn") == []


def test_the_sine_of_a_large_angle_in_8_bits():
    x = torch.linspace(-30, 30, 256)
    program = rushlight.compile(
        export(lambda x: x.sin(), x),
        backend="qnn",
        quantize="int8",
        calibration=[x],
        no_fallback=True,
    )
    assert wrong_layers(program, [x], "qnn") == ([], 1)


@pytest.mark.parametrize(
    ("function", "dtype", "steps"),
    [(torch.sin, torch.uint16, 8), (lambda x: x @ x.mT, torch.int8, 1)],
    ids=["sin", "matmul"],
)
def test_a_result_with_a_quarter_of_its_range(function, dtype, steps):
    x = randn(8, 7, 9) + 0.5
    before, after = parameters_for(x, dtype), parameters_for(function(x) / 4, dtype)

    def model(x):
        return rounded(function(rounded(x, before)), after)

    program = rushlight.compile(export(model, x), backend="qnn", no_fallback=steps == 1)
    assert (program(x) - model(x)).abs().max() <= (steps + 0.1) * after[0]


def test_a_quantized_linear_layer_reads_padding_as_zeros():
    def model(x):
        padded = F.pad(x, (0, 1)), torch.cat([x, torch.zeros(5, 6, 1)], 2)
        return [F.linear(y, WEIGHT) for y in padded]

    x = randn(5, 6, 63)
    check_quantized(model, x, "int8", 2e-2)


def test_a_dilated_kernel_of_one_element():
    model, x = torch.nn.Conv2d(15, 24, 1, stride=2, dilation=2), randn(4, 15, 17, 2)
    check_quantized(model, x, "int16x8", 1e-2)


def test_a_difference_from_a_constant_that_is_added_back():
    def model(x):
        return 3 - x + x

    x = randn(5, 64)
    check_quantized(model, x, "int8", 2e-2)


def test_an_8_bit_input_to_a_last_linear_layer():
    check_quantized(torch.nn.Linear(32, 4), randn(1, 32), "int8", 5e-2)


def test_a_mean_over_a_batch_of_one_after_a_convolution():
    conv = torch.nn.Conv2d(2, 6, 1)
    check_quantized(lambda x: conv(x).mean((0, 2), True), randn(1, 2, 4, 5), "int16x8", 1e-2)


def test_a_convolution_to_one_column_that_is_reshaped():
    def model(x):
        return F.conv2d(x, KERNEL, padding=1).view(10, 1).exp()

    x = randn(1, 64, 10, 1)
    program = rushlight.compile(export(model, x), backend="qnn", precision="f16")
    assert_close(program(x), model(x), 5e-3)


def test_bools_and_integers_that_become_quantized():
    def model(x, n):
        return F.linear(x * (x > 0).float() + n.float(), WEIGHT)

    inputs = randn(64), torch.arange(64, dtype=torch.int32) % 3
    options = {"quantize": "int8", "calibration": [inputs]}
    program = rushlight.compile(export(model, *inputs), backend="qnn", **options)
    assert "the HTP quantizes an integer by way of float16" in program.explain()
    assert_close(program(*inputs), model(*inputs), 2e-2)


def test_what_has_no_right_form_is_refused():
    archive = export(lambda x: (x**20, x**x, F.rms_norm(x[:, None], [1])), randn(8))
    program = rushlight.compile(archive, backend="qnn", precision="f16")
    assert {refusal["reason"] for refusal in explain(program)["refusals"]} >= {
        "the HTP's power needs one constant exponent from -5 to 5, other than 0",
        "the HTP has no norm of one element",
    }
    program = rushlight.compile(export(in_16_bits(torch.ceil, WIDE), WIDE), backend="qnn")
    assert "the HTP has no 16-bit ceil" in program.explain()


@pytest.mark.parametrize(
    ("scheme", "function"),
    [
        ("int16x8", lambda x: (x - 9).sigmoid()),
        ("int8", lambda x: F.softplus(x - 25)),
        ("int8", lambda x: (x.abs() + x / 1000) - x.abs()),
    ],
    ids=["sigmoid", "softplus", "difference"],
)
def test_a_tiny_result_is_left_to_the_cpu(scheme, function):
    x = torch.linspace(-1, 1, 64)
    program = rushlight.compile(
        export(function, x), backend="qnn", quantize=scheme, calibration=[x]
    )
    assert any("far finer steps" in row["reason"] for row in explain(program)["refusals"])
    assert not wrong_layers(program, [x], "qnn")[0]
