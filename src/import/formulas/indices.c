#include "import/formulas/indices.h"
#include "ops/element.h"

#include <math.h>

Value *build_take(Builder *b, Value *x, int axis, Value *indices) {
    return build(b, &op_index, IN(x, indices), ATTRS(A_INT("axis", axis)));
}

Value *build_tally(Builder *b, Value *bins, Value *amounts, Size count) {
    Value *zeros = build_zeros(b, amounts->dtype, &count, 1);
    return build_add_at(b, zeros, 0, bins, amounts);
}

Value *build_iota(Builder *b, Size count) {
    return build(b, &op_iota, NO_INPUTS, ATTRS(attr_size(b, "count", count)));
}

Value *build_gather(Builder *b, Value *x, int axis, Value *indices) {
    return build(b, &op_gather, IN(x, indices), ATTRS(A_INT("axis", axis)));
}

Value *build_add_at(Builder *b, Value *x, int axis, Value *indices, Value *values) {
    return build(b, &op_index_put, IN(x, values, indices),
                 ATTRS(A_INT("axis", axis), A_INT("accumulate", true)));
}

Value *build_nonzero(Builder *b, Value *x) {
    /* A backend compares faster than the runtime, which then reads eight answers at a time. */
    return build(b, &op_nonzero, IN(build_convert(b, x, RUSH_BOOL)), NO_ATTRS);
}

Value *build_scatter(Builder *b, const char *kind, Value *x, int axis, Value *indices,
                     Value *values) {
    return build(b, &op_scatter, IN(x, indices, values),
                 ATTRS(A_INT("axis", axis), A_TEXT("kind", kind)));
}

Value *build_count_marks(Builder *b, Value *marks, Size count) {
    Value *steps = build_tally(b, marks, build_int(b, RUSH_I64, 1), size_add(b, count, SIZE(1)));
    return build_head(b, build_scan(b, "sum", steps, 0), 0, count);
}

bool are_few_pairs(const Value *others, const Value *x) {
    enum { FEW = 32, FEW_PAIRS = 1 << 16 };
    int64_t count = others->rank ? others->shape[others->rank - 1] : UNKNOWN;
    return count != UNKNOWN && count <= FEW && ELEMENTS(x) != UNKNOWN &&
           count * ELEMENTS(x) <= FEW_PAIRS;
}

/* One NaN among the boundaries sends a binary search past smaller ones, and a count never. */
bool may_have_nan(const Value *x) {
    if (!dtype_is_float(x->dtype))
        return false;
    for (int64_t i = 0; x->data && i < ELEMENTS(x); i++)
        if (isnan(load_real(x->data, x->dtype, i)))
            return true;
    return !x->data;
}

Value *build_search(Builder *b, Value *boundaries, Value *x, bool right) {
    if (!are_few_pairs(boundaries, x) || may_have_nan(boundaries)) {
        Dtype dtype = dtype_is_float(x->dtype) ? working_dtype(x->dtype)
                      : x->dtype == RUSH_I64   ? RUSH_I64
                                               : RUSH_I32;
        return build(b, &op_search,
                     IN(build_convert(b, boundaries, dtype), build_convert(b, x, dtype)),
                     ATTRS(A_INT("right", right)));
    }
    if (boundaries->rank > 1)
        boundaries = build_unsqueeze(b, boundaries, boundaries->rank - 1);
    Value *ahead = build_binary(b, right ? "gt" : "ge", boundaries, build_unsqueeze(b, x, x->rank));
    Value *passed = build_convert(b, build_unary(b, "not", ahead), RUSH_I32);
    return build_convert(b, build_reduce(b, "sum", passed, 1U << x->rank, false), RUSH_I64);
}
