"""In a model that is quantized for `cpu`, attention may round its operands to about 12 bits."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from quantizing import snr
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

import rushlight
from support import assert_close, export, programs


def beside_a_layer(function):
    """Something else must be there to quantize."""
    layer = nn.Linear(32, 4)
    return lambda x, *rest: (function(*rest), layer(x))


@settings(max_examples=10)
@given(
    st.integers(1, 200),
    st.integers(1, 700),
    st.sampled_from([8, 32, 41, 64, 128]),
    st.sampled_from(["none", "causal", "bool", "float"]),
    st.sampled_from([1e-12, 1, 1e12]),
)
@example(queries=128, keys=128, width=32, masking="float", size=1)
@example(queries=300, keys=1500, width=64, masking="none", size=1)
def test_it_stays_far_finer_than_8_bits(queries, keys, width, masking, size):
    q, k, v = (torch.randn(2, h, n, width) for h, n in [(4, queries), (2, keys), (2, keys)])
    seen = (torch.rand(queries, keys) < 0.7).index_fill(1, torch.tensor(0), True)
    mask = seen if masking == "bool" else torch.randn(queries, keys).masked_fill(~seen, -torch.inf)

    def function(q, k, v, mask):
        given = mask if masking in ("bool", "float") else None
        return attend(q, k, v, given, is_causal=masking == "causal", enable_gqa=True)

    inputs = torch.randn(1, 32), q * size, k / size, v * size, mask
    for program in programs(
        export(beside_a_layer(function), *inputs), quantize="dynamic", threads=2
    ):
        assert snr(program(*inputs)[0], function(*inputs[1:])) > 50


@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_a_number_is_passed_on(operand):
    inputs = [torch.randn(1, 2, 128, 64) for _ in range(3)]
    archive = export(beside_a_layer(attend), torch.randn(1, 32), *inputs)
    inputs[operand][0, 1, 77, 5] = torch.nan
    for program in programs(archive, quantize="dynamic"):
        assert_close(program(torch.randn(1, 32), *inputs)[0], attend(*inputs), 1e-2)


def test_keep_float_keeps_it_exact():
    inputs = torch.randn(1, 32), *(torch.randn(1, 2, 128, 64) for _ in range(3))
    archive = export(beside_a_layer(attend), *inputs)
    program = rushlight.compile(archive, quantize="dynamic", keep_float=["*attention*"])
    assert_close(program(*inputs)[0], attend(*inputs[1:]), 1e-5)
