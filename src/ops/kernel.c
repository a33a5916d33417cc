#include "ops/kernel.h"

void get_reals(double *to, const Tensor *x, int64_t first, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = get_real(x, first + i * stride);
}

double *widen(Arena *arena, const Tensor *x) {
    int64_t count = ELEMENTS(x);
    double *reals = arena_data(arena, count * sizeof *reals);
    if (reals)
        get_reals(reals, x, 0, 1, count);
    return reals;
}

double dot_product(const double *a, const double *b, int64_t count) {
    /* Separate sums, so that one addition need not wait for the last. */
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        sums[0] += a[i] * b[i];
        sums[1] += a[i + 1] * b[i + 1];
        sums[2] += a[i + 2] * b[i + 2];
        sums[3] += a[i + 3] * b[i + 3];
    }
    double sum = sums[0] + sums[1] + sums[2] + sums[3];
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

int compare_elements(const Tensor *x, int64_t i, int64_t j) {
    if (!dtype_is_float(x->dtype)) {
        int64_t a = get_int(x, i), b = get_int(x, j);
        return (a > b) - (a < b);
    }
    double a = get_real(x, i), b = get_real(x, j);
    return isnan(a) || isnan(b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
}

Lines lines_along(const Tensor *x, int axis) {
    return (Lines){shape_elements(x->shape, axis), x->shape[axis],
                   shape_elements(x->shape + axis + 1, x->rank - axis - 1)};
}

Cursor cursor_over(View view, const int64_t *shape, int rank) {
    Cursor cursor = {.view.offset = view.offset};
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 1)
            continue;
        cursor.view.strides[cursor.rank] = view.strides[axis];
        cursor.shape[cursor.rank++] = shape[axis];
    }
    return cursor;
}

View view_broadcast(const View *view, const int64_t *shape, int rank, int to_rank) {
    View result = {.offset = view->offset};
    for (int axis = 0; axis < rank; axis++)
        result.strides[to_rank - rank + axis] = shape[axis] == 1 ? 0 : view->strides[axis];
    return result;
}

Cursor cursor_broadcast(const Tensor *x, const Tensor *to) {
    View dense = view_row_major(x->shape, x->rank);
    return cursor_over(view_broadcast(&dense, x->shape, x->rank, to->rank), to->shape, to->rank);
}

Cursor matrix_cursor(const Tensor *x, const Tensor *y) {
    View dense = view_row_major(x->shape, x->rank);
    return cursor_over(view_broadcast(&dense, x->shape, x->rank, y->rank), y->shape, y->rank - 2);
}
