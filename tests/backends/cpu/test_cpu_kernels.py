"""The CPU backend's kernels other than products, over remainders, strides and layouts."""

import math

import pytest
import torch
import torch.nn.functional as F

import rushlight
from support import assert_close, check, explain, export, programs

# Below, at and above one vector, one unrolled group of them, and one elementwise tile.
LENGTHS = (1, 7, 8, 19, 33, 515)
SPECIAL = [0.0, -0.0, 1e-30, 0.5, -2.5, 87.5, -87.5, 200.0, -200.0, math.inf, -math.inf, math.nan]


def check_on_cpu(*args, **options):
    """As `check`, where no node may be left to the reference kernels."""
    program = check(*args, **options)
    assert explain(program)["refusals"] == []
    return program


def layouts(x):
    """A four-axis tensor as it is, stored channels-last, transposed, with gaps, and broadcast."""
    return x, F.max_pool2d(x, 1), x.transpose(1, 3), x[:, 1:, :, ::2], x[:, :1].expand_as(x)


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_functions_are_accurate_for_each_element():
    # Each within one part in a million, plus this much where it tends to zero.
    functions = [
        *((f, 0) for f in (torch.exp, torch.tanh, torch.erf, torch.rsqrt)),
        *((f, 0) for f in (torch.floor, torch.ceil, torch.round, torch.trunc)),
        *((f, 1e-9) for f in (torch.sigmoid, F.silu, F.mish)),
        *((f, 1e-6) for f in (F.gelu, F.hardswish, F.hardsigmoid, F.softplus)),
        (lambda x: F.gelu(x, approximate="tanh"), 1e-6),
    ]
    small = torch.logspace(-20, 0, 200)
    x = torch.cat([torch.linspace(-30, 30, 20001), small, -small, torch.tensor(SPECIAL[:7])])
    x = torch.cat([x, torch.tensor([math.nan])])
    for program in programs(export(lambda x: [f(x) for f, _ in functions], x)):
        for got, (f, absolute) in zip(program(x), functions, strict=True):
            wanted = f(x.double()).float()
            torch.testing.assert_close(got, wanted, rtol=1e-6, atol=absolute, equal_nan=True)


def test_special_values():
    def model(x):
        y = x.flip(0)[:, None]
        unary = x.exp(), x.tanh(), x.erf(), x.sigmoid(), x.isnan(), x.isinf(), x.relu(), x.bool()
        return *unary, x.maximum(y), x.minimum(y), x.clamp(y, 1 + y), x < y, x != y, x**2, x**-1

    check(model, torch.tensor(SPECIAL))


def test_chains_over_layouts_and_broadcasts():
    def model(x, channel, column):
        results = []
        for y in layouts(x):
            shared = y * 2 - channel[: y.shape[1]]
            results += [shared, torch.where(shared > 0, shared.tanh(), column[: y.shape[3]]) + y]
        return results

    check_on_cpu(model, randn(2, 19, 5, 33), randn(33, 1, 1), randn(33))


def test_a_chain_longer_than_one_step_holds():
    def model(*xs):
        sums = [xs[0]]
        for x in xs[1:] * 2:
            sums.append(sums[-1] * 0.5 + x)
        return sums[::2]

    check_on_cpu(model, *randn(15, 3, 515))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integers_wrap_inside_a_chain(dtype):
    def model(a, b):
        wrapped = a * b + a
        rounded = wrapped // 3, wrapped % 5, wrapped.div(7, rounding_mode="trunc"), wrapped.fmod(4)
        folds = a.sum(1), a.amax(0), a.argmin(1), (a > b).any(1), (a != b).all(0), a.cumsum(1)
        return *rounded, *folds, (wrapped > b) & ~(a == 1), wrapped.clamp(3, 90).float(), a ^ b

    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min, limits.max, (2, 3, 1100), dtype=dtype)
    check_on_cpu(model, a, b)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_round_as_pytorch_does(dtype):
    every = torch.arange(-(2**15), 2**15 - 3, dtype=torch.int16).view(dtype)
    ties = (every[:-1].float() + every[1:].float()) / 2
    x = torch.cat([ties, ties.nextafter(ties * 2), torch.tensor([65519.0, 65520.0, *SPECIAL])])
    check_on_cpu(lambda h, x: (h.float(), x.to(dtype), h * h + h), every, x, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64])
def test_copies(dtype):
    def model(x):
        orders = (0, 2, 3, 1), (3, 2, 1, 0), (1, 0, 3, 2), (0, 2, 1, 3)
        moved = [x.permute(order).flatten() for order in orders]
        return *moved, x[..., :1].expand_as(x).flatten(), torch.cat([x, x[:, :2]], 1), x[:, :3].mT

    check_on_cpu(model, (randn(2, 19, 9, 150).abs() * 50).to(dtype), tolerance=0)


def test_bitcasts():
    def model(x):
        pairs = x.flatten()[2:].view(torch.int64)
        return x.mT.view(torch.int32) + 1, x.view(torch.uint8)[:, 1::3], pairs

    check_on_cpu(model, randn(5, 6))


def test_reductions():
    def model(x):
        return [
            result
            for y in layouts(x)
            for result in (
                y.sum(1),
                y.mean((2, 3), keepdim=True),
                y.amax((0, 2)),
                y.amin(3),
                y.sum(),
                y.argmax(1),
                y.argmin(),
            )
        ]

    x = randn(2, 43, 9, 70)
    holed = x.clone()
    holed[0, 0, 0, 0] = holed[1, 20, 4, 31] = holed[1, 42, 8, 69] = math.nan
    check_on_cpu(model, x, also=[(holed,)])


def test_any_and_all_over_an_axis_that_may_be_empty():
    rows = torch.tensor([[0, 0, 0], [0, 0, 1], [1, 1, 1], [1, 0, 1]], dtype=torch.bool)
    shapes = [{1: torch.export.Dim("n", min=0)}]
    check_on_cpu(lambda x: (x.any(1), x.all(1)), rows, also=[(rows[:, :0],)], dynamic_shapes=shapes)


def test_long_sums_keep_their_precision():
    x = torch.full((300_000, 9), 0.1)
    for program in programs(export(lambda x: (x.sum(), x.mean(0)), x)):
        assert_close(program(x), (x.double().sum().float(), x[0]), tolerance=1e-4)


def test_softmax_and_layer_norm():
    def model(x, image, weight):
        results = [y.softmax(axis) for y in layouts(image) for axis in (1, 3)]
        for n in LENGTHS:
            y, w = x[:, :n], weight[:n]
            results += [
                (y * 30).log_softmax(1),
                F.layer_norm(y + 20, (n,), w, w),
                F.rms_norm(y, (n,)),
            ]
        return *results, F.layer_norm(layouts(image)[1], image.shape[2:])

    check_on_cpu(model, randn(3, 515), randn(2, 5, 3, 7), randn(515))


def test_group_norm():
    def model(x, w, b):
        fused = F.silu(F.group_norm(x + 50, 3, w, b))
        return (
            fused,
            F.group_norm(x, 39),
            F.group_norm(x[:, :, 0], 1, w),
            F.group_norm(x[..., 0, 0], 3),
        )

    check_on_cpu(model, randn(2, 39, 9, 15), *randn(2, 39))


def test_pooling():
    def model(x):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x[:, 1:], (2, 3), (3, 1), (1, 0), (2, 1), ceil_mode=True),
            F.max_pool1d(x[:, :, 0], 3, 2),
            *(F.avg_pool2d(x, 3, 3, 1, True, counted) for counted in (False, True)),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, (4, 3)),
            F.adaptive_avg_pool1d(x[:, :, 0], 13),
        )

    x = randn(2, 43, 9, 11)
    holed = x.clone()
    holed[0, 0, 0, 0] = holed[1, 20, 4, 5] = holed[1, 42, 8, 10] = math.nan
    check_on_cpu(model, x, also=[(holed,)])


def test_resize():
    def model(x):
        return (
            *(F.interpolate(x, (13, 4), mode=m) for m in ("nearest", "bilinear", "bicubic")),
            F.interpolate(x, scale_factor=2.5, mode="bilinear", align_corners=True),
            F.interpolate(x, (5, 9), mode="bilinear"),
            F.interpolate(x[:, :, 0], 20, mode="linear"),
        )

    check_on_cpu(model, randn(2, 11, 5, 7))


def test_padding():
    def model(x):
        return [
            result
            for y in layouts(x)[:3]
            for result in (
                *(F.pad(y, (1, 2, 0, 3), mode) for mode in ("reflect", "replicate")),
                F.pad(y, (2, -1, -2, 1, 1, 0), value=1.5),
                F.pad(y, (0, 0, 0, 0, 0, 0, 1, 1)),
                F.pad(y, (-y.shape[3], 2)),
            )
        ] + [F.pad(x, (3, 1, 4, 2), "circular")]

    check_on_cpu(model, randn(2, 9, 4, 11))


def test_indexing():
    def model(x, i, j):
        results = []
        for y in layouts(x):
            picks = i.view(1, 1, 2, 3).expand(2, 3, 2, 3) % 3
            part = y[:, :3, :2, :3]
            results += [y[:, i], y[:, :, j, i], y[..., j], y.gather(1, picks)]
            results += [y.scatter_add(3, picks, part), y.index_copy(2, j[:2], y[:, :, 1:3] + 1)]
            results += [y.index_put((j % 2,), y[:1], accumulate=True)]
            results += [y.slice_scatter(y[:, :2] * 2, 1, 1, 4, 2)]
        return results

    i, j = torch.tensor([[0, -1, 2], [3, 3, -4]]), torch.tensor([4, 0, 4])
    check_on_cpu(model, randn(2, 9, 5, 11), i, j)


def test_sort_and_scan():
    def model(x):
        rows = [tuple(x[:, :n].sort(stable=True, descending=n > 20)) for n in (7, 33, 515)]
        return (
            rows,
            tuple(x.sort(stable=True)),
            x.topk(2, 0).values,
            x[1:].cumsum(0),
            x[1].cumsum(0),
        )

    x = (randn(3, 515) * 4).round() / 4
    x[0, 1 : 1 + len(SPECIAL)] = torch.tensor(SPECIAL)
    check_on_cpu(model, x)


@pytest.mark.parametrize(
    ("queries", "keys", "width"),
    [(1, 200, 64), (3, 9, 43), (5, 96, 7), (16, 103, 8), (147, 131, 35)],
)
def test_attention(queries, keys, width):
    def model(q, k, v, allowed, added):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        lowest = torch.where(allowed, 0.0, torch.finfo(torch.float32).min)
        padding = lowest[:, :, :1] + torch.zeros(queries, 1)
        masks = None, allowed, allowed[:, :, :1], added, added[:, :1], lowest, padding
        results = [F.scaled_dot_product_attention(q, k, v, m, enable_gqa=True) for m in masks]
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return *results, causal.transpose(1, 2).flatten(2)

    allowed = randn(2, 1, queries, keys) > -0.5
    # A block is 96 keys: the first or the later ones are wholly hidden.
    allowed[0, ..., :96] = keys <= 96
    allowed[1, ..., 90:] = False
    allowed[1, :, -1] = False
    q, k, v = randn(2, queries, 4, width), randn(2, keys, 2, width), randn(2, keys, 2, width + 3)
    check_on_cpu(model, q * 3, k, v, allowed, randn(queries, keys))


def test_results_do_not_depend_on_the_thread_count():
    def model(x):
        y = F.group_norm(F.max_pool2d(x, 2), 4).sigmoid()
        attended = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return y.sum(), y.mean((2, 3)), y.softmax(1), attended, x.mT.flatten(), x.sort().values

    x = randn(2, 72, 70, 40)
    archive = export(model, x)
    alone = rushlight.compile(archive, threads=1)(x)
    assert_close(alone, model(x))
    for threads in (2, 7):
        assert_close(rushlight.compile(archive, threads=threads)(x), alone, tolerance=0)
