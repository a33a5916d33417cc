"""The CPU backend's sorting, selection, searches, distances and random numbers."""

import math

import pytest
import torch
from torch.export import Dim

import rushlight
from support import check, explain, export, programs

SPECIAL = torch.tensor([math.nan, math.inf, 0.0, -math.inf, -0.0, -math.nan, 1e-42, -1e-42])


def assert_on_cpu(program, operator):
    parts = explain(program)["partitions"]
    backends = {part["backend"] for part in parts for n in part["nodes"] if n["core"] == operator}
    assert backends == {"cpu"}


def hard_rows(dtype, length):
    """Random, tied, equal, ascending and descending rows, and some that need every bit."""
    steps = torch.arange(length)
    if dtype.is_floating_point:
        wide = torch.randn(length, dtype=torch.float64)
        odd = torch.where(torch.rand(length) < 0.3, SPECIAL[steps % len(SPECIAL)], wide)
        close = wide.sign() + torch.randint(99, (length,)).double() * 2.0**-50
    else:
        wide = torch.randint(-(2**63), 2**63 - 1, (length,))
        odd = torch.tensor([-(2**63), 2**63 - 1, 0, -1])[torch.randint(4, (length,))]
        close = wide.sign() * 2**62 + torch.randint(99, (length,))
    rows = wide, odd, close, torch.randint(3, (length,)), steps * 0, steps, -steps
    return torch.stack([row.to(dtype) for row in rows])


class First(torch.nn.Module):
    """topk promises no order of ties, so eager PyTorch answers with a stable sort."""

    def forward(self, x):
        results, length = [], x.shape[1]
        for largest in (False, True):
            for k in (1, 2, (length + 19) // 20 + 1, length // 2 + 1, length):
                if torch.compiler.is_exporting():
                    results += x.topk(k, largest=largest)
                else:
                    results += [y[:, :k] for y in x.sort(stable=True, descending=largest)]
        for k in (1, length // 2, length):
            if torch.compiler.is_exporting():
                results += x.kthvalue(k)
            else:
                results += [y[:, k - 1] for y in x.sort(stable=True)]
        return results


@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16", "int64", "int32", "uint8"])
def test_the_first_of_each_row(name):
    first, *others = [(hard_rows(getattr(torch, name), n),) for n in (300, 7, 17, 33, 64, 5001)]
    shapes = [{1: Dim.AUTO}]
    program = check(First(), *first, also=others, dynamic_shapes=shapes, tolerance=0, threads=2)
    assert_on_cpu(program, "sort")


def test_sorts_along_any_axis_and_of_any_size():
    def model(x, flags):
        views = x, x.transpose(0, 2), x[:, ::2], x[:1].expand_as(x), x.short(), flags
        sorts = [view.sort(dim=dim, stable=True) for view in views for dim in (0, 1)]
        return [*(y for pair in sorts for y in pair), x.argsort(dim=2, stable=True)[:, :, 1]]

    calls = [(torch.randint(-9, 9, (3, n, 4)).float(), torch.rand(2, n) < 0.5) for n in (50, 1, 0)]
    shapes = [{1: Dim.AUTO}] * 2
    check(model, *calls[0], also=calls[1:], dynamic_shapes=shapes, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.int16], ids=str)
def test_searches(dtype):
    def model(rows, x):
        ordered, order = rows.sort(stable=True)
        return (
            *(torch.searchsorted(ordered, x, right=right) for right in (False, True)),
            torch.searchsorted(rows, x, sorter=order, out_int32=True),
            torch.bucketize(x, ordered[1]),
            torch.isin(x, rows[1]),
            torch.isin(x, rows[3], invert=True),
        )

    sizes = (100, 37), (1, 5), (2, 1), (3, 16), (0, 4), (5, 0), (255, 1000), (256, 300)
    calls = [(hard_rows(dtype, bounds), hard_rows(dtype, count)) for bounds, count in sizes]
    shapes = [{1: Dim.AUTO}] * 2
    program = check(model, *calls[0], also=calls[1:], dynamic_shapes=shapes, threads=2)
    assert_on_cpu(program, "search")


@pytest.mark.parametrize(
    ("dtype", "count"), [(torch.float32, 40_001), (torch.float64, 100), (torch.float32, 0)], ids=str
)
def test_histograms(dtype, count):
    def model(x, edges):
        weights, wide = x[:, 2].nan_to_num(0, 0, 0), torch.cat([edges, edges[-1:] + math.inf])
        return (
            torch.histogram(x, edges)[0],
            torch.histogram(x[:, 0], wide, weight=weights)[0],
            torch.histogramdd(x[:, :2], [edges, edges[1:]], weight=weights)[0],
            torch.histogram(x, 8, range=(-4.0, 4.0))[0],
            torch.histc(x, 8, -4, 4),
        )

    x = torch.randint(-12, 12, (count, 3)).to(dtype) / 2
    x = x.where(torch.rand(x.shape) < 0.9, SPECIAL[torch.randint(5, x.shape)])
    edges = torch.tensor([-3, -1, -1, 0, 0.25, 4], dtype=dtype)
    program = check(model, x, edges, tolerance=0, threads=2)
    assert_on_cpu(program, "histogram")


def test_a_nan_among_few_boundaries():
    boundaries, x = torch.tensor([1, 2, math.nan]), torch.tensor([0.5, 1.5, 5, math.nan])
    check(lambda x, y: (torch.bucketize(x, y), torch.bucketize(x, boundaries)), x, boundaries)


def test_a_sorter_out_of_range():
    arguments = torch.tensor([2.0, 1.0]), torch.ones(3), torch.tensor([1, 2])
    for program in programs(export(lambda a, x, i: torch.searchsorted(a, x, sorter=i), *arguments)):
        with pytest.raises(rushlight.Error, match="out of range"):
            program(*arguments)


def test_masks_and_runs():
    def model(x):
        flat = x.flatten()
        return (
            *(x.nonzero(), (x > 0).nonzero(), flat.nonzero(), x.transpose(0, 2).nonzero()),
            *flat.nan_to_num().unique(return_inverse=True, return_counts=True),
            *flat.unique_consecutive(return_inverse=True, return_counts=True),
        )

    def sparse(length, share):
        shape = 3, length, 5
        return (SPECIAL[torch.randint(4, shape)].where(torch.rand(shape) < share, 0),)

    calls = [sparse(50, 0.5), sparse(1, 1), sparse(0, 1), sparse(64, 0.02), sparse(9, 0)]
    check(model, *calls[0], also=calls[1:], dynamic_shapes=[{1: Dim.AUTO}], tolerance=0)


def test_distances():
    def model(x, y):
        orders, direct = (0, 0.5, 1, 2, 3, math.inf), "donot_use_mm_for_euclid_dist"
        return [
            *(torch.cdist(x, y, p, direct) for p in orders),
            *(torch.pdist(y[0], p) for p in orders),
            torch.cdist(x[0, 0], y.mT.contiguous().mT[:, ::2], 1),
        ]

    def points(rows, columns, depth):
        x, y = torch.randn(2, 1, rows, depth), torch.randn(3, columns, depth)
        y[0, 3:4, :1], y[0, 5:6, -1:], x[0, 0, 2:3, -1:] = math.nan, math.inf, math.inf
        return x, y

    sizes = (5, 19, 33), (1, 1, 1), (4, 35, 3), (3, 16, 16), (2, 9, 15), (9, 70, 130), (2, 300, 14)
    calls = [points(*size) for size in (*sizes, (0, 4, 20), (4, 0, 20), (3, 4, 0))]
    shapes = [{2: Dim.AUTO, 3: Dim.AUTO}, {1: Dim.AUTO, 2: Dim.AUTO}]
    program = check(model, *calls[0], also=calls[1:], dynamic_shapes=shapes, threads=2)
    assert_on_cpu(program, "distances")


def test_random_numbers_of_each_type_are_independent():
    count = 50_001

    def model(x):
        dtypes = torch.float32, torch.float64, torch.float16
        uniform = [torch.rand(count, dtype=dtype) for dtype in dtypes]
        return uniform, [torch.randn(count, dtype=dtype) for dtype in dtypes], x

    for program in programs(export(model, torch.zeros(1)), threads=2):
        uniform, normal, _ = program(torch.zeros(1))
        assert all(x.min() >= 0 and x.max() < 1 for x in uniform)
        for levels in [x.double() for x in uniform] + [
            x.double().mul(0.5**0.5).erf() / 2 + 0.5 for x in normal
        ]:
            # Kolmogorov-Smirnov, and the correlation at every lag, of the signs and of the sizes.
            assert (
                levels.sort().values - torch.arange(count) / count
            ).abs().max() < 3.5 / count**0.5
            for x in levels - 0.5, (levels - 0.5).abs() - 0.25:
                lags = torch.fft.irfft(torch.fft.rfft(x, 2**17).abs() ** 2)
                assert (lags[1:] / lags[0]).abs().max() < 7 / count**0.5
    assert_on_cpu(program, "random")


def test_every_order_and_every_lone_sample_is_as_likely_as_it_should_be():
    def model(p):
        return torch.randperm(3), torch.multinomial(p.expand(20, 4), 1)

    p, runs = torch.tensor([0.2, 0.0, 0.8, 0.0]), 1200
    for program in programs(export(model, p)):
        orders, samples = (
            torch.stack(x) for x in zip(*(program(p) for _ in range(runs)), strict=True)
        )
        counts = orders.unique(dim=0, return_counts=True)[1]
        assert len(counts) == 6
        assert (counts - runs / 6).abs().max() < 6 * (runs / 6) ** 0.5
        shares = samples.flatten().bincount(minlength=4) / samples.numel()
        assert ((shares - p).abs() <= 6 * (p / samples.numel()).sqrt()).all()
        with pytest.raises(rushlight.Error, match="infinity"):
            program(torch.tensor([1, math.inf, 0, 0]))
