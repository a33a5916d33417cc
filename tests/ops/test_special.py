"""Special functions far from where OpInfo samples them, against SciPy and PyTorch."""

import math

import pytest
import scipy.special
import torch

from support import check, export, programs

SIZES = torch.logspace(-30, 2.8, 200, dtype=torch.float64)
LINE = torch.cat([SIZES, -SIZES, torch.linspace(-25.03, 25.03, 400, dtype=torch.float64)])
SHARES = torch.cat([SIZES[SIZES < 1], 1 - SIZES[SIZES < 1], SIZES[:1] ** 10]).clamp(max=1 - 2**-53)
POSITIVE = LINE[LINE > 0]
ORDERS = torch.tensor([1e-12, 1e-4, 0.3, 1, 7.5, 30, 900, 9e4, 2e5], dtype=torch.float64)[:, None]
SPREAD = ORDERS + ORDERS.sqrt() * torch.linspace(-4, 8, 25).double()
DEGREES = torch.tensor([0, 1, 2, 9, 64, 65, 100])[:, None]
NEAR_ONE = torch.linspace(-1.25, 1.25, 41, dtype=torch.float64)

# Each with its twin in SciPy, its arguments, and the error allowed where it crosses zero.
CASES = {
    "digamma": (scipy.special.digamma, [LINE], 1e-13),
    "erfcx": (scipy.special.erfcx, [LINE], 0),
    "erfinv": (scipy.special.erfinv, [torch.cat([SHARES, -SHARES])], 0),
    "ndtri": (scipy.special.ndtri, [SHARES], 0),
    "log_ndtr": (scipy.special.log_ndtr, [LINE], 1e-300),
    "i0": (scipy.special.i0, [LINE], 0),
    "i1e": (scipy.special.i1e, [LINE * 3], 0),
    "modified_bessel_k0": (scipy.special.k0, [POSITIVE], 0),
    "scaled_modified_bessel_k1": (scipy.special.k1e, [POSITIVE * 1e3], 0),
    "bessel_j0": (scipy.special.j0, [LINE], 1e-13),
    "bessel_y1": (scipy.special.y1, [POSITIVE], 1e-13),
    "airy_ai": (lambda x: scipy.special.airy(x)[0], [LINE[LINE < 100]], 1e-11),
    "zeta": (scipy.special.zeta, [DEGREES[2:4].double(), LINE[LINE.abs() > 1e-9]], 1e-9),
    "gammainc": (scipy.special.gammainc, [ORDERS, SPREAD.abs()], 1e-300),
    "gammaincc": (scipy.special.gammaincc, [ORDERS, SPREAD.abs()], 1e-300),
    "chebyshev_polynomial_t": (
        lambda x, n: scipy.special.eval_chebyt(n, x),
        [NEAR_ONE, DEGREES],
        1e-12,
    ),
    "hermite_polynomial_he": (
        lambda x, n: scipy.special.eval_hermitenorm(n, x),
        [NEAR_ONE * 3.1, DEGREES],
        1e-12,
    ),
}


@pytest.fixture(scope="module")
def results():
    def model(inputs):
        return {name: getattr(torch.special, name)(*inputs[name]) for name in CASES}

    inputs = {name: [x.clone() for x in case[1]] for name, case in CASES.items()}
    return [program(inputs) for program in programs(export(model, inputs))]


@pytest.mark.parametrize("name", CASES)
def test_each_element_has_nine_digits(results, name):
    twin, arguments, slack = CASES[name]
    expected = torch.from_numpy(twin(*(x.numpy() for x in arguments)))
    for result in results:
        torch.testing.assert_close(result[name], expected, rtol=1e-9, atol=slack)


def test_poles_and_the_ends_of_domains():
    functions = "digamma erfcx erfinv ndtri log_ndtr entr i0e i1e airy_ai spherical_bessel_j0"
    functions += " modified_bessel_k0 scaled_modified_bessel_k1"

    def model(x):
        singles = [getattr(torch.special, name)(x) for name in functions.split()]
        finite = x[:-1]
        pairs = [f(finite, finite[:, None]) for f in (torch.igamma, torch.igammac)]
        return singles, pairs, torch.special.zeta(x[:5], x[:5, None])

    check(model, torch.tensor([0.0, -0.0, 1, -1, 2, -math.inf, math.inf, math.nan]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_functions_of_bits_are_exact(dtype):
    limits = torch.finfo(dtype)
    sizes = [0, limits.tiny * limits.eps, limits.tiny, 0.75, 1, limits.max, math.inf, math.nan]
    x = torch.tensor(sizes, dtype=dtype)
    check(
        lambda x: (torch.nextafter(x, x[:, None]), *torch.frexp(x)), torch.cat([x, -x]), tolerance=0
    )
