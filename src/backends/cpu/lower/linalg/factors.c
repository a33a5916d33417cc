#include "backends/cpu/lower/linalg/factors.h"

/* The columns of LU that are factored before the rest are updated. For a norm below 1, the next
 * term of the exponential's series is under 1e-17. */
enum { PANEL_COLUMNS = 8, EXP_TERMS = 18 };

/* These three take whole matrices. */
static void copy(DoubleMatrix to, DoubleMatrix from) {
    if (to.rows && to.columns)
        memcpy(to.data, from.data, (size_t)(to.rows * to.columns) * sizeof(double));
}

static void set_diagonal(DoubleMatrix m, double value) {
    if (m.rows)
        memset(m.data, 0, (size_t)(m.rows * m.columns) * sizeof(double));
    for (int64_t i = 0; i < m.rows; i++)
        *entry(m, i, i) = value;
}

static void exchange(DoubleMatrix m, int64_t row, int64_t other) {
    for (int64_t j = 0; row != other && j < m.columns; j++) {
        double kept = *entry(m, row, j);
        *entry(m, row, j) = *entry(m, other, j);
        *entry(m, other, j) = kept;
    }
}

/* ---- Triangles ---- */

/* Gives the row that was exchanged with row k. */
static int64_t take_pivot(DoubleMatrix a, int64_t k) {
    int64_t pivot = k;
    double largest = fabs(*entry(a, k, k));
    for (int64_t i = k + 1; i < a.rows; i++) {
        if (fabs(*entry(a, i, k)) > largest) {
            largest = fabs(*entry(a, i, k));
            pivot = i;
        }
    }
    exchange(a, k, pivot);
    double divisor = *entry(a, k, k);
    for (int64_t i = k + 1; divisor != 0 && i < a.rows; i++)
        *entry(a, i, k) /= divisor;
    return pivot;
}

void factor_lu(const Factoring *f) {
    DoubleMatrix a = f->out[0], pivots = f->out[1];
    double *info = f->out[2].data;
    copy(a, f->in[0]);
    *info = 0;
    for (int64_t first = 0; first < pivots.rows; first += PANEL_COLUMNS) {
        int64_t end = min_int(first + PANEL_COLUMNS, pivots.rows), later = a.columns - end;
        for (int64_t k = first; k < end; k++) {
            pivots.data[k] = (double)(take_pivot(a, k) + 1);
            if (*entry(a, k, k) == 0 && *info == 0)
                *info = (double)(k + 1);
            int64_t below = a.rows - k - 1, beside = end - k - 1;
            add_product(f, submatrix(a, k + 1, k + 1, below, beside), -1,
                        submatrix(a, k + 1, k, below, 1), submatrix(a, k, k + 1, 1, beside));
        }
        for (int64_t k = first + 1; k < end; k++)
            add_product(f, submatrix(a, k, end, 1, later), -1, submatrix(a, k, first, 1, k - first),
                        submatrix(a, first, end, k - first, later));
        add_product(f, trailing(a, end, end), -1,
                    submatrix(a, end, first, a.rows - end, end - first),
                    submatrix(a, first, end, end - first, later));
    }
}

void factor_swap(const Factoring *f) {
    DoubleMatrix pivots = f->in[0];
    copy(f->out[0], f->in[1]);
    for (int64_t step = 0; step < pivots.rows; step++) {
        int64_t k = f->option ? pivots.rows - 1 - step : step;
        exchange(f->out[0], k, (int64_t)pivots.data[k] - 1);
    }
}

/* The factor is made above the diagonal, where its columns are contiguous, and then moved. */
void factor_cholesky(const Factoring *f) {
    DoubleMatrix a = f->in[0], u = f->out[0];
    double *info = f->out[1].data;
    set_diagonal(u, 0);
    *info = 0;
    for (int64_t k = 0, n = a.rows; k < n; k++) {
        for (int64_t j = k; j < n; j++)
            *entry(u, k, j) = *entry(a, j, k);
        add_product(f, submatrix(u, k, k, 1, n - k), -1, flipped(submatrix(u, 0, k, k, 1)),
                    submatrix(u, 0, k, k, n - k));
        if (!(*entry(u, k, k) > 0)) {
            *info = (double)(k + 1);
            break;
        }
        *entry(u, k, k) = sqrt(*entry(u, k, k));
        f->kernels->divide(entry(u, k, k + 1), n - k - 1, *entry(u, k, k));
    }
    for (int64_t i = 0; i < u.rows; i++) {
        for (int64_t j = 0; j < i; j++) {
            *entry(u, i, j) = *entry(u, j, i);
            *entry(u, j, i) = 0;
        }
    }
}

/* The upper triangle is the lower one from the other end. */
void factor_solve(const Factoring *f) {
    DoubleMatrix a = f->in[0], x = f->out[0];
    int64_t n = a.rows;
    copy(x, f->in[1]);
    if (f->option) {
        a = (DoubleMatrix){entry(a, n - 1, n - 1), n, n, -a.down, -1};
        x = (DoubleMatrix){entry(x, n - 1, 0), n, x.columns, -x.down, 1};
    }
    for (int64_t k = 0; k < n; k++) {
        add_product(f, submatrix(x, k, 0, 1, x.columns), -1, submatrix(a, k, 0, 1, k),
                    submatrix(x, 0, 0, k, x.columns));
        f->kernels->divide(entry(x, k, 0), x.columns, *entry(a, k, k));
    }
}

/* ---- Reflectors ---- */

void factor_qr(const Factoring *f) {
    DoubleMatrix a = f->out[0], taus = f->out[1];
    copy(a, f->in[0]);
    for (int64_t k = 0; k < taus.rows; k++) {
        DoubleMatrix tail = submatrix(a, k + 1, k, a.rows - k - 1, 1);
        taus.data[k] = make_real_reflector(submatrix(a, k, k, a.rows - k, 1));
        reflect(f, trailing(a, k, k + 1), tail, taus.data[k]);
    }
}

void factor_reflect(const Factoring *f) {
    DoubleMatrix packed = f->in[0], taus = f->in[1], x = f->out[0];
    copy(x, f->in[2]);
    for (int64_t step = 0; step < taus.rows; step++) {
        int64_t k = f->option ? step : taus.rows - 1 - step;
        reflect(f, trailing(x, k, 0), submatrix(packed, k + 1, k, x.rows - k - 1, 1), taus.data[k]);
    }
}

/* ---- The exponential: Taylor's series of a small enough fraction, squared back up ---- */

void factor_exp(const Factoring *f) {
    DoubleMatrix a = f->in[0], y = f->out[0], next = y;
    int64_t count = a.rows * a.rows;
    double norm = length_of((DoubleMatrix){a.data, count, 1, 1, 1});
    if (count == 1 || !isfinite(norm)) {
        for (int64_t i = 0; i < count; i++)
            y.data[i] = count == 1 ? exp(*a.data) : NAN;
        return;
    }
    int halvings = norm < 1 ? 0 : ilogb(norm) + 1;
    next.data = f->scratch;
    set_diagonal(y, 1);
    for (int term = EXP_TERMS; term > 0; term--) {
        set_diagonal(next, 1);
        add_product(f, next, ldexp(1.0 / term, -halvings), a, y);
        copy(y, next);
    }
    for (; halvings > 0; halvings--) {
        set_diagonal(next, 0);
        add_product(f, next, 1, y, y);
        copy(y, next);
    }
}
