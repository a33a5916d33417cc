"""The reduction family: every way to name the axes, in every type."""

import pytest
import torch

from support import both_forms, check

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
SHAPE = (3, 2, 19)


def sample(dtype, shape=SHAPE):
    """Integers fill their range, so that a narrow or a float accumulator shows."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.8
    if dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        return torch.randint(max(limits.min, -(2**56)), min(limits.max, 2**56) + 1, shape).to(dtype)
    return torch.randn(shape, dtype=dtype) + 0.5


def reductions(x, axes, single_axes):
    """Each reduction that PyTorch has for the type of `x`, by name."""
    ordered = not x.is_complex()
    several = ["sum"] + ["amax", "amin"] * ordered + ["mean"] * (x.dtype in FLOATS or not ordered)
    indexed = ["max", "min"] * ordered
    positions = ["argmax", "argmin"] * (ordered and x.dtype != torch.bool)
    results = {name: getattr(x, name)() for name in several + indexed + positions}
    for keepdim in (False, True):
        for names, dims in [(several, axes), (indexed, single_axes), (positions, single_axes)]:
            for name, dim in ((name, dim) for name in names for dim in dims):
                result = getattr(x, name)(dim=dim, keepdim=keepdim)
                results[f"{name}({dim}, {keepdim})"] = tuple(result) if name in indexed else result
    for name in positions:
        results[f"{name}(None, True)"] = getattr(x, name)(keepdim=True)
    return results


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool, torch.complex64], ids=str)
def test_every_type(dtype):
    check(lambda x: reductions(x, [[], -1, (0, 2)], [0, -1]), sample(dtype))


@both_forms
def test_every_way_to_name_axes(decompose):
    axes = [[], 0, 1, -1, (0, 1), (-1, 0), (1, 2), (2, 0, 1)]
    check(lambda x: reductions(x, axes, [0, -2, 2]), sample(torch.float32), decompose=decompose)


def test_dim_none_and_dtype():
    def model(x, small):
        return (
            *(x.sum(None), x.mean(None, keepdim=True), x.sum(1, dtype=torch.float64)),
            *(small.sum(dtype=torch.int8), small.sum(-1, dtype=torch.float32)),
            *(small.mean(0, dtype=torch.float32), x.sum(0, dtype=torch.int32)),
        )

    check(model, sample(torch.float32) * 5, sample(torch.int8))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1), (4099,)], ids=str)
def test_extreme_shapes(shape):
    check(lambda x: reductions(x, [[], 0, -1], [-1]), sample(torch.float32, shape))


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.int64], ids=str)
def test_ties_give_the_first_position(dtype):
    check(lambda x: reductions(x, [], [0, 1]), torch.randint(0, 3, (21, 37)).to(dtype))


def test_infinities():
    x = torch.randn(4, 19)
    x[0], x[1], x[2, 18], x[3, 0], x[3, 9] = -torch.inf, torch.inf, torch.inf, torch.inf, -torch.inf
    check(lambda x: reductions(x, [0, 1], [0, 1]), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_long_sums_keep_their_precision(dtype):
    x = torch.full((500_000, 2), 0.01, dtype=dtype)
    check(lambda x: (x.sum(), x.sum(0), x.mean(), x.mean(0), x.view(2, -1).sum(1)), x)
