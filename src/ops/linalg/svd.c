/* Singular values, and the eigenvalues of a Hermitian matrix. Reflectors bring the matrix to a real
 * band of two diagonals, and shifted QR steps of plane rotations then wear away the outer one. */
#include "ops/linalg/matrix.h"

#include <float.h>

/* The matrix is u band v'. A Hermitian one has no `u`, and vectors that are not wanted have no
 * rows. */
typedef struct Band {
    double *d, *e; /* the diagonal, and what lies beside it */
    int64_t length;
    Matrix u, v;
} Band;

/* A column of complex scratch has room for both diagonals. */
static Band band_in(Matrix scratch, Matrix u, Matrix v) {
    return (Band){(double *)scratch.data, (double *)scratch.data + scratch.rows, scratch.rows, u,
                  v};
}

/* Turns (x, y) into (length, 0). */
typedef struct Rotation {
    double c, s, length;
} Rotation;

static Rotation rotation_of(double x, double y) {
    double length = hypot(x, y);
    return length == 0 ? (Rotation){1, 0, 0} : (Rotation){x / length, y / length, length};
}

static void rotate(Rotation r, double *x, double *y) {
    double first = r.c * *x + r.s * *y;
    *y = r.c * *y - r.s * *x;
    *x = first;
}

static void rotate_columns(Rotation r, Matrix m, int64_t column, int64_t other) {
    for (int64_t i = 0; i < m.rows; i++) {
        Complex x = AT(m, i, column), y = AT(m, i, other);
        AT(m, i, column) = r.c * x + r.s * y;
        AT(m, i, other) = r.c * y - r.s * x;
    }
}

/* Wilkinson's shift: the eigenvalue of [a, b; b, c] that is nearer to c. */
static double shift_of(double a, double b, double c) {
    double gap = (a - c) / 2;
    return b == 0 ? c : c - b / (gap + copysign(hypot(gap, b), gap)) * b;
}

static void tridiagonal_step(const Band *band, int64_t first, int64_t last) {
    double *d = band->d, *e = band->e;
    double x = d[first] - shift_of(d[last - 1], e[last - 1], d[last]), bulge = e[first];
    for (int64_t i = first; i < last; i++) {
        Rotation r = rotation_of(x, bulge);
        if (i > first)
            e[i - 1] = r.length;
        double below = e[i];
        rotate(r, &d[i], &below);
        rotate(r, &e[i], &d[i + 1]);
        rotate(r, &d[i], &e[i]);
        rotate(r, &below, &d[i + 1]);
        x = e[i];
        bulge = 0;
        if (i + 1 < last)
            rotate(r, &bulge, &e[i + 1]);
        rotate_columns(r, band->v, i, i + 1);
    }
}

/* A zero on the diagonal would stop a shift from passing, so the rest of its row is rotated away.
 */
static void clear_row(const Band *band, int64_t row, int64_t last) {
    double *d = band->d, *e = band->e, rest = e[row];
    d[row] = e[row] = 0;
    for (int64_t i = row + 1; i <= last; i++) {
        Rotation r = rotation_of(d[i], rest);
        d[i] = r.length;
        rest = 0;
        if (i < last)
            rotate(r, &e[i], &rest);
        rotate_columns(r, band->u, i, row);
    }
}

static void bidiagonal_step(const Band *band, int64_t first, int64_t last) {
    double *d = band->d, *e = band->e;
    for (int64_t i = first; i < last; i++) {
        if (fabs(d[i]) <= DBL_EPSILON * fabs(e[i])) {
            clear_row(band, i, last);
            return;
        }
    }
    double above = last - 1 > first ? e[last - 2] : 0, before = d[last - 1], beside = e[last - 1];
    double shift = shift_of(before * before + above * above, before * beside,
                            d[last] * d[last] + beside * beside);
    double x = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (int64_t i = first; i < last; i++) {
        Rotation r = rotation_of(x, bulge);
        if (i > first)
            e[i - 1] = r.length;
        bulge = 0;
        rotate(r, &d[i], &e[i]);
        rotate(r, &bulge, &d[i + 1]);
        rotate_columns(r, band->v, i, i + 1);

        r = rotation_of(d[i], bulge);
        d[i] = r.length;
        rotate(r, &e[i], &d[i + 1]);
        x = e[i];
        bulge = 0;
        if (i + 1 < last)
            rotate(r, &bulge, &e[i + 1]);
        rotate_columns(r, band->u, i, i + 1);
    }
}

/* An element is dropped once it is nothing beside its neighbours. Where that takes long, being
 * nothing beside the whole matrix, which is normalized, will do. */
static Status diagonalize(const Band *band, void (*step)(const Band *, int64_t, int64_t)) {
    const double *d = band->d, *e = band->e;
    for (int64_t last = band->length - 1, steps = 0; last > 0; steps++) {
        REQUIRE(steps < 100 + 30 * band->length, "the iteration does not converge");
        double least = steps < 30 ? 1e-100 : DBL_EPSILON;
        int64_t first = last;
        while (first > 0 && fabs(e[first - 1]) >
                                fmax(least, DBL_EPSILON * (fabs(d[first - 1]) + fabs(d[first]))))
            first--;
        if (first > 0)
            band->e[first - 1] = 0;
        if (first < last) {
            step(band, first, last);
        } else {
            last--;
            steps = 0;
        }
    }
    return NULL;
}

/* Gives the diagonal times `scale`, in order, and moves the vectors with it. */
static void give_values(const Band *band, Matrix values, double scale, bool descending) {
    double *d = band->d;
    for (int64_t i = 0; i < band->length; i++) {
        int64_t best = i;
        for (int64_t j = i + 1; j < band->length; j++)
            if (descending ? d[j] > d[best] : d[j] < d[best])
                best = j;
        AT(values, i, 0) = d[best] * scale;
        d[best] = d[i];
        swap_columns(band->u, i, best);
        swap_columns(band->v, i, best);
    }
}

/* `a` is no wider than it is tall. */
static void bidiagonalize(Matrix a, const Band *band, Matrix taus) {
    Matrix left = column_from(taus, 0, 0), right = block(taus, 0, 1, a.columns - 1, 1);
    Matrix rows = transposed(corner(a, 0, 1));
    for (int64_t k = 0; k < a.columns; k++) {
        AT(left, k, 0) = clear_column(a, k);
        band->d[k] = creal(AT(a, k, k));
        if (k == right.rows)
            break;
        Matrix v = column_from(rows, k, k);
        matrix_conjugate(v);
        AT(right, k, 0) = make_reflector(v);
        reflect_rows(corner(a, k + 1, k + 1), v, AT(right, k, 0));
        band->e[k] = creal(AT(v, 0, 0));
    }
    if (band->u.rows == 0)
        return;
    matrix_set_identity(band->u);
    matrix_set_identity(band->v);
    apply_reflectors(band->u, a, left, false);
    apply_reflectors(corner(band->v, 1, 1), rows, right, false);
}

Status linalg_svd(const LinalgProblem *p) {
    Matrix a = p->in[0];
    bool wide = a.columns > a.rows;
    Band band = band_in(p->out[3], p->out[1 + wide], p->out[2 - wide]);
    double scale;
    TRY(matrix_normalize(a, &scale));
    if (wide)
        matrix_conjugate(a);
    bidiagonalize(wide ? transposed(a) : a, &band, p->out[4]);
    TRY(diagonalize(&band, bidiagonal_step));
    for (int64_t k = 0; k < band.length; k++) {
        matrix_divide(column_from(band.v, 0, k), copysign(1, band.d[k]));
        band.d[k] = fabs(band.d[k]);
    }
    give_values(&band, p->out[0], scale, true);
    return NULL;
}

Status linalg_eigh(const LinalgProblem *p) {
    Matrix a = p->in[0];
    Band band = band_in(p->out[2], (Matrix){0}, p->out[1]);
    double scale;
    matrix_mirror(a, true);
    TRY(matrix_normalize(a, &scale));
    matrix_set_identity(band.v);
    reduce_to_hessenberg(a, band.v);
    for (int64_t k = 0; k < band.length; k++) {
        band.d[k] = creal(AT(a, k, k));
        band.e[k] = k + 1 < band.length ? creal(AT(a, k + 1, k)) : 0;
    }
    TRY(diagonalize(&band, tridiagonal_step));
    give_values(&band, p->out[0], scale, false);
    return NULL;
}
