"""Quantized graphs against the arithmetic that their quantize and dequantize nodes spell out."""

import dataclasses
import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # defines the quantized_decomposed operators
import torch.nn.functional as F
from torch import nn

import rushlight
from support import TARGETS, assert_close, check, explain, export, programs

OPS = torch.ops.quantized_decomposed
I8, U8, I16, U16 = torch.int8, torch.uint8, torch.int16, torch.uint16

pytestmark = pytest.mark.filterwarnings("ignore:nothing reads input", "ignore:XNNPACKQuantizer")


class Quant(NamedTuple):
    """Calling it rounds a tensor to what the integers can stand for."""

    scale: float
    zero_point: int
    dtype: torch.dtype = I8

    def __call__(self, x):
        info = torch.iinfo(self.dtype)
        scale = float(numpy.float32(self.scale))  # as PyTorch's observers give it
        arguments = scale, self.zero_point, info.min, info.max, self.dtype
        return OPS.dequantize_per_tensor(OPS.quantize_per_tensor(x, *arguments), *arguments)

    def real(self, integers):
        return (integers.float() - self.zero_point) * self.scale

    def every_value(self):
        info = torch.iinfo(self.dtype)
        return self.real(torch.arange(info.min, info.max + 1))

    def sample(self, *shape):
        info = torch.iinfo(self.dtype)
        return self.real(torch.randint(info.min, info.max + 1, shape))


def random_quant(rng, scale, dtype=None):
    dtype = dtype or rng.choice([I8, U8])
    steps = 2 ** torch.iinfo(dtype).bits
    zero_point = torch.iinfo(dtype).min + rng.choice([0, steps // 2, rng.randrange(steps)])
    return Quant(scale * rng.uniform(0.7, 1.4) * 256 / steps, zero_point, dtype)


def weights(integers, scales):
    """A function that dequantizes them: per channel for a tensor of scales, else per tensor."""
    integers = integers.to(I8)
    if isinstance(scales, float):
        return lambda: OPS.dequantize_per_tensor(integers, scales, 0, -128, 127, I8)
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    return lambda: OPS.dequantize_per_channel(integers, scales, zeros, 0, -128, 127, I8)


def random_weights(shape, per_channel=True):
    """They about keep the variance of what they multiply."""
    scale = 1 / (74 * torch.Size(shape[1:]).numel() ** 0.5)
    scales = scale * (0.5 + torch.rand(shape[0])) if per_channel else scale
    return weights(torch.randint(-128, 128, shape), scales)


class Case(NamedTuple):
    name: str
    function: Callable
    inputs: tuple
    step: float = 0  # what a rare near-tie may move a result by; 0 asks for equality
    share: float = 0.01  # of the results, which may be moved
    noise: float = 0  # allowed everywhere, in a result that stays a float


def placed_programs(archive):
    """As `programs`, where `cpu` may leave nothing to `reference`."""
    for target, program in zip(TARGETS, programs(archive), strict=True):
        if target.backend == "cpu":
            assert [partition["backend"] for partition in explain(program)["partitions"]] == ["cpu"]
        yield program


def check_cases(cases):
    """Exports them as one graph. Results may not depend on the number of threads."""

    def model(inputs):
        return [case.function(*own) for case, own in zip(cases, inputs, strict=True)]

    inputs = [[x.clone() for x in case.inputs] for case in cases]
    archive, expected = export(model, inputs), model(inputs)
    alone = []
    for program in placed_programs(archive):
        alone.append(program(inputs))
        for case, got, wanted in zip(cases, alone[-1], expected, strict=True):
            assert got.shape == wanted.shape, case.name
            error = (got - wanted).abs()
            assert error.max() <= case.step * 1.001 + case.noise, case.name
            assert (error > case.noise).sum() <= 1 + case.share * error.numel(), case.name
    for program, results in zip(programs(archive, threads=3), alone, strict=True):
        for case, got, wanted in zip(cases, program(inputs), results, strict=True):
            assert torch.equal(got, wanted), case.name


def conv_case(rng, shape, outputs, kernel, groups=1, dtype=None, **options):
    convolve = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}[len(shape)]
    x, y = random_quant(rng, 0.02, dtype), random_quant(rng, 0.05)
    w = random_weights((outputs, shape[1] // groups, *kernel), rng.random() < 0.7)
    bias = torch.randn(outputs) if rng.random() < 0.8 else None
    return Case(
        f"{shape} to {outputs}, {kernel}, {groups} groups, {options}, {x}",
        lambda a: y(convolve(x(a), w(), bias, groups=groups, **options)),
        (x.sample(*shape),),
        y.scale,
    )


def test_grouped_convolutions_pad_with_the_zero_point():
    rng = random.Random(1)
    check_cases(
        [
            conv_case(rng, (2, 6, 5, 7), 10, (3, 3), groups=2, padding=1),
            conv_case(rng, (2, 15, 5, 7), 57, (3, 2), groups=3, padding=(2, 1)),
            conv_case(rng, (1, 64, 5, 7), 64, (1, 1), groups=2),
            conv_case(rng, (2, 5, 3, 7), 10, (3, 3), groups=5, padding=1),
            conv_case(rng, (1, 19, 9, 8), 57, (5, 3), groups=19, padding=2, stride=2),
            conv_case(rng, (1, 35, 4, 250), 35, (3, 3), groups=35, padding=4, dilation=(1, 3)),
            conv_case(rng, (1, 200, 40, 40), 200, (3, 3), groups=200, padding=1, stride=2),
            conv_case(rng, (2, 20, 31), 20, (7,), groups=20, padding=3),
            conv_case(rng, (1, 3, 4, 5, 6), 3, (3, 3, 3), groups=3, padding=1),
            conv_case(rng, (1, 2, 24, 24), 2, (23, 23), groups=2, padding=1),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_convolutions_of_random_geometry(seed):
    rng = random.Random(seed)
    cases = []
    for _ in range(16):
        axes = rng.choice([1, 2, 2, 2, 3])

        def each(*choices, axes=axes):
            return tuple(rng.choices(choices, k=axes))

        groups = rng.choice([1, 1, 1, 2, rng.randint(3, 20)])
        per_group = (1, 1) if groups > 2 else (rng.randint(1, 40), rng.randint(1, 40))
        shape = (rng.randint(1, 2), groups * per_group[0], *each(5, 6, 7, 9))
        options = {"stride": each(1, 1, 2, 3), "padding": each(0, 1, 3), "dilation": each(1, 1, 2)}
        cases.append(conv_case(rng, shape, groups * per_group[1], each(1, 2, 3), groups, **options))
    check_cases(cases)


def test_convolutions_larger_than_the_caches():
    rng = random.Random(2)
    check_cases(
        [
            conv_case(rng, (1, 512, 9, 8), 50, (3, 3), padding=1),
            conv_case(rng, (1, 600, 3, 3), 530, (1, 1), stride=2),
            conv_case(rng, (1, 3, 40, 40), 64, (7, 7), stride=2, padding=3),
        ]
    )


def test_winograd_sums_are_exact():
    """Large images with 32 channels or a multiple. Scales of 1 leave the sums themselves."""

    def case(shape, outputs, x, padding, integers=None):
        w = weights(
            torch.randint(-128, 128, (outputs, shape[1], 3, 3)) if integers is None else integers,
            1.0,
        )
        a = x.sample(*shape) if integers is None else torch.full(shape, 255.0 - x.zero_point)
        return Case(f"{shape}, {x}", lambda a: F.conv2d(x(a), w(), padding=padding), (a,))

    check_cases(
        [
            case((1, 32, 21, 23), 37, Quant(1.0, -3), 1),
            case((3, 96, 13, 12), 32, Quant(1.0, 131, U8), (0, 2)),
            case((1, 32, 8, 150), 48, Quant(1.0, 0, U8), 1),
            case((1, 32, 20, 20), 32, Quant(1.0, 0, U8), 1, torch.full((32, 32, 3, 3), -128)),
            conv_case(random.Random(7), (2, 64, 15, 17), 50, (3, 3), padding=1),
        ]
    )


def exact_case(name, activations, integers, zero_point=0):
    """With scales of 1 the result is the sum itself. Sums below 2^24 are exact in PyTorch too."""
    assert ((activations - zero_point).abs().double() @ integers.abs().double().T).max() < 2**24
    x, w = Quant(1.0, zero_point, U8), weights(integers, 1.0)
    return Case(name, lambda a: F.linear(x(a), w()), (x.real(activations),))


def test_extreme_sums_do_not_saturate():
    check_cases(
        [
            exact_case(f"{a} - {z} times {w}", torch.full((7, k), a), torch.full((17, k), w), z)
            for (a, z), w, k in itertools.product(
                [(255, 0), (0, 255), (255, 128)], [127, -128], [2, 500]
            )
        ]
    )


def test_sums_are_exact_at_every_size_of_activation():
    """AVX2 accumulates in 16 bits for as long as the norms allow. These rows point the same way
    as the weights, where that bound is tight, and each call starts afresh at its own level."""
    for zero_point in 0, 100:
        x, sizes = Quant(1.0, zero_point, U8), [127, -128, 64, 40, -23, 13]
        ws = [weights(torch.full((256, 76), size), 1.0) for size in sizes]
        archive = export(lambda a, x=x, ws=ws: [F.linear(x(a), w()) for w in ws], torch.ones(7, 76))
        for program in programs(archive):
            for level in range(-zero_point, 256 - zero_point):
                a = torch.full((7, 76), float(level))
                a[0, 0] = -min(zero_point, 1)  # on both sides of the zero point, where it has two
                for size, sums in zip(sizes, program(a), strict=True):
                    assert torch.equal(sums, (a.sum(1, keepdim=True) * size).expand(7, 256))


def test_sums_are_exact_with_outliers():
    rng = random.Random(3)
    cases = []
    for spread, zero_point in itertools.product([4, 15, 30, 45, 70], [0, 9, 128]):
        rows, depth, columns = rng.randint(25, 60), rng.randint(1, 300), rng.randint(100, 300)
        a = torch.randn(rows, depth) * spread + zero_point
        a[torch.rand(rows, depth) < 0.002] = 255
        w = (torch.randn(columns, depth) * 35).round().clamp(-128, 127)
        cases.append(exact_case(f"{spread}, {zero_point}", a.round().clamp(0, 255), w, zero_point))
    check_cases(cases)


def test_sums_are_exact_where_rows_are_alike():
    """AVX2 then multiplies their differences from a typical row."""
    rng, cases = random.Random(8), []
    for spread, depth in itertools.product([0, 5, 20, 35], [27, 100]):
        rows = rng.randint(30, 70)
        a = torch.randint(0, 256, (depth,)) + torch.randn(rows, depth) * spread
        a[torch.rand(rows, depth) < 0.002] = 255
        w = (torch.randn(300, depth) * 45).round().clamp(-128, 127)
        cases.append(exact_case(f"{spread}, {depth}", a.round().clamp(0, 255), w, 115))
    check_cases(cases)


def test_products_of_16_bit_activations():
    rng = random.Random(5)
    geometries = [
        ((2, 7, 5, 7), 21, (3, 3), 1, {"padding": 1}),
        ((1, 600, 3, 3), 530, (1, 1), 1, {}),
        ((1, 6, 9), 10, (3,), 2, {"padding": 2, "stride": 2}),
        ((2, 19, 6, 9), 19, (5, 3), 19, {"padding": 2}),
        ((1, 5, 7, 4), 15, (3, 3), 5, {"padding": 2, "dilation": 2}),
    ]
    check_cases(
        [
            conv_case(rng, *sizes, dtype, **options)
            for *sizes, options in geometries
            for dtype in (I16, U16)
        ]
    )


def test_sums_of_16_bit_activations_pass_32_bits():
    """The second row's sum is small, but only after partial sums that no float or int32 holds."""
    x, w = Quant(1.0, 0, U16), torch.full((2, 3001), -128)
    w[1, 1500:-1], w[1, :1500], w[1, -1] = 127, -127, 1
    a, function = torch.full((1, 3001), 65535.0), weights(w, 1.0)
    expected = (a.double() @ w.double().T).float()
    for program in placed_programs(export(lambda a: F.linear(x(a), function()), a)):
        assert torch.equal(program(a), expected)


def test_sums_too_deep_for_32_bits():
    x, w = Quant(1.0, 0, U8), weights(torch.full((2, 70_000), -128), 1.0)
    a = torch.full((1, 70_000), 255.0)
    for program in programs(export(lambda a: F.linear(x(a), w()), a)):
        assert program(a).tolist() == [[pytest.approx(255 * -128 * 70_000, rel=1e-3)] * 2]


@pytest.mark.parametrize("kind", ["conv", "depthwise", "linear"])
def test_epilogues(kind):
    x, inner, other = Quant(0.02, -3), Quant(0.04, 9), Quant(0.03, 140, U8)
    y, wide = Quant(0.05, 20, U8), Quant(0.001, -700, torch.int16)
    shape = (2, 5, 37) if kind == "linear" else (2, 37, 3, 7)
    w = random_weights({"conv": (37, 37, 3, 3), "depthwise": (37, 1, 3, 3)}.get(kind, (37, 37)))
    bias = torch.randn(37)
    more = torch.randn(37 if kind == "linear" else (37, 1, 1))

    def product(a):
        if kind == "linear":
            return F.linear(x(a), w(), bias)
        return F.conv2d(x(a), w(), bias, padding=1, groups=37 if kind == "depthwise" else 1)

    tails = {
        "float": (lambda p, r: p, 0),
        "float clamp": (lambda p, r: (p + more).relu(), 0),
        "float residual": (lambda p, r: (p.clamp(max=1) + r).relu(), 0),
        "relu": (lambda p, r: y(p.relu()), y.scale),
        "hardtanh apart": (lambda p, r: inner(F.hardtanh(inner(p), 0, 2)), inner.scale),
        "clamp to other steps": (lambda p, r: y(inner(p).clamp(-0.33, 1)), y.scale),
        "crossed bounds": (lambda p, r: y(p.relu().clamp(1, -0.5)), y.scale),
        "rounded, then added": (lambda p, r: y((inner(p) + other(r)).relu()), y.scale),
        "added": (lambda p, r: y((other(r) + p).relu()), y.scale),
        "added to a float": (lambda p, r: y(p + r), y.scale),
        "activation": (lambda p, r: y(F.silu(p)), y.scale),
        "activation apart": (lambda p, r: y(F.gelu(inner(p))), y.scale),
        "activation to 16 bits": (lambda p, r: wide(p.tanh()), wide.scale),
        "added, then activated": (lambda p, r: y(F.silu(p + r)), y.scale),
        "added, then looked up": (lambda p, r: y(inner(p + other(r)).tanh()), y.scale),
        "gated by itself": (lambda p, r: y((q := inner(p)) * other(q.sigmoid())), 2 * y.scale),
        "looked up, and read again": (lambda p, r: y((q := inner(p)).tanh()) + q, 2 * y.scale),
        "16 bits": (lambda p, r: wide(p), wide.scale),
    }

    def case(name, tail, step):
        inputs = x.sample(*shape), torch.randn(shape)
        return Case(name, lambda a, r: tail(product(a), r), inputs, step, noise=0 if step else 2e-5)

    # Sharing an input would let the compiler compute the product once, and fuse nothing.
    check_cases([case(name, *tail) for name, tail in tails.items()])


def per_tensor(a, dtype=I8):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    arguments = *OPS.choose_qparams.tensor(a, low, high, 1e-7, dtype), low, high, dtype
    return OPS.dequantize_per_tensor.tensor(
        OPS.quantize_per_tensor.tensor(a, *arguments), *arguments
    )


def per_token(a):
    arguments = *OPS.choose_qparams_per_token_asymmetric(a, I8), -128, 127, I8
    return OPS.dequantize_per_token(
        OPS.quantize_per_token(a, *arguments), *arguments, torch.float32
    )


def test_scales_found_at_run_time():
    w, other, bias = random_weights((45, 45)), random_weights((300, 45)), torch.randn(45)
    y = Quant(0.05, 20, U8)

    def shared(a):
        rounded = per_tensor(a)
        return torch.cat([F.linear(rounded, w()) + rounded, F.linear(rounded, other())], -1)

    functions = {
        "per tensor": lambda a: F.linear(per_tensor(a), w(), bias) + a,
        "unsigned": lambda a: F.gelu(F.linear(per_tensor(a, U8), other())),
        "per token": lambda a: F.linear(per_token(a), w(), bias).relu(),
        "per token, alone": per_token,
        "read three times": shared,
    }
    a = torch.randn(3, 9, 45) * torch.rand(3, 9, 1) + torch.randn(3, 9, 1)
    check_cases(
        [Case(name, f, (a,), noise=2e-5) for name, f in functions.items()]
        + [Case("rounded", lambda a: y(F.linear(per_token(a), w())), (a,), y.scale)]
    )


def test_a_zero_point_out_of_range_fails_the_run():
    def model(a, scale, zero_point):
        return OPS.quantize_per_tensor.tensor(a, scale, zero_point, -128, 127, I8)

    a, scale = torch.randn(5), torch.tensor([0.1])
    program = rushlight.compile(export(model, a, scale, torch.tensor([3])))
    with pytest.raises(rushlight.Error, match="zero point 128 is outside the range of int8"):
        program(a, scale, torch.tensor([128]))


def test_float_activations_times_8_bit_weights():
    def case(rows, depth, columns):
        w, bias = random_weights((columns, depth)), torch.randn(columns)
        a = torch.randn(rows, depth)
        return Case(f"{rows} x {depth}", lambda a: F.linear(a, w(), bias), (a,), noise=2e-5)

    check_cases([case(1, 64, 300), case(6, 1, 1), case(20, 35, 17), case(7, 1002, 290)])


def test_products_of_two_activations():
    rng = random.Random(9)

    def case(left, right, transpose):
        p, q, y = random_quant(rng, 0.02), random_quant(rng, 0.004), random_quant(rng, 0.3)
        return Case(
            f"{left} times {right}, {p}, {q}",
            lambda a, b: y(p(a) @ (q(b).mT if transpose else q(b))),
            (p.sample(*left), q.sample(*right)),
            y.scale,
        )

    check_cases(
        [
            case((2, 3, 50, 32), (2, 3, 41, 32), True),
            case((2, 1, 25, 35), (3, 35, 300), False),
            case((100, 130), (130, 1), False),
            case((4, 24, 64), (17, 64), True),
        ]
    )


def test_products_that_run_in_float():
    x, y = Quant(0.02, -3), Quant(0.08, 20, U8)
    transposed = random_weights((4, 3, 3, 3), per_channel=False)
    offset = torch.randint(0, 256, (6, 5), dtype=U8)
    functions = {
        "two small activations": lambda a: y(x(a) @ x(a).transpose(-1, -2)),
        "transposed": lambda a: y(F.conv_transpose2d(x(a), transposed())),
        "asymmetric weights": lambda a: y(
            F.linear(x(a), OPS.dequantize_per_tensor(offset, 0.004, 119, 0, 255, U8))
        ),
    }
    check_cases([Case(name, f, (x.sample(2, 4, 7, 5),), y.scale) for name, f in functions.items()])


def test_clamps_of_every_value():
    bounds = [(0, None), (None, 0), (-1, 1), (0, 6), (-99, 99), (50, 99), (0.26, 0.31), (1, -1)]
    cases = []
    for q, (low, high) in itertools.product(
        [Quant(0.05, -128), Quant(0.05, 0), Quant(0.05, 37), Quant(0.05, 37, U8)], bounds
    ):
        values = q.every_value().repeat(2)[:-5]
        function = lambda a, q=q, low=low, high=high: q(q(a).clamp(low, high))  # noqa: E731
        cases.append(Case(f"{q} to {low}, {high}", function, (values,)))
    check_cases(cases)


def test_clamps_of_every_value_under_random_scales():
    rng, cases = random.Random(6), []
    for _ in range(40):
        x = random_quant(rng, 10 ** rng.uniform(-3, 1))
        y = rng.choice([x, random_quant(rng, x.scale * rng.uniform(0.3, 3))])
        low, high = sorted(x.scale * rng.uniform(-200, 200) for _ in range(2))
        bounds = rng.choice([(low, high), (low, high), (low, None), (None, high), (0, high)])
        function = lambda a, x=x, y=y, bounds=bounds: y(x(a).clamp(*bounds))  # noqa: E731
        cases.append(Case(f"{x} to {y}, {bounds}", function, (x.every_value(),)))
    check_cases(cases)


def test_quantizing_rounds_ties_to_even_and_saturates():
    halves = torch.arange(-600, 601) / 2
    edges = torch.tensor([1e30, -1e30, float("inf"), -float("inf"), 3e9, -0.0])
    quants = [Quant(0.25, 3), Quant(0.1, -128), Quant(0.0371, 77, U8), Quant(0.1, 5, torch.int16)]
    check_cases([Case(str(q), q, (torch.cat([halves * q.scale, edges]),)) for q in quants])


def test_constant_operands():
    rng = random.Random(4)
    constants = {
        "scalar": torch.tensor(0.7),
        "negative": torch.tensor([-1.3]),
        "zero": torch.tensor(0.0),
        "per channel": torch.randn(4, 1, 1),
        "per column": torch.randn(4),
    }
    forms = {
        "c + x": lambda c, x: c + x,
        "x + c": lambda c, x: x + c,
        "c - x": lambda c, x: c - x,
        "c * x": lambda c, x: c * x,
    }

    def case(name, form, c):
        x, k, y = random_quant(rng, 0.02), random_quant(rng, 0.02), random_quant(rng, 0.04)
        values = x.every_value()[None, None, :, None].expand(1, 4, 256, 4).contiguous()
        return Case(name, lambda a: y(form(k(c), x(a))), (values,))

    pairs = itertools.product(constants.items(), forms.items())
    check_cases([case(f"{f}, {n}", form, c) for (n, c), (f, form) in pairs])


def test_arithmetic_and_tables():
    a, b, y = Quant(0.02, -3), Quant(0.03, 140, U8), Quant(0.05, 20)
    wide = Quant(0.0002, 300, torch.int16)
    exact = {
        "add": lambda p, q: y((a(p) + b(q)).relu()),
        "sub": lambda p, q: y(a(p) - b(q)),
        "mul": lambda p, q: y(a(p) * b(q)),
        "gate": lambda p, q: y(a(p) * b(q[:, :, :1, :1])),
        "gate first": lambda p, q: y(q[:, :, :1, :1] * a(p)),
        "less a row": lambda p, q: y(a(p) - b(q[0, 0, 0])),
        "outer": lambda p, q: y(a(p[0, :, :, :1]) + b(q[:, :1, :1])),
        "to float": lambda p, q: a(p) + q,
        "16 bits": lambda p, q: wide(wide(p) + b(q)),
        "requantize": lambda p, q: b(a(p)),
        "transposed": lambda p, q: y(a(p).transpose(1, 3).relu()),
        "concat": lambda p, q: a(torch.cat([a(p), a(q)], 1)),
        "concat of two scales": lambda p, q: y(torch.cat([a(p), b(q)], 2)),
        "concat of three types": lambda p, q: wide(torch.cat([a(p), q, wide(q)], 1)),
        "leaky": lambda p, q: y(F.leaky_relu(a(p), 0.25)),
        "table of 16 bits": lambda p, q: wide(a(p).abs() * 2),
        "table of bools": lambda p, q: (a(p) > 0.3).float(),
    }
    near = {
        "sigmoid": lambda p, q: y(a(p).sigmoid() * 5),
        "chain": lambda p, q: y(b(F.hardswish(a(p)) + 0.1).tanh() * 3),
        "div": lambda p, q: y(a(p) / (b(q).abs() + 1)),
    }
    inputs = a.sample(2, 19, 3, 7), b.sample(2, 19, 3, 7)
    check_cases(
        [Case(name, f, inputs) for name, f in exact.items()]
        + [Case(name, f, inputs, y.scale) for name, f in near.items()]
    )


def test_a_gate_on_the_channels_of_large_images():
    x, gate, y = Quant(0.02, -3), Quant(1 / 256, 0, U8), Quant(0.013, 20, U8)
    inputs = x.sample(3, 37, 31, 29), gate.sample(3, 37, 1, 1)
    function = lambda a, g: y(x(F.max_pool2d(x(a), 2, 1)) * gate(g))  # noqa: E731
    check_cases([Case("channels last", function, inputs)])


@pytest.mark.parametrize("x", [Quant(0.02, -3), Quant(0.0001, 30000, U16)], ids=["8", "16"])
def test_rows_and_resizing(x):
    y, small, scale = Quant(0.0171, 120, U8), Quant(0.0007, 0, U8), torch.randn(300)
    functions = {
        "softmax": (lambda a: x(a).softmax(-1), small),
        "softmax of floats, across rows": (lambda a: a.softmax(1), small),
        "log softmax": (lambda a: x(a).log_softmax(2), y),
        "layer_norm": (lambda a: F.layer_norm(x(a), (300,), scale, scale), y),
        "layer_norm of floats": (lambda a: F.layer_norm(a, (3, 300)).relu(), y),
        "sum": (lambda a: x(a).sum((0, 2), keepdim=True), y),
        "mean": (lambda a: x(a).mean(-1), small),
        "max": (lambda a: x(a).amax((1, 3)), y),
        "min": (lambda a: x(a).amin(2), y),
        "nearest": (lambda a: F.interpolate(x(a), (7, 41)), x),
        "linear": (lambda a: F.interpolate(x(a), (7, 41), mode="bilinear"), y),
        "cubic": (lambda a: F.interpolate(x(a), (2, 311), mode="bicubic"), y),
        "one axis": (lambda a: F.interpolate(x(a)[0], 17, mode="linear"), y),
    }
    inputs = (x.sample(2, 5, 3, 300),)
    check_cases(
        [
            Case(name, lambda a, f=f, q=q: q(f(a)), inputs, 0 if q is x else q.scale)
            for name, (f, q) in functions.items()
        ]
    )


@pytest.mark.parametrize(
    ("x", "u"),
    [(Quant(0.02, -3), Quant(0.02, 100, U8)), (Quant(8e-5, -3, I16), Quant(8e-5, 31000, U16))],
    ids=["8", "16"],
)
def test_pooling(x, u):
    y = Quant(0.00731, 11)
    maxima = {
        "max": lambda a: x(F.max_pool2d(x(a), 3, 2, 1)),
        "max, unsigned": lambda a: u(F.max_pool2d(u(a), (2, 3), 1, 1, 2, ceil_mode=True)),
        "max, rescaled": lambda a: y(F.max_pool2d(x(a), 2)),
    }
    averages = {
        "ceil": lambda a: y(F.avg_pool2d(x(a), 3, 3, 1, True, True)),
        "ceil, no padding": lambda a: y(F.avg_pool2d(u(a), 3, 3, 1, True, False)),
        "past the edge": lambda a: y(F.avg_pool2d(x(a), 3, 3, 0, True)),
        "divisor": lambda a: y(F.avg_pool2d(x(a), 2, divisor_override=7)),
        "global": lambda a: y(F.adaptive_avg_pool2d(u(a), 1)),
        "mean": lambda a: y(x(a).mean((2, 3)).relu()),
        "mean of channels": lambda a: y(x(a).mean(1)),
    }
    inputs = (x.sample(2, 83, 5, 5),)
    check_cases(
        [Case(name, f, inputs) for name, f in maxima.items()]
        + [Case(name, f, inputs, y.scale) for name, f in averages.items()]
    )


class Network(nn.Module):
    """A block each of ResNet and of MobileNetV2."""

    def __init__(self):
        super().__init__()

        def unit(inputs, outputs, kernel, activation, **options):
            conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
            norm = nn.BatchNorm2d(outputs)
            norm.running_var.uniform_(0.1, 0.3)
            nn.init.normal_(norm.bias, std=0.2)
            return nn.Sequential(conv, norm, activation())

        self.stem = nn.Sequential(unit(3, 24, 5, nn.ReLU, stride=2), nn.MaxPool2d(3, 2, 1))
        self.plain = nn.Sequential(unit(24, 20, 3, nn.ReLU), unit(20, 24, 1, nn.Identity))
        self.inverted = nn.Sequential(
            unit(24, 72, 1, nn.ReLU6),
            unit(72, 72, 3, nn.ReLU6, groups=72),
            unit(72, 24, 1, nn.Identity),
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10))

    def forward(self, x):
        x = self.stem(x)
        x = (self.plain(x) + x).relu()
        return self.head(self.inverted(x) + x)


def xnnpack_quantizer(**options):
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    return xnnpack.XNNPACKQuantizer().set_global(
        xnnpack.get_symmetric_quantization_config(**options)
    )


def x86_quantizer(**options):
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    return x86.X86InductorQuantizer().set_global(
        x86.get_default_x86_inductor_quantization_config(**options)
    )


@torch.no_grad()
def quantize(model, quantizer, x, **options):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    exported = torch.export.export(model, (x,), strict=True, **options)
    observed = prepare_pt2e(exported.module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def assert_products_are_quantized(program, count):
    nodes = [node for partition in explain(program)["partitions"] for node in partition["nodes"]]
    products = [node for node in nodes if node["core"] in ("conv", "matmul")]
    assert len(products) == count
    assert all(node["quantized"] for node in products)


@pytest.mark.parametrize(
    "quantizer",
    [xnnpack_quantizer, lambda: xnnpack_quantizer(is_per_channel=True), x86_quantizer],
    ids=["xnnpack per tensor", "xnnpack per channel", "x86"],
)
def test_pt2e_network(quantizer):
    model, x = Network().eval(), torch.randn(2, 3, 30, 26)
    quantized = quantize(model, quantizer(), x)
    expected = quantized(x)
    # A near-tie that falls the other way moves the result, but by far less than quantizing did.
    allowed = (model(x) - expected).norm() / 2
    for decompose in False, True:
        for program in placed_programs(export(quantized, x, decompose=decompose)):
            assert (program(x) - expected).norm() < allowed
            assert_products_are_quantized(program, 7)


def test_pt2e_network_of_16_bit_activations():
    from torchao.quantization.pt2e import MinMaxObserver
    from torchao.quantization.pt2e.quantizer import QuantizationSpec
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    wide = QuantizationSpec(torch.int32, MinMaxObserver, 0, 65535, torch.per_tensor_affine)
    config = dataclasses.replace(
        xnnpack.get_symmetric_quantization_config(is_per_channel=True),
        input_activation=wide,
        output_activation=wide,
    )
    model, x = Network().eval(), torch.randn(2, 3, 30, 26)
    quantized = quantize(model, xnnpack.XNNPACKQuantizer().set_global(config), x)
    for program in placed_programs(export(quantized, x)):
        assert_close(program(x), quantized(x), 1e-3)
        assert_products_are_quantized(program, 7)


@pytest.mark.parametrize("read", [False, True])
def test_the_counter_that_training_leaves_is_state_only_if_it_is_read(read):
    """This is what convert_pt2e makes of a batch norm after prepare_qat_pt2e."""

    class Trained(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("num_batches_tracked", torch.tensor(0))

        def forward(self, x):
            self.num_batches_tracked.add_(1)
            return x * self.num_batches_tracked if read else x + 1

    for decompose in False, True:
        program = check(Trained(), torch.ones(3), also=[(torch.ones(3),)], decompose=decompose)
        assert list(program.state) == ["num_batches_tracked"] * read


def test_pt2e_dynamic_linear_at_any_length():
    model, x = nn.Linear(40, 24).eval(), torch.randn(2, 9, 40)
    quantizer = xnnpack_quantizer(is_per_channel=True, is_dynamic=True)
    shapes = [{1: torch.export.Dim("length", max=100)}]
    quantized = quantize(model, quantizer, x, dynamic_shapes=shapes)
    archive = export(quantized, x, dynamic_shapes=shapes)
    for program in placed_programs(archive):
        assert_products_are_quantized(program, 1)
        for length in 9, 1, 100:
            other = torch.randn(2, length, 40)
            assert_close(program(other), quantized(other), 1e-5)
