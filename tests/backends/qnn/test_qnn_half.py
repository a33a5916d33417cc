"""The HTP's float16 has no NaN or infinity. What it cannot hold is refused, or fails the run."""

import pytest
import torch
import torch.nn.functional as F
from qnn_cases import randn

import rushlight
from npu_samples import wrong_layers
from support import assert_close, explain, export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HALF = {"backend": "qnn", "precision": "f16"}
WEIGHT = randn(8, 8) / 3
CAUSAL = torch.ones(8, 8).triu(1).bool()
MASK, MIXED = CAUSAL * -1e9, torch.tensor([-1e9, 1e5, 0, 0, 1, 2, 3, 4])
LOWEST = torch.finfo(torch.float32).min


def test_only_masks_saturate():
    def model(x):
        y = F.linear(x, WEIGHT)
        return [
            y / 1e9,
            (y + MIXED).softmax(1),
            (y + MASK).log_softmax(1),
            (x.abs() * 1e-2 * -1e10).softmax(1),
            y.clamp(min=2e5),
            F.pad(y, (0, 1), value=-3e9),
            y.masked_fill(CAUSAL, -torch.inf),
            (y - 101325).tanh(),
        ]

    x = randn(8, 8)
    program = rushlight.compile(export(model, x), **HALF)
    assert_close(program(x), model(x), 5e-3)
    reasons = {refusal["reason"] for refusal in explain(program)["refusals"]}
    for number in "1e+09", "100000", "-1e+09", "200000", "-3e+09", "-inf", "101325":
        assert f"its constant reaches {number}, which is beyond float16" in reasons


def test_masks_stay_on_the_npu():
    def model(x, hidden, added):
        y, heads = F.linear(x, WEIGHT), x.view(1, 1, 8, 8)
        return [
            y.masked_fill(CAUSAL, -torch.inf).softmax(1),
            y.masked_fill(hidden, LOWEST).softmax(1),
            (y + hidden.float() * -2e9).softmax(1),
            F.scaled_dot_product_attention(heads, heads, heads, added),
            (y + added).softmax(1),
            y.clamp(-1e20, 1e20),
        ]

    inputs = randn(8, 8), CAUSAL, CAUSAL * LOWEST
    program = rushlight.compile(export(model, *inputs), no_fallback=True, **HALF)
    assert_close(program(*inputs), model(*inputs), 5e-3)
    assert wrong_layers(program, inputs, "qnn")[0] == []

    endless = torch.zeros(8, 8).masked_fill(CAUSAL, -torch.inf)
    assert_close(program(*inputs[:2], endless), model(*inputs[:2], endless), 5e-3)
    endless[3] = -torch.inf
    with pytest.raises(rushlight.Error, match="a mask hides a whole row"):
        program(*inputs[:2], endless)


# Each function, an element that it has no result for on the HTP, and the failure.
SPOILT = {
    "nan": (lambda x: F.linear(x, WEIGHT), torch.nan, "linear.*holds a NaN"),
    "inf": (torch.neg, torch.inf, "neg.*reaches inf"),
    "large": (torch.abs, -1e9, r"abs.*reaches -1e\+09"),
    "overflow": (torch.square, 300, "overflows float16"),
    "sqrt": (torch.sqrt, -1, "sqrt.*negative"),
    "log": (torch.log, 0, "log.*negative or zero"),
    "rsqrt": (torch.rsqrt, 0, "rsqrt.*negative or zero"),
    "pow": (lambda x: x**1.5, -2, "pow.*negative"),
    "reciprocal": (torch.reciprocal, 0, "reciprocal.*divisor is zero"),
    "div": (lambda x: x.flip(0) / x, 6e4, "div.*divisor is too large"),
    "masked": (lambda x: x.masked_fill(x > 9, -torch.inf).softmax(0), 10, "hides a whole row"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_what_float16_cannot_give_fails_the_run(dtype):
    cases = {name: case for name, case in SPOILT.items() if dtype == torch.float32 or name == "inf"}

    def model(inputs):
        return {name: function(inputs[name]) for name, (function, *_) in cases.items()}

    inputs = {name: (randn(2, 8).abs() + 0.5).to(dtype) for name in cases}
    program = rushlight.compile(export(model, inputs), no_fallback=True, **HALF)
    for name, (_, element, message) in cases.items():
        spoilt = inputs[name].index_fill(1, torch.tensor([5]), element)
        with pytest.raises(rushlight.Error, match=message):
            program({**inputs, name: spoilt})
    assert_close(program(inputs), model(inputs), 5e-3)


def test_a_vector_of_zeros_can_be_normalized():
    x = randn(4, 8).index_fill(0, torch.tensor([1]), 0)
    program = rushlight.compile(
        export(lambda x: x / x.abs().sum(1, True).clamp(min=1e-12), x), no_fallback=True, **HALF
    )
    assert_close(program(x), F.normalize(x, 1), 5e-3)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_nan_is_not_rounded_to_an_integer(precision):
    x = randn(3, 8)
    options = {"quantize": "int8", "calibration": [x], "precision": precision}
    program = rushlight.compile(export(lambda x: F.linear(x, WEIGHT), x), backend="qnn", **options)
    with pytest.raises(rushlight.Error, match="NaN"):
        program(x.index_fill(1, torch.tensor([2]), torch.nan))


def test_a_mask_still_hides_in_a_later_partition():
    def model(x, keep):
        mask = torch.where(keep, 0.0, LOWEST)
        heads = F.linear(x, WEIGHT)[:, :, None].expand(1, 2, 2, 8, 8).reshape(1, 4, 8, 8)
        return (heads @ heads.transpose(2, 3) / 8 + mask).softmax(-1) @ heads

    inputs = randn(1, 2, 8, 8), ~CAUSAL
    program = rushlight.compile(export(model, *inputs), **HALF)
    assert sum(part["backend"] == "qnn" for part in explain(program)["partitions"]) > 1
    assert_close(program(*inputs), model(*inputs), 5e-3)
