"""quantize and dequantize give PyTorch's integers, ties included, for any blocks and scales."""

import pytest
import torch

from quantized_cases import I8, I16, OPS, U8, placed_programs
from support import assert_close, export, programs

BYTE = -128, 127, I8


def check_exactly(function, *inputs):
    for program in placed_programs(export(function, *inputs)):
        assert_close(program(*inputs), function(*inputs), 0)


def near_ties(scales, shape):
    """Halfway between two steps, or a neighbouring float."""
    ties = ((torch.randint(-100, 100, shape) + 0.5) * scales).float()
    return ties.nextafter(ties + torch.randint(-1, 2, shape))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_token_or_a_group_adds_its_zero_point_before_rounding(dtype):
    def rounded(x, scales, zeros):
        by_token = OPS.quantize_per_token(x, scales, zeros, *BYTE)
        by_group = OPS.quantize_per_channel_group(x.view(-1, 4 * 37), scales, zeros, *BYTE, 37)
        by_channel = OPS.quantize_per_channel(x, scales[:, 0], zeros[:, 0], 0, *BYTE)
        return by_token, by_group, by_channel

    scales = torch.rand(400, 1, dtype=dtype) + 0.01
    scales[::3] = 0.25
    zeros = torch.randint(-20, 20, (400, 1))
    check_exactly(rounded, near_ties(scales, (400, 37)), scales, zeros)


def test_one_constant_token():
    scale, zero = torch.tensor([[0.25]]), torch.tensor([[3]])
    check_exactly(lambda x: OPS.quantize_per_token(x, scale, zero, *BYTE), near_ties(0.25, (1, 50)))


def test_the_reciprocal_of_a_python_scale_is_taken_in_double():
    scales = [0.03, *(torch.rand(12, dtype=torch.float64) + 0.01).tolist()]

    def rounded(x, held):
        by_number = [OPS.quantize_per_tensor(x[i], s, 3, *BYTE) for i, s in enumerate(scales)]
        return by_number, OPS.quantize_per_tensor.tensor(x[0], held, torch.tensor(3), *BYTE)

    x = torch.stack([near_ties(torch.tensor(s, dtype=torch.float64), (1500,)) for s in scales])
    check_exactly(rounded, x, torch.tensor([0.03], dtype=torch.float64))


@pytest.mark.parametrize("shape", [(3, 5, 1100), (2, 1100, 3), (70, 4, 33)], ids=str)
def test_a_scale_for_each_channel(shape):
    def rounded(x, scales, zeros):
        results = []
        for axis, limits in enumerate([BYTE, (0, 200, U8), (-1000, 1000, I16)]):
            arguments = scales[: shape[axis]], zeros[: shape[axis]], axis, *limits
            q = OPS.quantize_per_channel(x, *arguments)
            results += [q, OPS.dequantize_per_channel(q, *arguments)]
        return results

    x = torch.randn(shape) * 50
    x[0, 0, :2] = torch.tensor([torch.inf, -torch.inf])
    check_exactly(rounded, x, torch.rand(1100) + 0.01, torch.randint(0, 100, (1100,)))


def test_a_nan_is_refused():
    x, scales, zeros = torch.ones(4, 21), torch.ones(21), torch.zeros(21, dtype=torch.int64)
    archive = export(lambda x: OPS.quantize_per_channel(x, scales, zeros, 1, *BYTE), x)
    x[3, 20] = torch.nan
    for program in programs(archive):
        with pytest.raises(Exception, match="a NaN cannot be quantized"):
            program(x)
