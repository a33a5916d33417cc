"""The elementwise kernels: every kind, type and cast, over the whole range of its values."""

import json
import math

import pytest
import torch
import torch.nn.functional as F

from support import TARGETS, assert_close, check, cli, explain, export

F32, F64 = torch.float32, torch.float64
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
EDGES = [0, 1, 2, 3, 0.5, 1e-45, 1e-38, 2**24, 2**24 - 1, 3.4e38, math.inf, math.nan]


def on_cpu(function, *args, **options):
    """The results on each instruction set."""
    archive = export(function, *args)
    for target in (target for target in TARGETS if target.backend == "cpu"):
        print(f"on {target}")
        with target.compile(archive, no_fallback=True, **options) as program:
            yield program(*args)


def edges(dtype):
    return torch.tensor([*EDGES, *(-float(x) for x in EDGES)], dtype=dtype)


def whole_range(dtype):
    """Any bits, then what lies near 0, 1 and the multiples of pi/2, then the edges."""
    bits = torch.randint(256, (20000 * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    small = 2 ** -(torch.rand(5000, dtype=F64) * 30)
    turns = (2 ** (torch.rand(5000, dtype=F64) * 30)).round() * (math.pi / 2)
    spread = [torch.randn(5000, dtype=F64) * scale for scale in (0.5, 5, 60, 500)]
    roots = 2 + small, 2 - small, 1.4616321449683623 + small
    parts = *roots, bits, small, 1 - small, 1 + small, small - 1, turns, *spread, edges(dtype)[1:]
    return torch.cat([edges(dtype), *(part.to(dtype) for part in parts)])


def assert_within(units, got, exact, name):
    """Units in the last place. Infinities, NaNs and the signs of zeros must be right."""
    info, rounded = torch.finfo(got.dtype), exact.to(got.dtype)
    unit = 2 ** exact.abs().clamp(min=info.tiny).log2().floor() * info.eps
    same = (got == rounded) | (got.isnan() & exact.isnan())
    error = ((got.double() - exact).abs() / unit).nan_to_num(math.inf).masked_fill(same, 0)
    at = error.argmax()
    assert error[at] <= units, f"{name}[{at}] is {got[at].item()}, not {exact[at].item()}"
    assert torch.equal(got[exact == 0].signbit(), exact[exact == 0].signbit()), name


ROUNDED_ONCE = "expm1 log log2 log10 sinh cosh asinh acosh"
UNITS = {
    F32: dict.fromkeys(ROUNDED_ONCE.split(), 0.52)
    | dict.fromkeys(["log1p", "atanh", "erfc", "erfinv", "ndtri"], 1)
    | dict.fromkeys(["sin", "cos", "asin", "acos", "atan", "softplus", "lgamma", "digamma"], 3)
    | dict.fromkeys(["exp2", "tan"], 4),
    F64: dict.fromkeys(["exp", "log", "sin", "cos", "tanh", "sigmoid", "silu", "rsqrt", "atan"], 4),
}


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_functions_over_the_whole_range(dtype):
    def functions(x):
        spaces = torch, torch.special, F
        return {
            name: next(getattr(space, name) for space in spaces if hasattr(space, name))(x)
            for name in UNITS[dtype]
        }

    x = whole_range(dtype)
    exact = functions(x.double())
    for results in on_cpu(functions, x, threads=2):
        for name, units in UNITS[dtype].items():
            assert_within(units, results[name], exact[name], name)


CURVES = """bessel_j0 bessel_j1 bessel_y0 bessel_y1 i0e i1e erfcx scaled_modified_bessel_k0
    scaled_modified_bessel_k1"""


def test_slow_functions_of_many_elements_agree_with_their_definitions():
    """So many elements take a fitted curve, and a few take the function itself."""

    def functions(x):
        special = [getattr(torch.special, name)(x) for name in CURVES.split()]
        return torch.stack([*special, torch.special.zeta(3, x)])

    x = torch.cat([edges(F32), torch.randn(150_000) * torch.randn(150_000).mul(2).exp()])
    x = x[x.abs() < 1e3]  # zeta adds a term for each integer up to 0
    for many in on_cpu(functions, x):
        assert_close(many[:, :3000], functions(x[:3000].double()).float(), 2e-6)


@pytest.mark.parametrize("count", [1, 50_000])
def test_bessel_functions_at_their_poles_and_at_infinity(count):
    def functions(x):
        return [getattr(torch.special, name)(x) for name in CURVES.split()[:4]]

    check(functions, torch.tensor([0, torch.inf, -torch.inf]).repeat(count))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_arithmetic_is_pytorchs(dtype):
    def functions(x, y):
        return x + y, x - y, x * y, x / y, -x, x.abs(), x.relu(), x.maximum(y), x.minimum(y)

    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[3:]
    y = x[torch.randperm(len(x))]
    for results in on_cpu(functions, x, y):
        assert_close(results, functions(x, y), 0)


def test_functions_of_two_floats():
    def functions(a, b):
        return a**b, torch.atan2(a, b), torch.fmod(a, b), a % b, a // b

    x = whole_range(F32)
    pairs = torch.cartesian_prod(edges(F32), edges(F32))
    a = torch.cat([x, x, x, pairs[:, 0]])
    b = torch.cat([x[torch.randperm(len(x))], x.roll(1), (torch.randn_like(x) * 4).round()])
    b = torch.cat([b, pairs[:, 1]])
    power, angle, *_ = functions(a.double(), b.double())
    # PyTorch's own vectors give NaN where the quotient overflows, and its scalars do not.
    spaced = (torch.stack([x, x], 1)[:, 0] for x in (a, b))
    _, _, rest, modulo, quotient = functions(*spaced)
    for results in on_cpu(functions, a, b):
        assert_within(0.52, results[0], power, "pow")
        assert_within(3, results[1], angle, "atan2")
        assert_within(0, results[2], rest.double(), "fmod")
        assert_within(0, results[3], modulo.double(), "remainder")
        assert_within(0, results[4], quotient.double(), "floor_divide")


def test_whole_results_are_exact():
    """Code that truncates them would otherwise be off by one."""
    n = torch.arange(11.0)
    inputs = n, (10 ** n.double()).float(), (2 ** n.double()).float()
    expected = n, n, inputs[1], inputs[2], torch.tensor([3.0**i for i in range(11)])
    for results in on_cpu(
        lambda n, tens, twos: (tens.log10(), twos.log2(), 10**n, n.exp2(), 3**n), *inputs
    ):
        assert_close(results, expected, 0)


def integers(dtype, count):
    info = torch.iinfo(dtype)
    ends = torch.tensor([info.min, info.min + 1, -1, 0, 1, 7, 8, 31, 32, 63, 64, info.max])
    bits = torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    near = torch.randint(-70, 70, (count,)).to(dtype)
    pool = torch.cat([ends.to(dtype).repeat(count // len(ends)), bits, near])
    return pool[torch.randperm(len(pool))[:count]]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic(dtype):
    def functions(a, b, n, d):
        wrapping = a + b, a - b, a * b, -a, ~a, a & b, a | b, a ^ b, a.abs(), a.sign(), a.floor()
        ordered = a == b, a != b, a < b, a <= b, a > b, a >= b, a.maximum(b), a.clamp(3, 90)
        divided = n // d, n % d, n.fmod(d), n.div(d, rounding_mode="trunc"), a // 7, a % 7
        others = a << b, a >> b, a ** (b & 7), (a & 63).gcd(b & 63), torch.where(a < b, a, 5)
        return *wrapping, *ordered, *divided, *others, (a + b) // (b & 15 | 1) > a

    a, b = integers(dtype, 3001), integers(dtype, 3001)
    least = torch.iinfo(dtype).min  # whose quotient by -1 stops PyTorch's process
    inputs = a, b, a.masked_fill((a == least) & (b == -1), 5), b.masked_fill(b == 0, 3)
    for results in on_cpu(functions, *inputs):
        assert_close(results, functions(*inputs))


@pytest.mark.parametrize("dtype", INTEGERS[1:], ids=str)
def test_divisors(dtype):
    least = torch.full((70,), torch.iinfo(dtype).min, dtype=dtype)
    for results in on_cpu(lambda a, b: (a // b, a % b), least, torch.full_like(least, -1)):
        assert_close(results, (least, torch.zeros_like(least)))
    with pytest.raises(Exception, match="integer division by zero"):
        next(on_cpu(lambda a, b: (a + 1) // (b - 69), least, torch.arange(70).to(dtype)))


def test_bools():
    def functions(a, b, x):
        logic = a & b, a | b, a ^ b, ~a, a + b, a * b, a == b, a < b, a.maximum(b)
        return *logic, torch.where(a, b, ~b), torch.where(a & (x > 0), x, -x), x.isnan() | x.isinf()

    inputs = torch.rand(2, 67, 3) > 0.5, torch.rand(67, 1) > 0.5, edges(F32)[9:12]
    for results in on_cpu(functions, *inputs):
        assert_close(results, functions(*inputs), 0)


def test_every_cast():
    dtypes = [torch.bool, *INTEGERS, torch.uint16, torch.float16, torch.bfloat16, F32, F64]

    def casts(inputs):
        return [x.to(dtype) for x in inputs for dtype in dtypes if dtype != x.dtype]

    reals = torch.rand(131, dtype=F64) * 127 * (torch.rand(131) > 0.2)
    inputs = [integers(t, 131) if t in INTEGERS else reals.to(t) for t in dtypes]
    for results in on_cpu(casts, inputs):
        assert_close(results, casts(inputs), 0)


@pytest.mark.parametrize("dtype", [F64, torch.float16, torch.int64, torch.uint8], ids=str)
def test_chains_of_any_size_and_strides(dtype):
    def chain(x, column, row):
        y = torch.where(column < x.T, x.T * row, column - x.T).clamp(min=2)
        return y, y.double().sqrt().lgamma().exp() + column.double()

    def inputs(rows, columns):
        shapes = (columns, rows), (rows, 1), (columns,)
        return tuple(torch.randint(0, 6, shape).to(dtype) for shape in shapes)

    auto = torch.export.Dim.AUTO
    program = check(
        chain,
        *inputs(5, 37),
        also=[inputs(3, 4100), inputs(700, 3), inputs(1, 3), inputs(0, 5)],
        dynamic_shapes=[{0: auto, 1: auto}, {0: auto}, {0: auto}],
        threads=2,
    )
    assert [partition["backend"] for partition in explain(program)["partitions"]] == ["cpu"]


def test_a_chain_takes_in_the_other_operands_of_its_nodes():
    """Some of these have more operands or nodes than one chain holds."""

    def chains(x, others):
        nested = x
        for other in others:
            nested = other.sin() * other.cos() + nested
        folded = x.neg()
        for other in reversed(others):
            folded = other.abs() - folded
        shared = x.exp()
        return (
            F.leaky_relu(x),
            x.lerp(*others[:2]),
            (x + 1) * folded,
            nested,
            x.tanh() + shared,
            shared,
        )

    inputs = torch.randn(3, 700), list(torch.randn(20, 3, 700).clone().unbind())
    for results in on_cpu(chains, *inputs):
        assert_close(results, chains(*inputs))


def test_both_sides_of_a_select_are_one_step(tmp_path):
    (tmp_path / "model.pt2").write_bytes(export(F.leaky_relu, torch.randn(3, 700)))
    profile = cli("bench", tmp_path / "model.pt2", "--profile", "--json")
    assert [step["kernel"] for step in json.loads(profile.stdout)["layers"]] == ["elementwise"]


def test_rows_that_stand_for_several_nodes():
    """A comparison with its select, a leak and a clamp. Their parts may have other readers."""

    def model(x, y):
        tests = torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge
        larger, scaled = x > y, x * y
        return [
            *(torch.where(test(x, y), y, -x) for test in tests),
            *(F.leaky_relu(x, -2), F.prelu(x, torch.linspace(-1, 1, len(x))), x.clamp(-1, 0.5)),
            *(torch.where(larger, x, scaled), larger, scaled, y.clamp(3, 1)),
        ]

    check(
        model,
        *(grid.clone() for grid in torch.meshgrid(edges(F32), edges(F32), indexing="ij")),
        tolerance=0,
    )
