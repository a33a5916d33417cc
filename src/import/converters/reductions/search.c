/* Operators that look elements up among others: searchsorted, bucketize and isin. */
#include "import/graph/converter.h"

/* The row's kind names the boundaries. Counting them needs no `sorter`. */
static Value *search(Call *c) {
    Dtype dtype = common_dtype(c, "self", c->row->kind);
    Value *x = arg_as(c, "self", dtype), *boundaries = arg_as(c, c->row->kind, dtype);
    bool right = arg_bool(c, "right", false) || strcmp(arg_text(c, "side", ""), "right") == 0;
    return as_result(c, build_search(c->b, boundaries, x, right));
}

static Value *is_in(Call *c) {
    Builder *b = c->b;
    Dtype dtype = common_dtype(c, "0", "1");
    Value *x = arg_as(c, "0", dtype), *set = build_vector(b, arg_as(c, "1", dtype)), *found;
    if (are_few(set) || !x->rank) {
        Value *matches = build_binary(b, "eq", build_unsqueeze(b, x, x->rank), set);
        found = build_reduce(b, "sum", matches, 1U << x->rank, false);
    } else {
        Value *between =
            build_binary(b, "lt", build_search(b, set, x, false), build_search(b, set, x, true));
        found = build_binary(b, "and", between, build_binary(b, "eq", x, x));
    }
    return arg_bool(c, "invert", false) ? build_unary(b, "not", found) : found;
}

const Converter search_converters[] = {
    {OPS("aten.bucketize.Tensor", "aten.bucketize.Scalar"), search, "binary reduce", "boundaries"},
    {OPS("aten.searchsorted.Tensor", "aten.searchsorted.Scalar"), search, "binary reduce",
     "sorted_sequence"},
    {OPS("aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor"), is_in,
     "binary reduce"},
    {0},
};
