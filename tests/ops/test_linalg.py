"""torch.linalg on the matrices that OpInfo's samples leave out."""

import pytest
import torch
from torch import linalg

import determined
import rushlight
from support import assert_close, both_forms, check, export, programs

ANY = torch.export.Dim.DYNAMIC
both_fields = pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)


def compiled(model, a):
    """For one matrix of any size."""
    archive = export(model, a, dynamic_shapes=[{0: ANY, 1: ANY}])
    return rushlight.compile(archive, backend="reference")


def with_singular_values(values, rows, columns, dtype):
    u, v = (linalg.qr(torch.randn(n, len(values), dtype=dtype)).Q for n in (rows, columns))
    return (u * torch.as_tensor(values, dtype=torch.float64)) @ v.mH


def hard_squares(dtype):
    n = 7
    steps = torch.arange(n, dtype=torch.float64)
    eye, noise = torch.eye(n, dtype=dtype), torch.randn(n, n, dtype=dtype)
    return {
        "zeros": eye * 0,
        "identity": eye,
        "ones": torch.ones_like(eye),
        "cycle": eye.roll(1, 0),
        "path": eye[:, steps.long() - 1].triu() + eye[steps.long() - 1].tril(),
        "hilbert": (1 / (steps + steps[:, None] + 1)).to(dtype),
        "graded": noise * 1e-9**steps,
        "graded upward": noise * 1e-9 ** (steps + steps[:, None]).flip(0, 1),
        "rank 2": with_singular_values([3, 1], n, n, dtype),
        "repeated": with_singular_values([2, 2, 2, 1, 1, 0, 0], n, n, dtype),
        "triangle": noise.tril(-1) + eye,
        "huge": noise * 1e200,
        "tiny": noise * 1e-200,
        "one element": noise[:1, :1].clone(),
        "large": torch.randn(40, 40, dtype=dtype),
    }


def assert_near(actual, expected, a, where):
    """Within the rounding of the whole matrix, which is all that a factorization promises."""
    limit = 1e-12 * a.abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=limit, msg=lambda m: f"{where}: {m}")


def assert_orthonormal(q, where):
    eye = torch.eye(q.shape[1], dtype=q.dtype)
    assert_near(q.mH @ q, eye, eye, where)


@both_fields
def test_singular_values_of_hard_matrices(dtype):
    program = compiled(lambda a: tuple(linalg.svd(a)), torch.randn(4, 3, dtype=dtype))
    for name, square in hard_squares(dtype).items():
        for a in square, square[:, :4], square[:3]:
            u, s, vh = program(a)
            assert_near(s, linalg.svdvals(a), a, name)
            assert_near((u[:, : len(s)] * s) @ vh[: len(s)], a, a, name)
            assert_orthonormal(u, name)
            assert_orthonormal(vh, name)


@both_fields
def test_eigenvalues_of_hard_matrices(dtype):
    def model(a):
        return *linalg.eigh(a + a.mH), *linalg.eig(a)

    program = compiled(model, torch.randn(3, 3, dtype=dtype))
    for name, a in hard_squares(dtype).items():
        values, vectors, general_values, general_vectors = program(a)
        assert_near(values, linalg.eigvalsh(a + a.mH), a, name)
        assert_near((a + a.mH) @ vectors, vectors * values, a, name)
        assert_orthonormal(vectors, name)
        assert_near(a.cdouble() @ general_vectors, general_vectors * general_values, a, name)
        lengths = linalg.vector_norm(general_vectors, dim=0)
        assert_close(lengths, torch.ones_like(lengths), where=name)
        found = (general_values, linalg.eigvals(a))
        assert_near(*(determined.parts("linalg.eigvals", [x])[0] for x in found), a, name)


def test_a_real_matrix_has_exactly_real_or_conjugate_eigenvalues():
    a = torch.randn(50, 6, 6)
    values, vectors = rushlight.compile(export(lambda a: tuple(linalg.eig(a)), a))(a)
    assert torch.equal(values.isreal().sum(-1), linalg.eigvals(a).isreal().sum(-1))
    assert torch.equal(values[values.imag > 0], values[values.imag < 0].conj())
    assert vectors.mT[values.isreal()].isreal().all()


@both_fields
def test_pivots_and_signs_are_those_of_lapack(dtype):
    def model(a, b):
        # Small diagonals make blocks of two.
        hollow = (a + a.mH) * (1 - 0.99 * torch.eye(9))
        factors = [linalg.ldl_factor(hollow, hermitian=flag) for flag in (False, True)]
        solutions = [linalg.ldl_solve(*factors[flag], b, hermitian=bool(flag)) for flag in (0, 1)]
        results = *linalg.lu_factor(a), *torch.geqrf(a), *linalg.qr(b, "complete")
        return *results, *factors[0], *factors[1], *solutions

    check(model, torch.randn(20, 9, 9, dtype=dtype), torch.randn(20, 9, 2, dtype=dtype))


def test_ranks_follow_the_rounding_of_the_dtype():
    def model(a):
        return (
            linalg.matrix_rank(a),
            linalg.matrix_rank(a, atol=0.05),
            linalg.pinv(a, rtol=1e-3),
            linalg.matrix_rank(a.double()),
        )

    check(model, with_singular_values([5, 1, 0.01, 1e-9], 6, 4, torch.float64).float())


def test_an_ill_conditioned_system_is_solved_to_the_rounding_of_its_result():
    a = with_singular_values(torch.logspace(0, -6, 5), 5, 5, torch.float64).float()
    b = torch.randn(5)
    exact = linalg.solve(a.double(), b.double()).float()
    for program in programs(export(lambda a, b: linalg.solve(a, b), a, b)):
        assert_close(program(a, b), exact, 1e-6)


def cameras(count):
    return (torch.randn(count, 3, 3) * 0.3 + 2 * torch.eye(3), torch.randn(count, 3))


@both_forms
def test_a_batch_of_any_size(decompose):
    def model(a, point):
        u, s, vh = linalg.svd(a)
        gram = a @ a.mT
        return (
            (a.inverse(), linalg.solve(a, point), a.det(), *a.slogdet(), linalg.pinv(a), u @ vh, s),
            (linalg.cholesky(gram), linalg.eigvalsh(gram), *linalg.qr(a), *linalg.lu(a)),
            (a.matrix_exp(), a.matrix_power(-2), linalg.matrix_norm(a, "nuc"), linalg.cond(a)),
        )

    batch = torch.export.Dim.DYNAMIC
    also = [cameras(1), cameras(0), cameras(7)]
    check(model, *cameras(4), also=also, dynamic_shapes=[{0: batch}] * 2, decompose=decompose)


def test_empty_matrices():
    def model(a, wide):
        return (
            (a.inverse(), a.det(), *a.slogdet(), linalg.cholesky(a), *linalg.eigh(a)),
            (*linalg.svd(wide), *linalg.qr(wide.mT, "complete"), linalg.pinv(wide)),
            (linalg.matrix_rank(wide), *linalg.lu(wide), a.matrix_exp(), *linalg.eig(a)),
        )

    check(model, torch.ones(2, 0, 0), torch.ones(2, 0, 3))


SINGULAR = torch.tensor([[1.0, 2], [2, 4]])
UNDEFINED = torch.tensor([[1, 2], [torch.nan, 4]])


@both_forms
@pytest.mark.parametrize(
    ("function", "a", "cause"),
    [
        (linalg.inv, SINGULAR, "singular"),
        (lambda a: linalg.solve(a, a[0]), SINGULAR, "singular"),
        (linalg.cholesky, -torch.eye(2), "not positive-definite"),
        (linalg.svdvals, UNDEFINED, "NaN"),
        (linalg.eigvalsh, UNDEFINED, "NaN"),
        (linalg.eigvals, UNDEFINED.nan_to_num(torch.inf), "infinity"),
        (lambda a: linalg.lu_solve(a, a[0].int() + 1, a), SINGULAR, "pivot 3 is not from 1 to 2"),
    ],
    ids=["inv", "solve", "cholesky", "svd", "eigh", "eig", "pivots"],
)
def test_a_failure_names_its_cause(function, a, cause, decompose):
    program = rushlight.compile(export(lambda a: function(a), a, decompose=decompose))
    with pytest.raises(rushlight.Error, match=cause):
        program(a)


def test_failures_that_do_not_raise():
    def model(a, undefined):
        return (
            (linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, *linalg.lu_factor_ex(a)),
            (a.det(), *a.slogdet(), a.logdet(), (a - 3).logdet(), linalg.cond(a, 1)),
            (undefined.det(), undefined.inverse(), undefined.matrix_exp()),
        )

    check(model, SINGULAR, UNDEFINED)


def test_resampling_a_patch_embedding():
    """A vision transformer with another patch size inverts the matrix that resizes patches."""
    layers = pytest.importorskip("timm.layers", reason="needs timm")
    weight = torch.randn(4, 3, 8, 8)

    def model(image):
        kernel = layers.resample_patch_embed(weight, [12, 12])
        return torch.nn.functional.conv2d(image, kernel, stride=12)

    check(model, torch.randn(1, 3, 24, 24))
