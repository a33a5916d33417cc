"""The CPU backend's reductions, scans, softmax and group norm, in every type and layout."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import assert_close, check, explain, export, programs

ANY = torch.export.Dim.DYNAMIC
# Short and long lines, few and many of them, and lines that are cut into pieces.
SHAPES = ((2, 2, 2), (3, 300, 3), (9, 19, 33), (2, 9, 129), (2, 1030, 9), (2, 2, 70001))


def sample(shape, dtype):
    """Few values, so that extremes tie and floats add exactly."""
    x = torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(sum(shape)))
    return x > -9 if dtype == torch.bool else x.to(dtype)


def check_shapes(model, dtype, spoil=None, **options):
    calls = [(sample(shape, dtype),) for shape in SHAPES]
    for (x,) in calls if spoil else ():
        spoil(x)
    shape = dict.fromkeys(range(3), ANY)
    program = check(model, *calls[2], also=calls, dynamic_shapes=(shape,), threads=2, **options)
    assert explain(program)["refusals"] == []


def reductions(x):
    results = [x.sum(), x.amax(), x.sum((0, 2)), x.any(2), x.all(1), x.transpose(0, 2).sum(0)]
    for axis in (1, 2):
        results += [x.sum(axis), x.amax(axis), x.amin(axis), x.cumsum(axis), *x.cummin(axis)]
        if x.dtype != torch.bool:
            results += [x.argmax(axis), x.argmin(axis)]
    return results if x.dtype == torch.bool else [*results, x.mT.argmax(), x.argmin()]


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64], ids=str
)
def test_exact_reductions_and_scans(dtype):
    check_shapes(reductions, dtype, tolerance=0)


def test_nan_and_infinity_pass():
    def spoil(x):
        x[0, 0], x[1, -1, -1], x[1, -1, 1], x[1, 0, 0] = -math.inf, math.nan, math.nan, math.inf

    check_shapes(reductions, torch.float32, spoil, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16], ids=str)
def test_other_floats(dtype):
    check_shapes(lambda x: [x.mean(2), x.mean(1), x.mean(), x.argmax(2), x.amin(1)], dtype)


def test_products_means_and_norms():
    def model(x):
        near, odd = 1 + x / 4096, x.long() | 1
        results = [x.mean(), x.norm(), x.byte().float().mean(2), x.double().sum(1)]
        for axis in (1, 2):
            results += [odd.prod(axis), odd.cumprod(axis), x.mean(axis), x.norm(dim=axis)]
            results += [near[..., :200].prod(axis), near.cumprod(axis)]
        return results

    x = sample((9, 19, 33), torch.float32)
    check(model, x)
    check(model, sample((2, 9, 1030), torch.float32))


def test_a_count_after_other_arithmetic():
    check(lambda x: [(x > 0).sum(), (x + 1).sum(2), (x < 3).sum(0)], sample(SHAPES[2], torch.int8))


def test_empty_lines():
    def model(x):
        return [f(x, 1) for f in (torch.sum, torch.prod, torch.mean, torch.any, torch.all)]

    check(lambda x, y: model(x) + model(y), torch.ones(20, 0), torch.ones(2, 0, 20))


def test_a_long_sum_does_not_depend_on_the_threads():
    x = torch.randn(300_001, generator=torch.Generator().manual_seed(0))
    archive = export(lambda x: x.sum(), x)
    alone = [program(x) for program in programs(archive)]
    for program, wanted in zip(programs(archive, threads=3), alone, strict=True):
        assert_close(program(x), wanted, 0)


def test_softmax_side_by_side():
    def model(x):
        views = x, x[..., 1:], x.mT, x[..., :3].mT, x[..., 77:].mT
        return [f(y, axis) for y in views for f in (F.softmax, F.log_softmax) for axis in (0, 1)]

    x = torch.randn(5, 21, 141, generator=torch.Generator().manual_seed(0)) * 20
    x[0, 0, :3], x[1, :, 7], x[2, 2, 140] = -math.inf, -math.inf, math.nan
    assert explain(check(model, x, threads=2))["refusals"] == []


@pytest.mark.parametrize("shape", [(2, 8, 36, 30), (1, 12, 5, 7), (2, 84, 9, 10)])
def test_group_norm_in_both_orders(shape):
    generator = torch.Generator().manual_seed(0)
    weight, bias = torch.randn(2, shape[1], generator=generator)

    def model(x):
        return [F.silu(F.group_norm(y, 4, weight, bias)) for y in (x, F.max_pool2d(x, 1))]

    check(model, torch.randn(shape, generator=generator) + 5, threads=2)
