/* Operators that look elements up among others: searchsorted, bucketize and isin. */
#include "import/graph/converter.h"

#include <math.h>

/* The row's kind names the boundaries. */
static Value *search(Call *c) {
    Dtype dtype = common_dtype(c, "self", c->row->kind);
    Value *x = arg_as(c, "self", dtype), *boundaries = arg_as(c, c->row->kind, dtype);
    bool right = arg_bool(c, "right", false) || strcmp(arg_text(c, "side", ""), "right") == 0;
    if (arg_given(c, "sorter"))
        boundaries = build_gather(c->b, boundaries, wrap_axis(c, -1, boundaries->rank),
                                  arg_as(c, "sorter", RUSH_I64));
    return as_result(c, build_search(c->b, boundaries, x, right));
}

/* An element is in the set if it equals the first member that is not below it. */
static Value *found_by_search(Builder *b, Value *x, Value *set) {
    Size count = size_of(b, set, 0);
    Value *order, *sorted = build_sort(b, set, 0, false, count, &order), *boundaries = sorted;
    if (dtype_is_float(set->dtype)) /* a NaN would lead the search astray */
        boundaries = build_masked(b, sorted, build_unary(b, "isnan", sorted), INFINITY);
    Value *places = build_search(b, boundaries, x, false);
    Value *members = build_take(b, build_pad_axis(b, sorted, 0, SIZE(0), SIZE(1)), 0, places);
    return build_binary(b, "and", build_binary(b, "eq", members, x),
                        build_binary(b, "lt", places, size_value(b, count)));
}

static Value *is_in(Call *c) {
    Builder *b = c->b;
    Dtype dtype = common_dtype(c, "0", "1");
    Value *x = arg_as(c, "0", dtype), *set = build_vector(b, arg_as(c, "1", dtype)), *found;
    if (ELEMENTS(set) == 1) {
        found = build_binary(b, "eq", x, build_squeeze(b, set, 0));
    } else if (are_few_pairs(set, x) || ELEMENTS(x) == 1) {
        Value *matches = build_binary(b, "eq", build_unsqueeze(b, x, x->rank), set);
        found = build_reduce(b, "sum", matches, 1U << x->rank, false);
    } else {
        found = found_by_search(b, x, set);
    }
    return arg_bool(c, "invert", false) ? build_unary(b, "not", found) : found;
}

const Converter search_converters[] = {
    {OPS("aten.bucketize.Tensor", "aten.bucketize.Scalar"), search, "search", "boundaries"},
    {OPS("aten.searchsorted.Tensor", "aten.searchsorted.Scalar"), search, "search",
     "sorted_sequence"},
    {OPS("aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor"), is_in,
     "binary sort search index"},
    {0},
};
