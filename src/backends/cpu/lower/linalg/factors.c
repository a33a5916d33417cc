#include "backends/cpu/lower/linalg/factors.h"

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
    exchange_rows(a, k, pivot);
    double divisor = *entry(a, k, k);
    for (int64_t i = k + 1; divisor != 0 && i < a.rows; i++)
        *entry(a, i, k) /= divisor;
    return pivot;
}

void factor_lu(const Factoring *f) {
    DoubleMatrix a = f->out[0], pivots = f->out[1];
    double *info = f->out[2].data;
    copy_whole(a, f->in[0]);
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
    copy_whole(f->out[0], f->in[1]);
    for (int64_t step = 0; step < pivots.rows; step++) {
        int64_t k = f->option ? pivots.rows - 1 - step : step;
        exchange_rows(f->out[0], k, (int64_t)pivots.data[k] - 1);
    }
}

/* The factor is made above the diagonal, where its columns are contiguous, and then moved. */
void factor_cholesky(const Factoring *f) {
    DoubleMatrix a = f->in[0], u = f->out[0];
    double *info = f->out[1].data;
    set_diagonal(u, 0);
    *info = 0;
    for (int64_t k = 0, n = a.rows; k < n; k++) {
        int64_t first = k - k % PANEL_COLUMNS, rows = min_int(PANEL_COLUMNS, n - first);
        for (int64_t j = k; k == first && j < n; j++)
            for (int64_t i = k; i < k + rows && i <= j; i++)
                *entry(u, i, j) = *entry(a, j, i);
        if (k == first)
            add_product(f, submatrix(u, k, k, rows, n - k), -1,
                        flipped(submatrix(u, 0, k, k, rows)), submatrix(u, 0, k, k, n - k));
        add_product(f, submatrix(u, k, k, 1, n - k), -1,
                    flipped(submatrix(u, first, k, k - first, 1)),
                    submatrix(u, first, k, k - first, n - k));
        if (!(*entry(u, k, k) > 0)) {
            *info = (double)(k + 1);
            set_diagonal(submatrix(u, k + 1, 0, n - k - 1, n), 0);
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
void solve_triangle(const Factoring *f, DoubleMatrix a, DoubleMatrix x, bool upper) {
    int64_t n = a.rows;
    if (upper) {
        a = (DoubleMatrix){entry(a, n - 1, n - 1), n, n, -a.down, -a.across};
        x = (DoubleMatrix){entry(x, n - 1, 0), n, x.columns, -x.down, 1};
    }
    for (int64_t k = 0; k < n; k++) {
        int64_t first = k - k % PANEL_COLUMNS, rows = min_int(PANEL_COLUMNS, n - first);
        if (k == first)
            add_product(f, submatrix(x, k, 0, rows, x.columns), -1, submatrix(a, k, 0, rows, k),
                        submatrix(x, 0, 0, k, x.columns));
        add_product(f, submatrix(x, k, 0, 1, x.columns), -1, submatrix(a, k, first, 1, k - first),
                    submatrix(x, first, 0, k - first, x.columns));
        f->kernels->divide(entry(x, k, 0), x.columns, *entry(a, k, k));
    }
}

void factor_solve(const Factoring *f) {
    copy_whole(f->out[0], f->in[1]);
    solve_triangle(f, f->in[0], f->out[0], f->option);
}

/* ---- Reflectors ---- */

int64_t reflector_scratch(DoubleMatrix x) {
    return PANEL_COLUMNS * (x.rows + x.columns + PANEL_COLUMNS);
}

/* Applies to `x` the few reflectors that lie under the diagonal of `packed`, from the first on or
 * from the last back. With V for all their vectors, that takes V W from it. Row i of W is tau times
 * what v_i makes of `x`, less what it makes of the changes before its own. */
static void reflect_panel(const Factoring *f, DoubleMatrix x, DoubleMatrix packed,
                          const double *taus, bool forwards) {
    int64_t count = packed.columns;
    if (x.columns < PANEL_COLUMNS) {
        for (int64_t step = 0; step < count; step++) {
            int64_t k = forwards ? step : count - 1 - step;
            reflect(f, trailing(x, k, 0), submatrix(packed, k + 1, k, x.rows - k - 1, 1), taus[k]);
        }
        return;
    }
    DoubleMatrix v = {f->scratch, x.rows, count, count, 1};
    DoubleMatrix w = {v.data + x.rows * count, count, x.columns, x.columns, 1};
    DoubleMatrix overlaps = {w.data + count * x.columns, count, count, count, 1};
    memset(w.data, 0, (size_t)(count * (x.columns + count)) * sizeof(double));
    for (int64_t i = 0; i < x.rows; i++)
        for (int64_t step = 0; step < count; step++) {
            int64_t k = forwards ? step : count - 1 - step;
            *entry(v, i, step) = i > k && taus[k] != 0 ? *entry(packed, i, k) : i == k;
        }
    add_product(f, overlaps, 1, flipped(v), v);
    add_product(f, w, 1, flipped(v), x);
    for (int64_t step = 0; step < count; step++) {
        DoubleMatrix row = submatrix(w, step, 0, 1, x.columns);
        add_product(f, row, -1, submatrix(overlaps, step, 0, 1, step),
                    submatrix(w, 0, 0, step, x.columns));
        for (int64_t j = 0; j < x.columns; j++)
            row.data[j] *= taus[forwards ? step : count - 1 - step];
    }
    add_product(f, x, -1, v, w);
}

void factor_qr(const Factoring *f) {
    DoubleMatrix a = f->out[0], taus = f->out[1];
    copy_whole(a, f->in[0]);
    for (int64_t first = 0; first < taus.rows; first += PANEL_COLUMNS) {
        int64_t count = min_int(PANEL_COLUMNS, taus.rows - first);
        DoubleMatrix panel = submatrix(a, first, first, a.rows - first, count);
        for (int64_t k = 0; k < count; k++) {
            taus.data[first + k] = make_real_reflector(submatrix(panel, k, k, panel.rows - k, 1));
            reflect(f, trailing(panel, k, k + 1), submatrix(panel, k + 1, k, panel.rows - k - 1, 1),
                    taus.data[first + k]);
        }
        reflect_panel(f, trailing(a, first, first + count), panel, taus.data + first, true);
    }
}

void factor_reflect(const Factoring *f) {
    DoubleMatrix packed = f->in[0], taus = f->in[1], x = f->out[0];
    copy_whole(x, f->in[2]);
    for (int64_t step = 0, panels = divide_up(taus.rows, PANEL_COLUMNS); step < panels; step++) {
        int64_t k = (f->option ? step : panels - 1 - step) * PANEL_COLUMNS;
        reflect_panel(f, trailing(x, k, 0),
                      submatrix(packed, k, k, x.rows - k, min_int(PANEL_COLUMNS, taus.rows - k)),
                      taus.data + k, f->option);
    }
}

/* ---- The exponential: Taylor's series of a small enough fraction, squared back up ---- */

/* The series is a polynomial in the fourth power, whose coefficients hold the lower ones (Paterson
 * and Stockmeyer). For a norm below 1, its next term is under 1e-18. */
enum { POWERS = 4, EXP_TERMS = 5 * POWERS };

int64_t exp_scratch(DoubleMatrix a) {
    return (POWERS + 1) * a.rows * a.rows;
}

/* The terms from `first` on, each over the power of that one. */
static void sum_terms(DoubleMatrix to, const DoubleMatrix *powers, int first) {
    double coefficient = 1;
    for (int i = 2; i <= first; i++)
        coefficient /= i;
    set_diagonal(to, coefficient);
    for (int i = 1; i < POWERS; i++) {
        coefficient /= first + i;
        for (int64_t j = 0; j < to.rows * to.rows; j++)
            to.data[j] += coefficient * powers[i - 1].data[j];
    }
}

void factor_exp(const Factoring *f) {
    DoubleMatrix a = f->in[0], y = f->out[0], next = y, powers[POWERS];
    int64_t count = a.rows * a.rows;
    double norm = length_of((DoubleMatrix){a.data, count, 1, 1, 1});
    if (count == 1 || !isfinite(norm)) {
        for (int64_t i = 0; i < count; i++)
            y.data[i] = count == 1 ? exp(*a.data) : NAN;
        return;
    }
    int halvings = norm < 1 ? 0 : ilogb(norm) + 1;
    next.data = f->scratch + POWERS * count;
    for (int i = 0; i < POWERS; i++) {
        powers[i] = y;
        powers[i].data = f->scratch + i * count;
        set_diagonal(powers[i], 0);
        for (int64_t j = 0; i == 0 && j < count; j++)
            powers[0].data[j] = a.data[j] * ldexp(1, -halvings);
        if (i > 0)
            add_product(f, powers[i], 1, powers[0], powers[i - 1]);
    }
    sum_terms(y, powers, EXP_TERMS - POWERS);
    for (int first = EXP_TERMS - 2 * POWERS; first >= 0; first -= POWERS) {
        sum_terms(next, powers, first);
        add_product(f, next, 1, powers[POWERS - 1], y);
        copy_whole(y, next);
    }
    for (; halvings > 0; halvings--) {
        set_diagonal(next, 0);
        add_product(f, next, 1, y, y);
        copy_whole(y, next);
    }
}
