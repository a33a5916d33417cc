"""The kernels of `rotated_matmul` and `rotated_index`."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from quantizing import Tied, export_tied, snr

import rushlight
from support import assert_close, operators, programs

# The best even grid of 4 bits gives a normal variable 19.4 dB, and one of 6 bits 29.8. A scale for
# each block does better.
LEAST_SNR = {"int4": 19.4, "int6": 29.8}


@settings(max_examples=8)
@given(
    st.sampled_from(list(LEAST_SNR)),
    st.integers(20, 110),
    st.integers(32, 600),
    st.sampled_from([1e-12, 0.02, 1e9]),
)
@example(scheme="int4", columns=48, depth=1024, size=1)
@example(scheme="int6", columns=33, depth=481, size=1)
def test_rounded_rows_meet_the_weights_that_are_looked_up(scheme, columns, depth, size):
    model = Tied(torch.randn(columns, depth) * size)
    model.weights.data[0] = 0
    model.bias.data *= size
    archive, ids = export_tied(model)
    x = torch.randn(101, depth) * torch.randn(101, depth).exp()
    x[1] = 0
    results = []
    for program in programs(archive, quantize=scheme, threads=3):
        assert operators(program) == ["rotated_matmul", "rotated_index"]
        y, weights = program(x, ids)
        assert snr(y, x @ weights.T + model.bias) > 38
        assert snr(weights, model.weights) > LEAST_SNR[scheme]
        assert not weights[0].any()
        for rows in 1, 2, 3, 4, 5, 7, 13:
            assert_close(program(x[:rows], ids)[0], y[:rows], 1e-6)
        results.append(y)
    assert all(snr(y, results[0]) > 30 for y in results)


@pytest.mark.parametrize("scheme", ["int4", "int6", "dynamic"])
def test_every_kernel_agrees_with_the_definition_on_the_largest_products(scheme):
    """Rows of one element rotate to the ends of every grid, where narrow sums would overflow."""
    model = Tied(torch.eye(256).repeat(16, 1) * torch.randn(4096, 1).sign())
    archive, ids = export_tied(model)
    x = torch.cat([torch.eye(256)[:9], -torch.eye(256)[:9]])
    for program in programs(archive, quantize=scheme):
        assert operators(program) == ["rotated_matmul", "rotated_index"]
        y, weights = program(x, ids)
        assert_close(y, x @ weights.T + model.bias, 1e-5)
        assert snr(weights, model.weights) > LEAST_SNR.get(scheme, 40)


def test_what_is_not_a_number_is_passed_on_and_indices_are_checked():
    archive, ids = export_tied(Tied(torch.randn(20, 40)))
    x = torch.randn(3, 40)
    x[0, 5], x[1, 39] = torch.nan, torch.inf
    for program in programs(archive, quantize="int4"):
        assert program(x, ids)[0].isnan().sum(-1).tolist() == [20, 20, 0]
        with pytest.raises(rushlight.Error, match="index 20 is out of range"):
            program(x, ids + 1)
