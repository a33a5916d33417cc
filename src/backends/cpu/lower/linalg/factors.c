#include "backends/cpu/lower/linalg/factors.h"

#include "base/counts.h"

#include <math.h>
#include <string.h>

/* The columns of LU that are factored before the rest are updated. For a norm below 1, the next
 * term of the exponential's series is under 1e-17. */
enum { PANEL_COLUMNS = 8, EXP_TERMS = 18 };
enum { FEW_COLUMNS = 4 };

static double *at(DoubleMatrix m, int64_t row, int64_t column) {
    return m.data + row * m.down + column * m.across;
}

static DoubleMatrix part(DoubleMatrix m, int64_t row, int64_t column, int64_t rows,
                         int64_t columns) {
    return (DoubleMatrix){rows && columns ? at(m, row, column) : m.data, rows, columns, m.down,
                          m.across};
}

/* From one element to the last row and column. */
static DoubleMatrix rest(DoubleMatrix m, int64_t row, int64_t column) {
    return part(m, row, column, m.rows - row, m.columns - column);
}

static DoubleMatrix flipped(DoubleMatrix m) {
    return (DoubleMatrix){m.data, m.columns, m.rows, m.across, m.down};
}

/* As the kernel, which a few columns are not worth. */
static inline void add_product(const Factoring *f, DoubleMatrix to, double factor, DoubleMatrix a,
                               DoubleMatrix b) {
    if (to.columns > FEW_COLUMNS) {
        if (to.rows && a.columns)
            f->kernels->add_product(&to, factor, &a, &b);
        return;
    }
    for (int64_t i = 0; i < to.rows; i++) {
        for (int64_t j = 0; j < to.columns; j++) {
            double sum = *at(to, i, j);
            for (int64_t k = 0; k < a.columns; k++)
                sum += factor * *at(a, i, k) * *at(b, k, j);
            *at(to, i, j) = sum;
        }
    }
}

/* These three take whole matrices. */
static void copy(DoubleMatrix to, DoubleMatrix from) {
    if (to.rows && to.columns)
        memcpy(to.data, from.data, (size_t)(to.rows * to.columns) * sizeof(double));
}

static void set_diagonal(DoubleMatrix m, double value) {
    if (m.rows)
        memset(m.data, 0, (size_t)(m.rows * m.columns) * sizeof(double));
    for (int64_t i = 0; i < m.rows; i++)
        *at(m, i, i) = value;
}

static void exchange(DoubleMatrix m, int64_t row, int64_t other) {
    for (int64_t j = 0; row != other && j < m.columns; j++) {
        double kept = *at(m, row, j);
        *at(m, row, j) = *at(m, other, j);
        *at(m, other, j) = kept;
    }
}

/* The root of the sum of a column's squares, none of which overflows. */
static double length_of(DoubleMatrix x) {
    double scale = 0, sum = 0;
    for (int64_t i = 0; i < x.rows; i++)
        scale = fabs(*at(x, i, 0)) > scale ? fabs(*at(x, i, 0)) : scale;
    if (scale == 0 || isinf(scale))
        scale = 1;
    for (int64_t i = 0; i < x.rows; i++) {
        double ratio = *at(x, i, 0) / scale;
        sum += ratio * ratio;
    }
    return sqrt(sum) * scale;
}

/* ---- Triangles ---- */

/* Gives the row that was exchanged with row k. */
static int64_t take_pivot(DoubleMatrix a, int64_t k) {
    int64_t pivot = k;
    double largest = fabs(*at(a, k, k));
    for (int64_t i = k + 1; i < a.rows; i++) {
        if (fabs(*at(a, i, k)) > largest) {
            largest = fabs(*at(a, i, k));
            pivot = i;
        }
    }
    exchange(a, k, pivot);
    double divisor = *at(a, k, k);
    for (int64_t i = k + 1; divisor != 0 && i < a.rows; i++)
        *at(a, i, k) /= divisor;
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
            if (*at(a, k, k) == 0 && *info == 0)
                *info = (double)(k + 1);
            int64_t below = a.rows - k - 1, beside = end - k - 1;
            add_product(f, part(a, k + 1, k + 1, below, beside), -1, part(a, k + 1, k, below, 1),
                        part(a, k, k + 1, 1, beside));
        }
        for (int64_t k = first + 1; k < end; k++)
            add_product(f, part(a, k, end, 1, later), -1, part(a, k, first, 1, k - first),
                        part(a, first, end, k - first, later));
        add_product(f, rest(a, end, end), -1, part(a, end, first, a.rows - end, end - first),
                    part(a, first, end, end - first, later));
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
            *at(u, k, j) = *at(a, j, k);
        add_product(f, part(u, k, k, 1, n - k), -1, flipped(part(u, 0, k, k, 1)),
                    part(u, 0, k, k, n - k));
        if (!(*at(u, k, k) > 0)) {
            *info = (double)(k + 1);
            break;
        }
        *at(u, k, k) = sqrt(*at(u, k, k));
        f->kernels->divide(at(u, k, k + 1), n - k - 1, *at(u, k, k));
    }
    for (int64_t i = 0; i < u.rows; i++) {
        for (int64_t j = 0; j < i; j++) {
            *at(u, i, j) = *at(u, j, i);
            *at(u, j, i) = 0;
        }
    }
}

/* The upper triangle is the lower one from the other end. */
void factor_solve(const Factoring *f) {
    DoubleMatrix a = f->in[0], x = f->out[0];
    int64_t n = a.rows;
    copy(x, f->in[1]);
    if (f->option) {
        a = (DoubleMatrix){at(a, n - 1, n - 1), n, n, -a.down, -1};
        x = (DoubleMatrix){at(x, n - 1, 0), n, x.columns, -x.down, 1};
    }
    for (int64_t k = 0; k < n; k++) {
        add_product(f, part(x, k, 0, 1, x.columns), -1, part(a, k, 0, 1, k),
                    part(x, 0, 0, k, x.columns));
        f->kernels->divide(at(x, k, 0), x.columns, *at(a, k, k));
    }
}

/* ---- Householder reflectors, as LAPACK has them ---- */

/* m -= tau v v' m, where v is a 1 and then `tail`. */
static void reflect(const Factoring *f, DoubleMatrix m, DoubleMatrix tail, double tau) {
    if (tau == 0 || m.columns == 0)
        return;
    DoubleMatrix sums = {f->scratch, 1, m.columns, m.columns, 1};
    memcpy(sums.data, m.data, (size_t)m.columns * sizeof(double));
    add_product(f, sums, 1, flipped(tail), rest(m, 1, 0));
    for (int64_t j = 0; j < m.columns; j++) {
        sums.data[j] *= tau;
        m.data[j] -= sums.data[j];
    }
    add_product(f, rest(m, 1, 0), -1, tail, sums);
}

void factor_qr(const Factoring *f) {
    DoubleMatrix a = f->out[0], taus = f->out[1];
    copy(a, f->in[0]);
    for (int64_t k = 0; k < taus.rows; k++) {
        DoubleMatrix tail = part(a, k + 1, k, a.rows - k - 1, 1);
        double first = *at(a, k, k), length = length_of(tail);
        taus.data[k] = 0;
        if (length == 0)
            continue;
        double result = -copysign(hypot(first, length), first);
        for (int64_t i = 0; i < tail.rows; i++)
            *at(tail, i, 0) /= first - result;
        *at(a, k, k) = result;
        taus.data[k] = (result - first) / result;
        reflect(f, rest(a, k, k + 1), tail, taus.data[k]);
    }
}

void factor_reflect(const Factoring *f) {
    DoubleMatrix packed = f->in[0], taus = f->in[1], x = f->out[0];
    copy(x, f->in[2]);
    for (int64_t step = 0; step < taus.rows; step++) {
        int64_t k = f->option ? step : taus.rows - 1 - step;
        reflect(f, rest(x, k, 0), part(packed, k + 1, k, x.rows - k - 1, 1), taus.data[k]);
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
