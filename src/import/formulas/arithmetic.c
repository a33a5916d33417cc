#include "import/formulas/arithmetic.h"

#include <math.h>

Dtype working_dtype(Dtype dtype) {
    return dtype == RUSH_F16 || dtype == RUSH_BF16 ? RUSH_F32 : dtype;
}

Dtype widest_dtype(Dtype dtype) {
    return dtype_is_complex(dtype) ? RUSH_C128 : RUSH_F64;
}

Value *build_where(Builder *b, Value *condition, Value *x, Value *y) {
    return build(b, &op_select, IN(condition, x, y), NO_ATTRS);
}

Value *build_masked(Builder *b, Value *x, Value *condition, double number) {
    return build_where(b, condition, build_real(b, x->dtype, number), x);
}

Value *build_clamp(Builder *b, Value *x, Value *low, Value *high) {
    return build(b, &op_clamp, IN(x, low, high), NO_ATTRS);
}

Value *build_from_one(Builder *b, Value *x) {
    return build_sub(b, build_real(b, x->dtype, 1), x);
}

Value *build_reduce(Builder *b, const char *kind, Value *x, unsigned axes, bool keepdim) {
    int64_t list[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (axes >> axis & 1)
            list[count++] = axis;
    return build(
        b, &op_reduce, IN(x),
        ATTRS(A_TEXT("kind", kind), A_INTS("axes", list, count), A_INT("keepdim", keepdim)));
}

Value *build_reduce_span(Builder *b, const char *kind, Value *x, int first, int last,
                         bool keepdim) {
    unsigned axes = 0;
    for (int axis = 0; axis < x->rank; axis++)
        axes |= (unsigned)(axis >= first && axis <= last) << axis;
    return build_reduce(b, kind, x, axes, keepdim);
}

Value *build_scan(Builder *b, const char *kind, Value *x, int axis) {
    return build(b, &op_scan, IN(x), ATTRS(A_TEXT("kind", kind), A_INT("axis", axis)));
}

Value *build_sort(Builder *b, Value *x, int axis, bool descending, Size count, Value **positions) {
    Value *sorted[2];
    build_outputs(
        b, &op_sort, IN(x),
        ATTRS(A_INT("axis", axis), A_INT("descending", descending), attr_size(b, "count", count)),
        sorted, 2);
    *positions = sorted[1];
    return sorted[0];
}

Value *build_sign_bit(Builder *b, Value *x) {
    size_t size = rush_dtype_size(x->dtype);
    Dtype bits = size == 8 ? RUSH_I64 : size == 4 ? RUSH_I32 : RUSH_I16;
    return build_by(b, "lt", build_bits_as(b, x, bits), 0);
}

Value *build_linear(Builder *b, Value *x, Value *weight, Value *bias) {
    return build(b, &op_matmul, IN(x, weight, bias), ATTRS(A_INT("transpose_b", true)));
}

void build_check(Builder *b, Value *condition, const char *message) {
    build_outputs(b, &op_check, IN(condition), ATTRS(A_TEXT("message", message)), NULL, 0);
}

/* Scaled by the longer side, so that no square overflows. An infinite side outweighs a NaN. */
Value *build_hypotenuse(Builder *b, Value *x, Value *y) {
    Value *longer = build_binary(b, "max", x, y);
    Value *ratio = build_div(b, build_binary(b, "min", x, y), longer);
    ratio = build_masked(b, ratio, build_by(b, "eq", longer, 0), 0);
    Value *factor = build_unary(b, "sqrt", build_by(b, "add", build_mul(b, ratio, ratio), 1));
    Value *infinite = build_binary(b, "or", build_unary(b, "isinf", x), build_unary(b, "isinf", y));
    return build_masked(b, build_mul(b, longer, factor), infinite, INFINITY);
}

Value *build_random(Builder *b, const char *kind, Dtype dtype, const Size *shape, size_t rank) {
    return build(
        b, &op_random, NO_INPUTS,
        ATTRS(A_TEXT("kind", kind), A_INT("dtype", dtype), attr_sizes(b, "shape", shape, rank)));
}
