/* Triangular factors, and substitution in them. Pivots count from 1, as in LAPACK, and a factor's
 * last result is LAPACK's `info`: 0, or the first pivot that failed. */
#include "ops/linalg/matrix.h"

static void note_failure(Matrix info, int64_t k) {
    if (AT(info, 0, 0) == 0)
        AT(info, 0, 0) = (double)(k + 1);
}

/* Takes from the rows of `x` after the `count` at `k` their multiples in `factors`. */
static void eliminate(Matrix x, Matrix factors, int64_t k, int64_t count) {
    matrix_add_product(corner(x, k + count, 0), -1,
                       block(factors, k + count, k, x.rows - k - count, count),
                       block(x, k, 0, count, x.columns));
}

Status linalg_lu(const LinalgProblem *p) {
    Matrix a = p->out[0], pivots = p->out[1];
    matrix_copy(a, p->in[0]);
    for (int64_t k = 0; k < pivots.rows; k++) {
        int64_t pivot = k + largest_row(column_from(a, k, k));
        AT(pivots, k, 0) = (double)(pivot + 1);
        swap_rows(a, k, pivot);
        if (AT(a, k, k) == 0)
            note_failure(p->out[2], k);
        else
            matrix_divide(column_from(a, k + 1, k), AT(a, k, k));
        eliminate(corner(a, 0, k + 1), a, k, 1);
    }
    return NULL;
}

static Status check_pivot(double pivot, int64_t rows) {
    REQUIRE(pivot >= 1 && pivot <= (double)rows, "the pivot %g is not from 1 to %" PRId64, pivot,
            rows);
    return NULL;
}

/* The option undoes the exchanges. */
Status linalg_swap(const LinalgProblem *p) {
    Matrix pivots = p->in[0], x = p->out[0];
    REQUIRE(pivots.rows <= x.rows, "there are more pivots than rows");
    matrix_copy(x, p->in[1]);
    for (int64_t step = 0; step < pivots.rows; step++) {
        int64_t k = p->option ? pivots.rows - 1 - step : step;
        double pivot = creal(AT(pivots, k, 0));
        TRY(check_pivot(pivot, x.rows));
        swap_rows(x, k, (int64_t)pivot - 1);
    }
    return NULL;
}

Status linalg_cholesky(const LinalgProblem *p) {
    Matrix a = p->in[0], l = p->out[0];
    for (int64_t k = 0; k < a.rows; k++) {
        Matrix column = column_from(l, k, k), row = block(l, k, 0, 1, k),
               saved = block(a, 0, k, k, 1);
        matrix_copy(column, column_from(a, k, k));
        matrix_copy(saved, transposed(row));
        matrix_conjugate(saved);
        matrix_add_product(column, -1, block(l, k, 0, column.rows, k), saved);
        double square = creal(AT(l, k, k));
        if (!(square > 0)) {
            note_failure(p->out[1], k);
            break;
        }
        AT(l, k, k) = sqrt(square);
        matrix_divide(corner(column, 1, 0), sqrt(square));
    }
    return NULL;
}

static Matrix upside_down(Matrix m) {
    return (Matrix){&AT(m, m.rows - 1, 0), m.rows, m.columns, -m.down, m.across};
}

/* The option reads the upper triangle, which is the lower one from the other end. */
Status linalg_solve(const LinalgProblem *p) {
    Matrix a = p->in[0], x = p->out[0];
    matrix_copy(x, p->in[1]);
    if (p->option) {
        a = transposed(upside_down(transposed(upside_down(a))));
        x = upside_down(x);
    }
    for (int64_t k = 0; k < a.rows; k++) {
        matrix_divide(block(x, k, 0, 1, x.columns), AT(a, k, k));
        eliminate(x, a, k, 1);
    }
    return NULL;
}

/* ---- Symmetric matrices that are not definite. The option makes them Hermitian. ---- */

/* x = inverse(d) x, where `d` has one or two rows, and only its lower triangle counts. */
static void divide_by_block(Matrix x, Matrix d, bool hermitian) {
    if (d.rows == 1) {
        matrix_divide(x, hermitian ? creal(AT(d, 0, 0)) : AT(d, 0, 0));
        return;
    }
    /* Each equation is first divided by its other element, which the pivoting made the largest. */
    Complex below = AT(d, 1, 0), above = hermitian ? conj(below) : below;
    Complex first = over(AT(d, 0, 0), above), second = over(AT(d, 1, 1), below);
    Complex determinant = times(first, second) - 1;
    for (int64_t j = 0; j < x.columns; j++) {
        Complex top = over(AT(x, 0, j), above), bottom = over(AT(x, 1, j), below);
        AT(x, 0, j) = over(times(second, top) - bottom, determinant);
        AT(x, 1, j) = over(times(first, bottom) - top, determinant);
    }
}

/* Bunch and Kaufman's choice. Gives the size of the block, and the row that becomes its last. */
static int64_t choose_block(Matrix a, int64_t *pivot) {
    const double bound = (1 + sqrt(17)) / 8;
    *pivot = 0;
    if (a.rows == 1)
        return 1;
    int64_t row = 1 + largest_row(column_from(a, 1, 0));
    double own = magnitude(AT(a, 0, 0)), in_column = magnitude(AT(a, row, 0)), in_row = 0;
    if (!(own < bound * in_column))
        return 1;
    for (int64_t j = 0; j < a.columns; j++)
        in_row = j == row ? in_row : fmax(in_row, magnitude(AT(a, row, j)));
    if (own >= bound * in_column * (in_column / in_row))
        return 1;
    *pivot = row;
    return magnitude(AT(a, row, row)) >= bound * in_row ? 1 : 2;
}

Status linalg_ldl(const LinalgProblem *p) {
    matrix_copy(p->out[0], p->in[0]);
    for (int64_t k = 0, size, pivot; k < p->in[0].rows; k += size) {
        Matrix a = corner(p->out[0], k, k);
        matrix_mirror(a, p->option);
        size = choose_block(a, &pivot);
        swap_rows(a, size - 1, pivot);
        swap_columns(a, size - 1, pivot);
        for (int64_t i = k; i < k + size; i++)
            AT(p->out[1], i, 0) = (double)(size == 1 ? k + pivot + 1 : -(k + pivot + 1));
        if (size == 1 && !(magnitude(AT(a, 0, 0)) > 0)) {
            note_failure(p->out[2], k);
            continue;
        }
        Matrix rows = block(a, 0, size, size, a.rows - size);
        Matrix columns = block(a, size, 0, a.rows - size, size);
        divide_by_block(rows, block(a, 0, 0, size, size), p->option);
        eliminate(corner(a, 0, size), a, 0, size);
        matrix_copy(columns, transposed(rows));
        if (p->option)
            matrix_conjugate(columns);
    }
    return NULL;
}

/* The pivots of a block of two are both negative. */
static int64_t block_size(Matrix pivots, int64_t k) {
    return creal(AT(pivots, k, 0)) < 0 ? 2 : 1;
}

Status linalg_ldl_solve(const LinalgProblem *p) {
    Matrix a = p->in[0], pivots = p->in[1], x = p->out[0];
    matrix_copy(x, p->in[2]);
    for (int64_t k = 0, size; k < a.rows; k += size) {
        size = block_size(pivots, k);
        REQUIRE(size == 1 || (k + 1 < a.rows && AT(pivots, k + 1, 0) == AT(pivots, k, 0)),
                "a negative pivot is not one of a pair");
        double pivot = fabs(creal(AT(pivots, k, 0)));
        TRY(check_pivot(pivot, a.rows));
        swap_rows(x, k + size - 1, (int64_t)pivot - 1);
        eliminate(x, a, k, size);
        divide_by_block(block(x, k, 0, size, x.columns), block(a, k, k, size, size), p->option);
    }
    if (p->option)
        matrix_conjugate(a);
    for (int64_t end = a.rows, size; end > 0; end -= size) {
        size = block_size(pivots, end - 1);
        matrix_add_product(block(x, end - size, 0, size, x.columns), -1,
                           transposed(block(a, end, end - size, a.rows - end, size)),
                           corner(x, end, 0));
        swap_rows(x, end - 1, (int64_t)fabs(creal(AT(pivots, end - 1, 0))) - 1);
    }
    return NULL;
}
