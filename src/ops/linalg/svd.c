/* Singular values, and the eigenvalues of a Hermitian matrix, by way of a Band. */
#include "ops/linalg/band.h"
#include "ops/linalg/matrix.h"

static void rotate(double *x, double *y, int64_t count, double c, double s) {
    for (int64_t i = 0; i < count; i++) {
        double first = c * x[i] + s * y[i];
        y[i] = c * y[i] - s * x[i];
        x[i] = first;
    }
}

/* A column of complex scratch has room for both diagonals. The vectors are whole columns. */
static Band band_in(Matrix scratch, Matrix u, Matrix v) {
    return (Band){
        (double *)scratch.data,         (double *)scratch.data + scratch.rows, scratch.rows,
        {(double *)u.data, 2 * u.rows}, {(double *)v.data, 2 * v.rows},        rotate};
}

static Status give_values(bool converged, const Band *band, Matrix values, double scale) {
    REQUIRE(converged, "the iteration does not converge");
    for (int64_t i = 0; i < band->length; i++)
        AT(values, i, 0) = band->d[i] * scale;
    return NULL;
}

/* `a` is no wider than it is tall. */
static void bidiagonalize(Matrix a, const Band *band, Matrix taus, Matrix u, Matrix v) {
    Matrix left = column_from(taus, 0, 0), right = block(taus, 0, 1, a.columns - 1, 1);
    Matrix rows = transposed(corner(a, 0, 1));
    for (int64_t k = 0; k < a.columns; k++) {
        AT(left, k, 0) = clear_column(a, k);
        band->d[k] = creal(AT(a, k, k));
        if (k == right.rows)
            break;
        Matrix row = column_from(rows, k, k);
        matrix_conjugate(row);
        AT(right, k, 0) = make_reflector(row);
        reflect_rows(corner(a, k + 1, k + 1), row, AT(right, k, 0));
        band->e[k] = creal(AT(row, 0, 0));
    }
    if (u.rows == 0)
        return;
    matrix_set_identity(u);
    matrix_set_identity(v);
    apply_reflectors(u, a, left, false);
    apply_reflectors(corner(v, 1, 1), rows, right, false);
}

Status linalg_svd(const LinalgProblem *p) {
    Matrix a = p->in[0];
    bool wide = a.columns > a.rows;
    Matrix u = p->out[1 + wide], v = p->out[2 - wide];
    Band band = band_in(p->out[3], u, v);
    double scale;
    TRY(matrix_normalize(a, &scale));
    if (wide)
        matrix_conjugate(a);
    bidiagonalize(wide ? transposed(a) : a, &band, p->out[4], u, v);
    return give_values(band_find_singular_values(&band), &band, p->out[0], scale);
}

Status linalg_eigh(const LinalgProblem *p) {
    Matrix a = p->in[0];
    Band band = band_in(p->out[2], (Matrix){0}, p->out[1]);
    double scale;
    matrix_mirror(a, true);
    TRY(matrix_normalize(a, &scale));
    matrix_set_identity(p->out[1]);
    reduce_to_hessenberg(a, p->out[1]);
    for (int64_t k = 0; k < band.length; k++) {
        band.d[k] = creal(AT(a, k, k));
        band.e[k] = k + 1 < band.length ? creal(AT(a, k + 1, k)) : 0;
    }
    return give_values(band_find_eigenvalues(&band), &band, p->out[0], scale);
}
