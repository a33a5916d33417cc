"""The CPU backend's factorizations of real matrices."""

import pytest
import torch
from torch import linalg

import rushlight
from support import check, explain, export, programs


def randn(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, dtype=torch.float64, generator=generator)


@pytest.mark.parametrize(("batch", "n"), [(2, 1), (300, 3), (2, 9), (2, 43)])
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
