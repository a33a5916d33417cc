/* Symmetric matrices that need not be definite, as L D L' with Bunch and Kaufman's pivots. */
#include "backends/cpu/lower/linalg/factors.h"

int64_t ldl_scratch(DoubleMatrix a) {
    return a.rows * max_int(a.rows, PANEL_COLUMNS);
}

/* x = inverse(d) x, where `d` has one or two rows, and only its lower triangle counts. */
static void divide_rows(const Factoring *f, DoubleMatrix x, DoubleMatrix d) {
    if (d.rows == 1) {
        f->kernels->divide(x.data, x.columns, *d.data);
        return;
    }
    double other = *entry(d, 1, 0), first = *d.data / other, second = *entry(d, 1, 1) / other;
    double determinant = first * second - 1;
    for (int64_t j = 0; j < x.columns; j++) {
        double top = *entry(x, 0, j) / other, bottom = *entry(x, 1, j) / other;
        *entry(x, 0, j) = (second * top - bottom) / determinant;
        *entry(x, 1, j) = (first * bottom - top) / determinant;
    }
}

/* The factor is made above the diagonal, where its columns are contiguous. The rows from `first` on
 * have not been taken from the later ones yet, and `undivided` holds them as they were before D. */
typedef struct Indefinite {
    const Factoring *f;
    DoubleMatrix u, undivided;
    int64_t first;
} Indefinite;

/* Takes those before `k` from `to`, which stands for some rows from the diagonal's `row` on. */
static void take_pending(const Indefinite *s, int64_t k, DoubleMatrix to, int64_t row) {
    add_product(s->f, to, -1, flipped(submatrix(s->u, s->first, row, k - s->first, to.rows)),
                submatrix(s->undivided, 0, row, k - s->first, to.columns));
}

static void catch_up(Indefinite *s, int64_t k) {
    for (int64_t row = k, n = s->u.rows; row < n; row += PANEL_COLUMNS)
        take_pending(s, k, submatrix(s->u, row, row, min_int(PANEL_COLUMNS, n - row), n - row),
                     row);
    s->first = k;
}

static double *symmetric_entry(DoubleMatrix u, int64_t i, int64_t j) {
    return entry(u, min_int(i, j), max_int(i, j));
}

static const double PIVOT_BOUND = 0.6403882032022076; /* (1 + sqrt(17)) / 8 */

/* Of the elements of a row after its first, the largest. 0 if the first is a good pivot. */
static int64_t rival_of(const double *row, int64_t count) {
    int64_t best = 1;
    for (int64_t j = 2; j < count; j++)
        best = fabs(row[j]) > fabs(row[best]) ? j : best;
    return count > 1 && fabs(*row) < PIVOT_BOUND * fabs(row[best]) ? best : 0;
}

/* Brings a block to the corner, and gives its size. `pivot` is the rival, and then the row that
 * became the block's last. */
static int64_t take_block(DoubleMatrix a, int64_t *pivot) {
    int64_t row = *pivot;
    double in_column = fabs(*entry(a, 0, row)), in_row = 0;
    for (int64_t j = 0; j < a.columns; j++)
        in_row = j == row ? in_row : fmax(in_row, fabs(*symmetric_entry(a, row, j)));
    if (fabs(*a.data) >= PIVOT_BOUND * in_column * (in_column / in_row)) {
        *pivot = 0;
        return 1;
    }
    int64_t last = fabs(*entry(a, row, row)) >= PIVOT_BOUND * in_row ? 0 : 1;
    for (int64_t j = 0; j < a.columns; j++)
        if (j != last && j != row)
            trade_doubles(symmetric_entry(a, last, j), symmetric_entry(a, row, j));
    trade_doubles(entry(a, last, last), entry(a, row, row));
    return last + 1;
}

static void mirror_upper(DoubleMatrix to, DoubleMatrix from) {
    for (int64_t i = 0; i < from.rows; i++)
        for (int64_t j = i; j < from.columns; j++)
            *entry(to, i, j) = *entry(to, j, i) = *entry(from, i, j);
}

void factor_ldl(const Factoring *f) {
    int64_t n = f->in[0].rows;
    Indefinite s = {f, f->out[0], {f->scratch, PANEL_COLUMNS, n, n, 1}, 0};
    double *info = f->out[2].data;
    mirror_upper(s.u, flipped(f->in[0]));
    *info = 0;
    for (int64_t k = 0, size; k < n; k += size) {
        if (k - s.first == PANEL_COLUMNS)
            catch_up(&s, k);
        DoubleMatrix a = trailing(s.u, k, k), own = submatrix(a, 0, 0, 1, n - k);
        DoubleMatrix tried = submatrix(s.undivided, k - s.first, k, 1, n - k);
        copy_whole(tried, own);
        take_pending(&s, k, tried, k);
        int64_t pivot = rival_of(tried.data, n - k);
        if (pivot) {
            catch_up(&s, k);
            size = take_block(a, &pivot);
            for (int64_t i = 0; i < size; i++)
                copy_whole(submatrix(s.undivided, i, k, 1, n - k), submatrix(a, i, 0, 1, n - k));
        } else {
            size = 1;
            copy_whole(own, tried);
        }
        for (int64_t i = k; i < k + size; i++)
            f->out[1].data[i] = (double)(size == 1 ? k + pivot + 1 : -(k + pivot + 1));
        if (size == 2 || fabs(*a.data) > 0)
            divide_rows(f, submatrix(a, 0, size, size, n - k - size),
                        flipped(submatrix(a, 0, 0, size, size)));
        else if (*info == 0)
            *info = (double)(k + 1);
    }
    mirror_upper(s.u, s.u);
}

static int64_t ldl_block(const double *pivots, int64_t k) {
    return pivots[k] < 0 ? 2 : 1;
}

/* Once each exchange is applied to the columns before it too, L is an ordinary triangle. */
void factor_solve_ldl(const Factoring *f) {
    DoubleMatrix a = f->in[0], x = f->out[0], l = a;
    const double *pivots = f->in[1].data;
    l.data = f->scratch;
    copy_whole(l, a);
    copy_whole(x, f->in[2]);
    for (int64_t k = 0; k < a.rows; k += ldl_block(pivots, k)) {
        int64_t last = k + ldl_block(pivots, k) - 1, other = (int64_t)fabs(pivots[k]) - 1;
        exchange_rows(x, last, other);
        exchange_rows(submatrix(l, 0, 0, l.rows, k), last, other);
        *entry(l, last, k) = 0;
        *entry(l, k, k) = *entry(l, last, last) = 1;
    }
    solve_triangle(f, l, x, false);
    for (int64_t k = 0, size; k < a.rows; k += size) {
        size = ldl_block(pivots, k);
        divide_rows(f, submatrix(x, k, 0, size, x.columns), submatrix(a, k, k, size, size));
    }
    solve_triangle(f, flipped(l), x, true);
    for (int64_t last = a.rows - 1; last >= 0; last -= ldl_block(pivots, last))
        exchange_rows(x, last, (int64_t)fabs(pivots[last]) - 1);
}
