#include "import/formulas/formulas.h"

#include <math.h>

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

/* Scaled by the longer side, so that no square overflows. An infinite side outweighs a NaN. */
Value *build_hypotenuse(Builder *b, Value *x, Value *y) {
    Value *longer = build_binary(b, "max", x, y);
    Value *ratio = build_binary(b, "div", build_binary(b, "min", x, y), longer);
    ratio = build_masked(b, ratio, build_by(b, "eq", longer, 0), 0);
    Value *factor =
        build_unary(b, "sqrt", build_by(b, "add", build_binary(b, "mul", ratio, ratio), 1));
    Value *infinite = build_binary(b, "or", build_unary(b, "isinf", x), build_unary(b, "isinf", y));
    return build_masked(b, build_binary(b, "mul", longer, factor), infinite, INFINITY);
}

Value *build_random(Builder *b, const char *kind, Dtype dtype, const Size *shape, size_t rank) {
    return build(
        b, &op_random, NO_INPUTS,
        ATTRS(A_TEXT("kind", kind), A_INT("dtype", dtype), attr_sizes(b, "shape", shape, rank)));
}

Value *build_compare_diagonals(Builder *b, const char *kind, Size rows, Size columns,
                               Size diagonal) {
    Value *row = build_binary(b, "add", build_iota(b, rows), size_value(b, diagonal));
    return build_binary(b, kind, build_iota(b, columns), build_unsqueeze(b, row, 1));
}

Value *build_triangle(Builder *b, const char *kind, Value *x, Size diagonal) {
    Size rows = size_of(b, x, x->rank - 2), columns = size_of(b, x, x->rank - 1);
    Value *kept = build_compare_diagonals(b, kind, rows, columns, diagonal);
    return build_where(b, kept, x, build_int(b, x->dtype, 0));
}
