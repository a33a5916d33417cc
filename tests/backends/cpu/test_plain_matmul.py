"""Matrix products of float64 and of integers."""

import pytest
import torch
import torch.nn.functional as F

from quantized_cases import placed_programs
from support import assert_close, export, programs

# Rows, depth and columns: dot products, remainders of a tile, and several panels of each side.
SIZES = [(1, 1, 1), (2, 75, 9), (9, 75, 2), (7, 5, 5), (13, 131, 67), (200, 258, 130), (5, 0, 6)]


def sample(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype)


def check_placed(function, inputs):
    archive, expected = export(function, inputs), function(inputs)
    alone = [program(inputs) for program in placed_programs(archive)]
    for program, results in zip(programs(archive, threads=2), alone, strict=True):
        assert_close(results, expected)
        assert_close(program(inputs), results, 0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32, torch.int64], ids=str)
def test_products(dtype):
    def products(inputs):
        return [
            (a[0] @ b, F.linear(a[1], w, bias), a @ w.T.expand(3, 1, -1, -1), b.T @ a[0].T)
            for a, b, w, bias in inputs
        ]

    shapes = [[(2, m, k), (k, n), (n, k), (n,)] for m, k, n in SIZES]
    check_placed(products, [[sample(dtype, *shape) for shape in own] for own in shapes])


def test_bytes_are_summed_in_int32():
    weight, large = sample(torch.int8, 70, 131), sample(torch.int32, 131, 9)

    def products(inputs):
        a = inputs[4][0]
        constants = torch._int_mm(a, weight.T), torch._int_mm(a[:1], weight.T), a.int() @ large
        return constants, [torch._int_mm(a, b) for a, b in inputs]

    inputs = [[sample(torch.int8, m, k), sample(torch.int8, k, n)] for m, k, n in SIZES[:-1]]
    inputs[-1][0][0], inputs[-1][1][:, 0] = -128, -128
    check_placed(products, inputs)
