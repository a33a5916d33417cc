"""Elementwise operators give PyTorch's dtypes, and its answers at the edges of each."""

import itertools

import pytest
import torch

import rushlight
from support import check, export, programs

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def test_every_pair_of_dtypes():
    def model(vectors, scalars):
        pairs = itertools.product(vectors, [*vectors, *scalars, True, 3, 2.5])
        return [(x * y, x < y) for x, y in pairs]

    vectors = [torch.tensor([0, 1, 2.5, 100]).to(dtype) for dtype in DTYPES]
    check(model, vectors, [torch.tensor(2.5).to(dtype) for dtype in DTYPES[2::2]])


def test_an_operator_in_place_computes_in_the_promoted_dtype():
    def model(half, single):
        return half.clone().add_(single), half.clone().lt_(single), half * 1e-8 / 1e-8

    check(model, torch.tensor([-6e4, 1e4]).half(), torch.tensor([7e4, 10001]))


def test_a_number_outside_the_dtype_compares_as_in_pytorch():
    check(lambda x: (x > -1, x == 300, x < 256, x + 300), torch.tensor([0, 44, 255]).byte())


def test_hypot_neither_overflows_nor_loses_an_infinity():
    x = torch.tensor([0, 3, 1e30, torch.inf, torch.nan])
    check(lambda x: torch.hypot(x[:, None], x).log(), x)


def test_alpha():
    def model(x, y):
        return torch.add(x, y, alpha=3), torch.sub(x, 2, alpha=-2), torch.rsub(x, y, alpha=3)

    check(model, torch.randn(2, 5), torch.randn(5))
    check(model, torch.arange(10).view(2, 5), torch.arange(5))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.float32], ids=str)
def test_division_rounds_as_python_or_c_does(dtype):
    def model(x, y):
        return x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y

    x = torch.tensor([7, -7, 6, 0, 127], dtype=dtype)
    check(model, x[:, None], torch.tensor([2, -2, 1, -1, 100], dtype=dtype))


def test_int64_is_exact_and_wraps_around():
    def model(x):
        big = 2**53 + 1
        return x + 1, x * 3, -x, x == big, x.clamp(2**32, big), x**3, x << 5, x >> 70, x.float()

    check(model, torch.tensor([2**53, 2**53 + 1, 2**53 + 2, 2**32 - 1, 2**63 - 1, -(2**63)]))


def test_every_16_bit_float_survives_and_ties_round_to_even():
    bits = torch.arange(-(2**15), 2**15).short()
    for dtype in torch.float16, torch.bfloat16:
        every = bits.view(dtype)
        between = (every[1:].double() + every[:-1].double()).div(2).float()
        check(lambda x, y: (x.float(), y.to(x.dtype)), every, between, tolerance=0)


def test_integer_division_by_zero_names_the_node():
    ones = torch.ones(3, dtype=torch.int64)
    for program in programs(export(lambda x, y: x % y, ones, ones.clone())):
        with pytest.raises(rushlight.Error, match=r"remainder.*division by zero"):
            program(ones, torch.arange(3))
