"""Elementwise operators that lack PyTorch's tag, or need more than normal floats."""

from collections.abc import Iterator

import torch

from ..data import complexes, flags, integers, normal, uniform, weight
from ..row import Row


def pointwise(n: int) -> Row:
    return Row("", normal(256 * n, 768))


def rows(n: int) -> Iterator[Row]:
    yield from domains(n)
    yield from variants(n)


def domains(n: int) -> Iterator[Row]:
    shape = 256 * n, 768
    x, mask, z = normal(*shape), flags(*shape), complexes(*shape)
    positive, unit = uniform(0.1, 8, *shape), uniform(-0.99, 0.99, *shape)
    whole = integers(1, 1000, *shape)
    yield Row(
        """absolute arctan arctan2 fix negative multiply subtract rsub true_divide greater
        greater_equal less less_equal not_equal isclose isreal hardswish log_sigmoid complex polar
        special_erf special_erfc special_exp2 special_expit special_expm1 special_i0 special_ndtr
        special_round special_sinc floor_divide glu""",
        x,
    )
    yield Row("log_sigmoid_forward", x, keep=1)
    yield Row("div divide", x, rounding_mode="floor")
    yield Row(
        """log log2 log10 log1p sqrt rsqrt lgamma digamma igamma igammac xlogy pow.Tensor_Tensor
        float_power special_log1p special_digamma special_psi special_gamma* special_xlog*
        special_entr special_bessel_y* special_*modified_bessel_k*""",
        positive,
        scalar=1.7,
    )
    yield Row("pow.Tensor_Scalar", x, exponent=3)
    yield Row("pow.Tensor_Scalar /fraction", positive, exponent=1.7)
    yield Row("polygamma special_polygamma", positive, n=1)
    yield Row("acos asin atanh arccos arcsin arctanh arcsinh erfinv special_erfinv", unit)
    yield Row("logit special_logit special_ndtri", uniform(0.01, 0.99, *shape))
    above_one = uniform(1.1, 8, *shape)
    yield Row("acosh arccosh special_zeta mvlgamma special_multigammaln", above_one, scalar=2, p=2)
    yield Row("special_*_polynomial_*.n_scalar", uniform(0.01, 0.99, *shape), n=5)
    yield Row(
        "special_*_polynomial_*",
        uniform(0.01, 0.99, *shape),
        n=integers(0, 8, *shape).to(torch.float32),
        scalar=0.3,
    )
    yield Row("bitwise_*_shift __lshift__ __rshift__", integers(0, 16, *shape), scalar=3)
    yield Row("bitwise_* __and__ __or__ __xor__ gcd lcm", whole, scalar=85)
    yield Row("logical_*", mask)
    yield Row("ldexp", x, other=integers(-8, 8, *shape).to(torch.int32))
    yield Row("clamp.Tensor clip.Tensor", x, min=uniform(-1, 0, *shape), max=positive)
    yield Row("clamp clip", x, min=-0.5, max=0.5)
    yield Row("round.decimals", x, decimals=2)
    yield Row("where.self where.Scalar*", x, condition=mask)
    yield Row("masked_fill native_dropout_backward", x, mask=mask, value=-1.0)
    yield Row("prelu", normal(n, 64, 56, 56), weight=weight(64))
    yield Row("_prelu_kernel", normal(n, 64, 56, 56), weight=weight(1, 64, 1, 1))
    yield Row("dropout alpha_dropout feature_dropout feature_alpha_dropout", x)
    yield Row("native_dropout", x, train=False, keep=1)
    yield Row("real imag conj _conj conj_physical _conj_physical resolve_conj view_as_real", z)
    yield Row("view_as_complex", normal(*shape, 2))
    yield Row("abs angle mul.Tensor div.Tensor add.Tensor exp log sqrt /complex", z)
    yield Row("to.other type_as", x, other=normal(1).to(torch.float16))
    yield Row(
        "to _to_copy prims::convert_element_type quantized_decomposed::convert_element_type",
        x,
        dtype=torch.float16,
        device=torch.device("cpu"),
    )


def variants(n: int) -> Iterator[Row]:
    shape = 256 * n, 768
    x, positive = normal(*shape), uniform(0.1, 8, *shape)
    for name in "float64", "float16", "bfloat16":
        dtype = getattr(torch, name)
        yield Row(f"add.Tensor mul.Tensor relu exp tanh sigmoid gelu silu sin /{name}", x.to(dtype))
        yield Row(f"log sqrt div.Tensor pow.Tensor_Tensor /{name}", positive.to(dtype))
    for name in "int64", "int32", "uint8":
        yield Row(
            f"add.Tensor mul.Tensor eq.Tensor maximum floor_divide.* remainder.Scalar /{name}",
            integers(1, 100, *shape).to(getattr(torch, name)),
            scalar=7,
        )
    for name in "float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool":
        dtype, small = getattr(torch, name), uniform(0, 100, *shape)
        yield Row(f"to.dtype /from-{name}", small.to(dtype), dtype=torch.float32)
        yield Row(f"to.dtype /to-{name}", small, dtype=dtype)
    yield Row("gelu /tanh", x, approximate="tanh")
    yield Row("sin cos /large-angles", uniform(0, 30000, *shape))
    yield Row("add.Tensor /row", x, other=normal(768))
    yield Row("mul.Tensor /column", x, other=normal(256 * n, 1))
    yield Row("mul.Tensor /channels", normal(n, 64, 56, 56), other=normal(64, 1, 1))
    yield Row("mul.Tensor /3d-channels", normal(n, 16, 16, 32, 32), other=normal(16, 1, 1, 1))
    yield Row("sub.Tensor /points", normal(256 * n, 1, 3), other=normal(256, 3))
    yield Row("sub.Tensor /rgb", normal(224 * n, 224, 3), other=normal(3))
    yield Row("add.Tensor /transposed", x, other=normal(768, 256 * n).then("t"))
