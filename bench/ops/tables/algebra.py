"""Products and linear algebra."""

from collections.abc import Iterator

import torch

from ..checks import MAGNITUDES, SORTED_MAGNITUDES
from ..data import (
    complexes,
    conditioned,
    grown,
    integers,
    near_identity,
    normal,
    result_of,
    steps,
    uniform,
    weight,
)
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    yield from products(n)
    yield from factorizations(n)


def products(n: int) -> Iterator[Row]:
    tokens = 128 * n
    x, matrix = normal(tokens, 768), normal(768, 384)
    yield Row("linear", x, weight=weight(768, 768), bias=weight(768))
    yield Row("linear /one-row", normal(n, 768), weight=weight(3072, 768))
    yield Row("linear /narrow", normal(20_000 * n, 3), weight=weight(32, 3), bias=weight(32))
    yield Row("linear /to-one", normal(4096 * n, 128), weight=weight(1, 128), bias=weight(1))
    for name in "float64", "float16", "bfloat16":
        dtype = getattr(torch, name)
        yield Row(
            f"linear /{name}", normal(tokens, 256).to(dtype), weight=weight(256, 256).to(dtype)
        )
    yield Row(
        "mm matmul linalg_matmul tensordot", x, mat2=matrix, other=matrix, dims_self=1, dims_other=0
    )
    yield Row("mm /float64", x.to(torch.float64), mat2=matrix.to(torch.float64))
    yield Row("mm /complex", complexes(tokens, 256), mat2=complexes(256, 256))
    yield Row("mm /int64", integers(0, 9, tokens, 128), mat2=integers(0, 9, 128, 128))
    yield Row("mm /long-sum", normal(16, 20_000 * n), mat2=normal(20_000 * n, 16))
    yield Row("addmm", normal(384), mat1=x, mat2=matrix)
    yield Row("inner", x, other=normal(384, 768))
    queries, keys = normal(12 * n, 128, 64), normal(12 * n, 64, 128)
    yield Row("bmm", queries, mat2=keys)
    yield Row("baddbmm addbmm", normal(128, 128), batch1=queries, batch2=keys)
    yield Row("bmm /tiny", normal(10_000 * n, 4, 4))
    yield Row("bmm /vectors", normal(512 * n, 1, 64), mat2=normal(512 * n, 64, 16))
    yield Row("einsum", equation="bid,bdj->bij", tensors=[queries, keys])
    yield Row(
        "einsum /relative",
        equation="bhwc,hkc->bhwk",
        tensors=[normal(12 * n, 14, 14, 64), normal(14, 14, 64)],
    )
    yield Row(
        "einsum /spectral",
        equation="bixy,ioxy->boxy",
        tensors=[complexes(n, 32, 12, 12), complexes(32, 32, 12, 12)],
    )
    yield Row("mv", normal(1024 * n, 768), vec=normal(768))
    yield Row("addmv", normal(1024 * n), mat=normal(1024 * n, 768), vec=normal(768))
    yield Row("dot vdot", normal(200_000 * n))
    yield Row("outer ger", normal(256 * n), vec2=normal(768))
    yield Row("addr", normal(256 * n, 768), vec1=normal(256 * n), vec2=normal(768))
    yield Row("kron", normal(32 * n, 32), other=normal(16, 16))
    yield Row("cross linalg_cross", normal(50_000 * n, 3), dim=1)
    chain = [x, normal(768, 16), normal(16, 768)]
    yield Row("chain_matmul linalg_multi_dot", matrices=chain, tensors=chain)
    yield Row("bilinear", normal(tokens, 64), weight=weight(32, 64, 64))
    yield Row(
        "_trilinear",
        normal(tokens, 64),
        i2=weight(32, 64, 64),
        expand1=[1, 3],
        expand2=[0],
        expand3=[1, 2],
        sumdim=[2, 3],
    )
    yield Row("vander linalg_vander", uniform(-1, 1, 20_000 * n), N=8)
    ends = steps(8, tokens // 8, start=1)
    yield Row(
        "_grouped_mm transformers::grouped_mm_fallback",
        normal(tokens, 256).to(torch.bfloat16),
        mat2=weight(8, 256, 256).to(torch.bfloat16),
        weight=weight(8, 256, 256).to(torch.bfloat16),
        offs=ends.to(torch.int32),
    )


def factorizations(n: int) -> Iterator[Row]:
    side = grown(128, n)
    a, b, definite = conditioned(side), normal(side, side), conditioned(side, symmetric=True)
    yield Row(
        """slogdet linalg_slogdet inverse linalg_inv linalg_inv_ex linalg_lu
        linalg_lu_factor linalg_lu_factor_ex _lu_with_info linalg_qr geqrf linalg_svdvals pinverse
        linalg_polar matrix_exp linalg_matrix_exp matrix_power linalg_matrix_power linalg_solve
        linalg_solve_ex linalg_cond.default nuclear_norm.default""",
        a,
        n=4,
    )
    yield Row("linalg_tensorsolve", a, other=normal(side))
    # The product of another large matrix's pivots underflows on its way, in eager's float32.
    yield Row("det linalg_det", near_identity(side))
    yield Row("_linalg_det", near_identity(side), keep=1)
    yield Row("_linalg_slogdet _linalg_solve_ex", a, keep=1)
    yield Row("linalg_pinv linalg_matrix_rank", a, rcond=1e-4, tol=1e-4, rtol=1e-4)
    yield Row("linalg_cond nuclear_norm linalg_tensorinv", a, p="fro", dim=[0, 1], ind=1)
    yield Row("svd linalg_svd _linalg_svd", a, check=MAGNITUDES)
    yield Row("linalg_eigh _linalg_eigh", definite, check=MAGNITUDES)
    yield Row("linalg_eig linalg_eigvals _linalg_eigvals", a, check=SORTED_MAGNITUDES)
    yield Row(
        "logdet linalg_cholesky* linalg_eigvalsh linalg_ldl_factor* linalg_matrix_sqrth", definite
    )
    lower = result_of("linalg_cholesky_ex", 0, definite)
    yield Row("cholesky_inverse linalg_solve_triangular", lower, B=b)
    yield Row(
        "cholesky_solve _cholesky_solve_helper triangular_solve",
        b,
        input2=lower,
        A=lower,
        upper=False,
        keep=1,
    )
    factors, pivots = (result_of("linalg_lu_factor", i, a) for i in (0, 1))
    yield Row(
        "lu_solve lu_unpack linalg_lu_solve",
        b,
        LU=factors,
        LU_data=factors,
        pivots=pivots,
        LU_pivots=pivots,
    )
    factors, pivots = (result_of("linalg_ldl_factor", i, definite) for i in (0, 1))
    yield Row("linalg_ldl_solve", b, LD=factors, pivots=pivots)
    factors, scales = (result_of("geqrf", i, a) for i in (0, 1))
    yield Row(
        "orgqr ormqr linalg_householder_product", factors, tau=scales, input2=scales, input3=b
    )
    # Geometry solves many small problems.
    poses = conditioned(2000 * n, 3)
    yield Row("linalg_inv linalg_det linalg_solve linalg_qr /3x3", poses)
    yield Row("linalg_svd /3x3", poses, check=MAGNITUDES)
    covariances = conditioned(2000 * n, 3, symmetric=True)
    yield Row("linalg_cholesky linalg_eigh /3x3", covariances, check=MAGNITUDES)
    yield Row("linalg_inv linalg_solve /float64", a.to(torch.float64))
