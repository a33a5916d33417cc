"""What Qualcomm's compiler gets wrong leaves the NPU as the model is compiled."""

import pytest
import torch
import torch.nn.functional as F
from qnn_cases import ops, parameters_for, randint, randn, rounded

import rushlight
from npu_chains import draw_chains, faults_in_chains
from npu_samples import wrong_layers
from support import assert_close, explain, export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WEIGHT = randn(8, 8) / 3


def found_by_trial(program):
    return {r["op"] for r in explain(program)["refusals"] if "trial run" in r["reason"]}


def test_an_8_bit_softmax_that_the_htp_takes_two_steps_off():
    chain = ["normalize", "relu", "softmax channels"], (2, 16, 16, 4)
    assert faults_in_chains([chain], "int8", backend="qnn") == []


def test_an_8_bit_layer_norm_that_is_wrong_only_beside_other_chains():
    chains = draw_chains(14)
    assert (["silu", "regroup", "layer_norm"], (1, 16, 7, 9)) in chains
    assert faults_in_chains(chains, "int8", backend="qnn") == []


def test_a_mean_that_cancels_after_a_product_whose_errors_lean_one_way():
    def model(x):
        return F.adaptive_avg_pool2d(x @ x.mT / 17, 1).square()

    torch.manual_seed(36)
    calls = [torch.randn(1, 1, 28, 17) for _ in range(2)]
    options = {"backend": "qnn", "quantize": "int16x8", "calibration": calls}
    program = rushlight.compile(export(model, calls[0]), **options)
    assert found_by_trial(program) == {"aten.matmul.default"}
    assert_close([program(x) for x in calls], [model(x) for x in calls], 1e-3)


def test_values_that_leave_float16_on_the_example_run_on_the_cpu():
    def model(x):
        y = F.linear(x, WEIGHT)
        return F.linear((y * 1000).square().sqrt(), WEIGHT), F.linear(x, WEIGHT * 1e-8), y.log()

    x = randn(5, 8)
    archive = export(model, x)
    program = rushlight.compile(archive, backend="qnn", precision="f16")
    assert {"aten.sqrt.default", "aten.linear.default", "aten.log.default"} <= found_by_trial(
        program
    )
    assert_close(program(x)[:2], model(x)[:2], 5e-3)
    assert program(x)[2].isnan().equal(model(x)[2].isnan())
    with pytest.raises(rushlight.Error, match=r"(?s)fallback is off.*sqrt.*beyond float16"):
        rushlight.compile(archive, backend="qnn", precision="f16", no_fallback=True)


def small_weights(x, shape, function, kind, largest=7):
    """A layer on 16 bits, as PT2E writes it, and the step of its result."""
    q, count = randint(-largest, largest + 1, *shape), shape[0]
    bias = randn(count) / 20
    each = torch.linspace(0.01, 0.012, count), torch.zeros(count, dtype=torch.int64)
    stored = (q + 100).to(torch.uint8) if kind == "uint8" else q.to(torch.int8)

    def layer(x):
        if kind == "per channel":
            weight = ops.dequantize_per_channel(stored, *each, 0, -127, 127, torch.int8)
        elif kind == "uint8":
            weight = ops.dequantize_per_tensor(stored, 0.01, 100, 0, 255, torch.uint8)
        else:
            weight = ops.dequantize_per_tensor(stored, 0.01, 0, -127, 127, torch.int8)
        return function(x, weight, bias)

    before, after = (parameters_for(y, torch.uint16) for y in (x, layer(x)))
    return (lambda x: rounded(layer(rounded(x, before)), after)), after[0]


def test_small_weights_under_16_bit_activations_keep_within_three_steps():
    rows, image = randn(16, 64), randn(1, 8, 6, 6)
    layers = [
        *(small_weights(rows, (16, 64), F.linear, k) for k in ("per channel", "one", "uint8")),
        small_weights(rows, (16, 64), F.linear, "per channel", largest=1),
        small_weights(image, (16, 8, 3, 3), F.conv2d, "per channel"),
    ]

    def model(rows, image):
        return [layer(x) for (layer, _), x in zip(layers, [rows] * 4 + [image], strict=True)]

    program = rushlight.compile(export(model, rows, image), backend="qnn", no_fallback=True)
    inputs = rows.flip(1), image.flip(1)
    for got, wanted, (_, step) in zip(program(*inputs), model(*inputs), layers, strict=True):
        assert (got - wanted).abs().max() <= 3.1 * step
    wrong, checked = wrong_layers(program, inputs, "qnn")
    assert (wrong, checked >= len(layers)) == ([], True)


def test_a_result_with_finer_steps_than_the_sum_keeps_is_refused():
    x = randn(4, 64)
    layer, _ = small_weights(x, (8, 64), lambda *a: F.linear(*a).clamp(-0.5, 0.5), "one", 127)
    assert (
        "finer steps than the HTP keeps"
        in rushlight.compile(export(layer, x), backend="qnn").explain()
    )
