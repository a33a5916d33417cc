#include "import/formulas/indices.h"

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
    return build(b, &op_nonzero, IN(x), NO_ATTRS);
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

bool are_few(const Value *x) {
    enum { FEW = 32 };
    return x->rank && x->shape[x->rank - 1] != UNKNOWN && x->shape[x->rank - 1] <= FEW;
}

/* Sorts both together, and counts the boundaries along the way. The sort is stable, so ties are
 * settled by which comes first. */
static Value *search_by_sorting(Builder *b, Value *boundaries, Value *x, bool right) {
    int axis = x->rank - 1;
    Value *first = right ? boundaries : x, *order;
    Value *both = build_concat(b, IN(first, right ? x : boundaries), axis);
    Size split = size_of(b, first, axis);
    build_sort(b, both, axis, false, size_of(b, both, axis), &order);
    Value *is_boundary = build_binary(b, right ? "lt" : "ge", order, size_value(b, split));
    Value *counts = build_scan(b, "sum", build_convert(b, is_boundary, RUSH_I64), axis);
    counts = build_scatter(b, "set", counts, axis, order, counts);
    return build_span(b, counts, axis, right ? split : SIZE(0), right ? SIZE(INT64_MAX) : split);
}

Value *build_search(Builder *b, Value *boundaries, Value *x, bool right) {
    if (!are_few(boundaries)) {
        Value *lines = boundaries->rank > 1 ? x : build_vector(b, x);
        return build_reshape_as(b, search_by_sorting(b, boundaries, lines, right), x);
    }
    if (boundaries->rank > 1)
        boundaries = build_unsqueeze(b, boundaries, boundaries->rank - 1);
    Value *ahead = build_binary(b, right ? "gt" : "ge", boundaries, build_unsqueeze(b, x, x->rank));
    Value *passed = build_convert(b, build_unary(b, "not", ahead), RUSH_I32);
    return build_convert(b, build_reduce(b, "sum", passed, 1U << x->rank, false), RUSH_I64);
}
