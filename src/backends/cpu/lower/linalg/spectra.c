/* Singular values, and the eigenvalues of a symmetric matrix, by way of a Band. Until the end the
 * vectors are rows, so that reflections and rotations follow them. */
#include "backends/cpu/lower/linalg/factors.h"

enum { SPARE_ROWS = 3, SIDES = 4 };

/* In the scratch. The matrix is no wider than it is tall. */
typedef struct Spectrum {
    const Factoring *f;
    DoubleMatrix a, u, v; /* the last two have no columns unless they are wanted */
    double *spare;        /* two rows */
    double *left_taus, *right_taus;
    Band band;
} Spectrum;

int64_t spectrum_scratch(DoubleMatrix a) {
    int64_t longer = max_int(a.rows, a.columns), shorter = min_int(a.rows, a.columns);
    return SPARE_ROWS * longer + shorter * (SIDES + 2 * longer + shorter);
}

static Spectrum spectrum_of(const Factoring *f, bool has_u, bool has_v) {
    int64_t m = max_int(f->in[0].rows, f->in[0].columns),
            n = min_int(f->in[0].rows, f->in[0].columns);
    double *sides = f->scratch + SPARE_ROWS * m, *a = sides + SIDES * n, *u = a + m * n,
           *v = u + m * n;
    return (Spectrum){f,
                      {a, m, n, n, 1},
                      {u, n, has_u ? m : 0, m, 1},
                      {v, n, has_v ? n : 0, n, 1},
                      f->scratch + m,
                      sides,
                      sides + n,
                      {sides + 2 * n,
                       sides + 3 * n,
                       n,
                       {u, has_u ? m : 0},
                       {v, has_v ? n : 0},
                       f->kernels->rotate}};
}

static void copy_elements_of(DoubleMatrix to, DoubleMatrix from) {
    for (int64_t i = 0; i < from.rows; i++)
        for (int64_t j = 0; j < from.columns; j++)
            *entry(to, i, j) = *entry(from, i, j);
}

/* Divides by a power of two, so that no square overflows, and returns that. */
static double normalize(const Spectrum *s) {
    double largest = 0;
    for (int64_t i = 0; i < s->a.rows * s->a.columns; i++)
        largest = fabs(s->a.data[i]) > largest ? fabs(s->a.data[i]) : largest;
    double divisor = largest > 0 ? exp2(logb(largest)) : 1;
    s->f->kernels->divide(s->a.data, s->a.rows * s->a.columns, divisor);
    return divisor;
}

/* The whole vector of the reflector that a column holds, in the first spare row. */
static double *whole_vector(const Spectrum *s, DoubleMatrix column) {
    s->spare[0] = 1;
    for (int64_t i = 1; i < column.rows; i++)
        s->spare[i] = *entry(column, i, 0);
    return s->spare;
}

/* The transpose of the product of the reflectors in the columns of `packed`, of which the first
 * begins in row `skip`. */
static void form_vectors(const Spectrum *s, DoubleMatrix to, DoubleMatrix packed,
                         const double *taus, int64_t skip) {
    if (!to.columns)
        return;
    memset(to.data, 0, sizeof(double) * to.rows * to.columns);
    for (int64_t k = to.rows - 1; k >= 0; k--) {
        *entry(to, k, k) = 1;
        DoubleMatrix later = trailing(to, k, k);
        if (k >= skip && taus[k - skip] != 0)
            s->f->kernels->reflect_rows(
                &later, whole_vector(s, submatrix(packed, k, k - skip, later.columns, 1)),
                taus[k - skip]);
    }
}

/* Clears row k from its second element past the diagonal. Returns that part as a column. */
static DoubleMatrix clear_row(const Spectrum *s, int64_t k) {
    DoubleMatrix row = flipped(submatrix(s->a, k, k + 1, 1, s->a.columns - k - 1));
    s->right_taus[k] = make_real_reflector(row);
    s->band.e[k] = *row.data;
    return row;
}

/* With p = tau m v and w = p - (tau p'v / 2) v, reflecting on both sides takes v w' + w v'. */
static void reflect_both_sides(const Spectrum *s, DoubleMatrix m, DoubleMatrix column, double tau) {
    int64_t n = m.rows;
    double *v = whole_vector(s, column), *w = v + n, overlap = 0;
    memset(w, 0, sizeof(double) * n);
    add_product(s->f, (DoubleMatrix){w, 1, n, n, 1}, tau, (DoubleMatrix){v, 1, n, n, 1}, m);
    for (int64_t i = 0; i < n; i++)
        overlap += w[i] * v[i];
    for (int64_t i = 0; i < n; i++)
        w[i] -= tau * overlap / 2 * v[i];
    add_product(s->f, m, -1, (DoubleMatrix){v, n, 2, 1, n}, (DoubleMatrix){w, 2, n, -n, 1});
}

static void give_values(const Spectrum *s, bool converged, double scale) {
    for (int64_t i = 0; i < s->band.length; i++)
        s->f->out[0].data[i] = converged ? s->band.d[i] * scale : NAN;
}

void factor_eigh(const Factoring *f) {
    Spectrum s = spectrum_of(f, false, f->option);
    int64_t n = s.a.rows;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j <= i; j++)
            *entry(s.a, i, j) = *entry(s.a, j, i) = *entry(f->in[0], i, j);
    double scale = normalize(&s);
    for (int64_t k = 0; k + 1 < n; k++) {
        DoubleMatrix column = clear_row(&s, k);
        if (s.right_taus[k] != 0)
            reflect_both_sides(&s, trailing(s.a, k + 1, k + 1), column, s.right_taus[k]);
    }
    for (int64_t k = 0; k < n; k++)
        s.band.d[k] = *entry(s.a, k, k);
    form_vectors(&s, s.v, flipped(s.a), s.right_taus, 1);
    give_values(&s, band_find_eigenvalues(&s.band), scale);
    copy_elements_of(flipped(f->out[1]), s.v);
}

void factor_svd(const Factoring *f) {
    Spectrum s = spectrum_of(f, f->option, f->option);
    bool wide = f->in[0].columns > f->in[0].rows;
    copy_elements_of(s.a, wide ? flipped(f->in[0]) : f->in[0]);
    double scale = normalize(&s);
    for (int64_t k = 0; k < s.a.columns; k++) {
        DoubleMatrix column = submatrix(s.a, k, k, s.a.rows - k, 1),
                     later = trailing(s.a, k + 1, k + 1);
        s.left_taus[k] = make_real_reflector(column);
        s.band.d[k] = *column.data;
        if (!later.columns)
            break;
        reflect(f, trailing(s.a, k, k + 1), trailing(column, 1, 0), s.left_taus[k]);
        const double *v = whole_vector(&s, clear_row(&s, k));
        f->kernels->reflect_rows(&later, v, s.right_taus[k]);
    }
    form_vectors(&s, s.u, s.a, s.left_taus, 0);
    form_vectors(&s, s.v, flipped(s.a), s.right_taus, 1);
    give_values(&s, band_find_singular_values(&s.band), scale);
    copy_elements_of(flipped(f->out[1 + wide]), s.u);
    copy_elements_of(flipped(f->out[2 - wide]), s.v);
}
