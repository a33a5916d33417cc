#include "import/formulas/matrices.h"

#include <math.h>

Factors build_factors(Builder *b, const char *kind, Inputs operands, size_t count) {
    Factors factors = {0};
    build_outputs(b, &op_linalg, operands, ATTRS(A_TEXT("kind", kind)), factors.of, count);
    return factors;
}

Value *build_linalg(Builder *b, const char *kind, Inputs operands) {
    return build_factors(b, kind, operands, 1).of[0];
}

void build_check_info(Builder *b, Value *info, const char *message) {
    build_check(b, build_by(b, "eq", info, 0), message);
}

Value *build_axes_last(Builder *b, Value *x, Ints axes) {
    int64_t order[MAX_RANK + 1];
    unsigned moved = 0;
    size_t count = 0;
    for (size_t i = 0; i < axes.count; i++)
        moved |= 1U << axes.items[i];
    for (int axis = 0; axis < x->rank; axis++)
        if (!(moved >> axis & 1))
            order[count++] = axis;
    memcpy(order + count, axes.items, axes.count * sizeof *order);
    return build_permute(b, x, order);
}

Size rows_of(Builder *b, Value *a) {
    return size_of(b, a, a->rank - 2);
}

Size columns_of(Builder *b, Value *a) {
    return size_of(b, a, a->rank - 1);
}

Value *build_column(Builder *b, Value *vector, Dtype dtype) {
    return build_convert(b, build_unsqueeze(b, vector, vector->rank), dtype);
}

Value *build_from_column(Builder *b, Value *column) {
    return build_squeeze(b, column, column->rank - 1);
}

Value *build_number(Builder *b, Value *matrix) {
    return build_from_column(b, build_from_column(b, matrix));
}

Value *build_batch(Builder *b, Value *x, Value *like, Size rows, Size columns) {
    Size shape[MAX_RANK];
    if (like->rank < 2)
        return builder_fail(b, fail(RUSH_INVALID_ARGUMENT, "%s is no matrix", SHAPE_TEXT(like)));
    sizes_of(b, like, shape);
    shape[like->rank - 2] = rows;
    shape[like->rank - 1] = columns;
    return build_expand(b, x, shape, like->rank);
}

Value *build_identity(Builder *b, Dtype dtype, Size rows, Size columns) {
    return build_convert(b, build_compare_diagonals(b, "eq", rows, columns, SIZE(0)), dtype);
}

Value *build_main_diagonal(Builder *b, Value *a) {
    return build_diagonal(b, a, a->rank - 2, a->rank - 1, 0);
}

Value *build_unit_diagonal(Builder *b, Value *a) {
    Size rows = rows_of(b, a);
    return build_masked(b, a, build_identity(b, RUSH_BOOL, rows, columns_of(b, a)), 1);
}

Value *build_product(Builder *b, Value *x, Value *y) {
    return build(b, &op_matmul, IN(x, y, NULL), NO_ATTRS);
}

Value *build_recomposed(Builder *b, Value *u, Value *weights, Value *v) {
    weights = build_convert(b, weights, v->dtype);
    return build_product(b, u, build_mul(b, build_adjoint(b, v), weights));
}

Value *build_lu_solve(Builder *b, Factors lu, Value *y, bool adjoint) {
    Value *a = adjoint ? build_adjoint(b, lu.of[0]) : lu.of[0], *unit = build_unit_diagonal(b, a);
    if (!adjoint)
        y = build_linalg(b, "swap", IN(lu.of[1], y));
    y = build_linalg(b, "solve_lower", IN(adjoint ? a : unit, y));
    y = build_linalg(b, "solve_upper", IN(adjoint ? unit : a, y));
    return adjoint ? build_linalg(b, "unswap", IN(lu.of[1], y)) : y;
}

Value *build_inverse(Builder *b, Value *a, Value **info) {
    Factors lu = build_factors(b, "lu", IN(a), 3);
    Size n = rows_of(b, a);
    *info = lu.of[2];
    return build_lu_solve(b, lu, build_identity(b, a->dtype, n, n), false);
}

Value *build_singular_values(Builder *b, Value *a) {
    return build_cast(b, build_from_column(b, build_linalg(b, "svdvals", IN(a))), RUSH_F64);
}

Value *build_norm(Builder *b, Value *x, double order, unsigned axes, bool keepdim) {
    if (order == 2)
        return build_unary(b, "sqrt",
                           build_reduce(b, "sum", build_squared_length(b, x), axes, keepdim));
    if (order == 0)
        return build_reduce(b, "sum",
                            build_convert(b, build_by(b, "ne", x, 0), dtype_part(x->dtype)), axes,
                            keepdim);
    Value *magnitude = build_unary(b, "abs", x);
    if (order == 1 || (isinf(order) && ELEMENTS(x) == 0))
        return build_reduce(b, "sum", magnitude, axes, keepdim);
    if (isinf(order))
        return build_reduce(b, order > 0 ? "max" : "min", magnitude, axes, keepdim);
    Value *sum = build_reduce(b, "sum", build_by(b, "pow", magnitude, order), axes, keepdim);
    return build_by(b, "pow", sum, 1 / order);
}

Value *build_compare_diagonals(Builder *b, const char *kind, Size rows, Size columns,
                               Size diagonal) {
    Value *row = build_add(b, build_iota(b, rows), size_value(b, diagonal));
    return build_binary(b, kind, build_iota(b, columns), build_unsqueeze(b, row, 1));
}

Value *build_triangle(Builder *b, const char *kind, Value *x, Size diagonal) {
    Size rows = size_of(b, x, x->rank - 2), columns = size_of(b, x, x->rank - 1);
    Value *kept = build_compare_diagonals(b, kind, rows, columns, diagonal);
    return build_where(b, kept, x, build_int(b, x->dtype, 0));
}
