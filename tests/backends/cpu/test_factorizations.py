"""The CPU backend's factorizations of real matrices."""

import numpy as np
import pytest
import torch
from torch import linalg

import rushlight
from support import check, cli, explain, export, programs


def randn(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, dtype=torch.float64, generator=generator)


@pytest.mark.parametrize(("batch", "n"), [(2, 1), (300, 3), (2, 9), (2, 43), (1, 131)])
def test_factors_over_remainders_and_batches(batch, n):
    def model(a, x):
        square = a @ a.mT + torch.eye(n)
        return [
            *(*linalg.lu_factor(a), *linalg.lu_factor(x), *linalg.lu(x.mT), linalg.det(a)),
            *(linalg.solve(square, x[:1]), linalg.inv(square), linalg.cholesky(square)),
            *(*linalg.qr(x), *linalg.qr(x.mT), linalg.matrix_exp(a)),
            torch.ormqr(*torch.geqrf(a), x, transpose=True),
        ]

    program = check(model, randn(batch, n, n), randn(batch, n, n + 2), threads=2)
    assert explain(program)["refusals"] == []


@pytest.mark.parametrize(("batch", "n"), [(2, 1), (300, 3), (2, 9), (2, 43)])
def test_spectra_give_back_their_matrices(batch, n):
    """Signs are not promised, so the vectors are judged by what they make."""

    def singular(x):
        u, s, vh = linalg.svd(x, full_matrices=False)
        return s, linalg.svdvals(x), u * s[:, None] @ vh, u.mT @ u, vh @ vh.mT

    def model(a, x):
        values, vectors = linalg.eigh(a)
        symmetric = values, linalg.eigvalsh(a, "U"), vectors * values[:, None] @ vectors.mT
        return symmetric, singular(x), singular(x.mT * 1e200), singular(x[:, :, :1] @ x[:, :1])

    program = check(model, randn(batch, n, n), randn(batch, n, n + 2), threads=2)
    assert explain(program)["refusals"] == []


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_the_vectors_of_repeated_rows_are_orthonormal(dtype):
    """What each step leaves of such a matrix is 1e-16 of the last, and so becomes subnormal."""

    def model(matrices):
        factors = []
        for a in matrices:
            u, _, vh = linalg.svd(a, full_matrices=False)
            factors += [u, vh.mH, linalg.qr(a).Q, linalg.eigh(a[: a.shape[1]]).eigenvectors]
        return [q.mH @ q for q in factors]

    ones = [torch.ones(shape, dtype=dtype) for shape in [(70, 70), (150, 150), (200, 12)]]
    check(model, [*ones, randn(1, 25).repeat(25, 1).to(dtype)])


@pytest.mark.parametrize(("batch", "n"), [(2, 1), (50, 3), (2, 13), (2, 70)])
def test_indefinite_matrices_are_factored_as_lapack_does(batch, n):
    def model(a, x):
        results = []
        for symmetric in (a + a.mT, a @ a.mT + torch.eye(n), a + a.mT + 3 * torch.eye(n)):
            factors, pivots, info = linalg.ldl_factor_ex(symmetric)
            results += [factors, pivots, info, linalg.ldl_solve(factors, pivots, x)]
        return results

    program = check(model, randn(batch, n, n), randn(batch, n, n + 2), threads=2)
    assert explain(program)["refusals"] == []


@pytest.mark.parametrize("n", [3, 12, 45])
def test_eigenvectors_of_any_matrix_satisfy_their_equation(n):
    def model(matrices):
        results = []
        for a in matrices:
            values, vectors = linalg.eig(a)
            lengths = linalg.vector_norm(vectors, dim=-2)
            results += [1 + a.to(vectors.dtype) @ vectors - vectors * values, lengths]
            results += [v.abs().sort().values for v in (values, linalg.eigvals(a))]
        return results

    a = randn(n, n)
    cycle = torch.eye(n, dtype=torch.float64).roll(1, 0)
    program = check(model, [a, a + a.T, a.triu(), cycle, torch.complex(a, a.T @ a)])
    assert "linalg" not in str(explain(program)["refusals"])


def test_compare_leaves_the_choice_of_vectors_alone(tmp_path):
    a = torch.eye(20) - 0.05
    (tmp_path / "model.pt2").write_bytes(export(lambda a: tuple(linalg.eigh(a)), a))
    np.save(tmp_path / "a.npy", a)
    assert "steps that differ: 0" in cli("compare", "model.pt2", "a.npy", cwd=tmp_path).stdout


def test_only_the_triangle_that_is_read_must_be_finite():
    a = randn(3, 3)
    a[0, 2] = torch.nan
    check(lambda a: linalg.eigvalsh(a), a)
    for program in programs(export(lambda a: linalg.eigvalsh(a), a)):
        with pytest.raises(rushlight.Error, match="holds a NaN or an infinity"):
            program(a.T)


def test_failures_are_found_where_lapack_finds_them():
    a = randn(12, 12)
    a[:, 10] = 0
    indefinite = torch.eye(12, dtype=torch.float64)
    indefinite[9, 9] = -1
    check(lambda a, b: (linalg.lu_factor_ex(a).info, linalg.cholesky_ex(b).info), a, indefinite)


def test_a_pivot_out_of_range_is_an_error():
    factors, pivots = linalg.lu_factor(randn(3, 3))
    x = randn(3, 2)
    for program in programs(export(lambda *a: linalg.lu_solve(*a), factors, pivots, x)):
        with pytest.raises(rushlight.Error, match="the pivot 4 is not from 1 to 3"):
            program(factors, torch.tensor([1, 4, 3], dtype=torch.int32), x)
