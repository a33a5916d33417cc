"""Quantized convolutions and matmuls: exact sums, and what is fused after them."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

import rushlight
from quantized_cases import (
    I8,
    I16,
    OPS,
    U8,
    U16,
    Case,
    Quant,
    check_cases,
    conv_case,
    placed_programs,
    random_quant,
    random_weights,
    weights,
)
from support import export, programs

pytestmark = pytest.mark.filterwarnings("ignore:nothing reads input")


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


def test_a_sum_may_replace_its_residual():
    """In whole groups of columns, and where the last group overlaps the one before it."""
    torch.manual_seed(3)
    x, inner, outer = Quant(0.05, 3), Quant(0.11, -5), Quant(0.2, 7)

    def case(columns):
        first, second = (weights(torch.randint(-20, 20, (columns, 8)), 0.01) for _ in range(2))

        def forward(a):
            residual = inner(F.linear(x(a), first()))
            return outer(F.linear(x(a), second()) + residual).flip(0)

        return Case(f"{columns} columns", forward, (x.sample(13, 8),), outer.scale)

    check_cases([case(16), case(24), case(300), case(320)])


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
    n = 85  # a row of four groups of 16, a lone group, and a part of one
    shape = (2, 5, n) if kind == "linear" else (2, n, 3, 7)
    w = random_weights({"conv": (n, n, 3, 3), "depthwise": (n, 1, 3, 3)}.get(kind, (n, n)))
    bias = torch.randn(n)
    more = torch.randn(n if kind == "linear" else (n, 1, 1))
    gains = torch.randn_like(more)

    def product(a):
        if kind == "linear":
            return F.linear(x(a), w(), bias)
        return F.conv2d(x(a), w(), bias, padding=1, groups=n if kind == "depthwise" else 1)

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
        "activation and gains": (lambda p, r: y(F.gelu(p) * gains), y.scale),
        "gains and another activation": (lambda p, r: y((gains * p.tanh()).relu()), y.scale),
        "gains, to 16 bits": (lambda p, r: wide(F.silu(p) * gains), wide.scale),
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
