/* Operators that look elements up among others: searchsorted, isin and histograms. */
#include "import/converters/reductions/search.h"

#include "import/graph/registry.h"

/* Up to so many, comparing each element with each is cheaper than sorting. */
enum { FEW = 32 };

static bool are_few(const Value *x) {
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
    counts = build(b, &op_scatter, IN(counts, order, counts),
                   ATTRS(A_INT("axis", axis), A_TEXT("kind", "set")));
    return build_slice(b, counts, axis, right ? split : SIZE(0), right ? SIZE(INT64_MAX) : split,
                       SIZE(1));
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

/* The row's kind names the boundaries. Counting them needs no `sorter`. */
static Value *search(Call *c) {
    Dtype dtype = common_dtype(c, "self", c->row->kind);
    Value *x = arg_as(c, "self", dtype), *boundaries = arg_as(c, c->row->kind, dtype);
    bool right = arg_bool(c, "right", false) || strcmp(arg_text(c, "side", ""), "right") == 0;
    return build_convert(c->b, build_search(c->b, boundaries, x, right), c->dtype);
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

/* ---- Histograms ---- */

/* Over `range`, or else over the points. A range of no width is made 1 wide. */
static Value *even_edges(Call *c, Value *column, size_t index, int64_t bins) {
    Builder *b = c->b;
    Reals range = arg_reals(c, "range");
    bool is_given = 2 * index + 1 < range.count;
    Value *ends[2];
    for (size_t i = 0; i < 2; i++)
        ends[i] =
            is_given || ELEMENTS(column) == 0
                ? build_real(b, RUSH_F64, is_given ? range.items[2 * index + i] : (double)i)
                : build_convert(b, build_reduce(b, i ? "max" : "min", column, 1, false), RUSH_F64);
    Value *margin = build_convert(b, build_binary(b, "eq", ends[0], ends[1]), RUSH_F64);
    Value *low = build_binary(b, "sub", ends[0], build_by(b, "mul", margin, 0.5));
    Value *high = build_binary(b, "add", ends[1], build_by(b, "mul", margin, 0.5));
    Value *numbers =
        build_convert(b, build_iota(b, size_binary(b, "add", SIZE(bins), SIZE(1))), RUSH_F64);
    Value *shares = build_by(b, "div", numbers, (double)bins);
    Value *edges = build_binary(b, "mul", shares, build_binary(b, "sub", high, low));
    edges = build_where(b, build_by(b, "eq", shares, 1), high, build_binary(b, "add", edges, low));
    return build_convert(b, edges, column->dtype);
}

static Value *edges_of(Call *c, Value *column, size_t index) {
    if (c->row->option) {
        Inputs given = arg_tensors(c, "bins");
        return require(c, index < given.count && given.values[index],
                       "it lacks the edges of an axis")
                   ? given.values[index]
                   : column;
    }
    Ints bins = arg_ints(c, "bins");
    return even_edges(c, column, index, bins.count ? bins.items[bins.count > 1 ? index : 0] : 100);
}

/* The counts, then the edges of each axis. A row with a kind takes points of several coordinates,
 * and one with the option takes its edges as tensors. A last bin includes its upper edge. */
static Value *histogram(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    int rank = c->declared->rank;
    x = c->row->kind ? build_flatten(b, x, 0, x->rank - 2)
                     : build_unsqueeze(b, build_vector(b, x), 1);
    Value *cells = build_int(b, RUSH_I64, 0), *inside = build_int(b, RUSH_BOOL, true);
    Value *volumes = build_real(b, c->dtype, 1);
    Size shape[MAX_RANK], total = SIZE(1);
    for (int axis = 0; axis < rank; axis++) {
        Value *column = build_pick(b, x, 1, SIZE(axis)), *edges = edges_of(c, column, axis);
        give(c, 1 + axis, edges);
        Value *lower = build_slice(b, edges, 0, SIZE(0), SIZE(-1), SIZE(1));
        Value *upper = build_slice(b, edges, 0, SIZE(1), SIZE(INT64_MAX), SIZE(1));
        shape[axis] = size_of(b, lower, 0);
        total = size_binary(b, "mul", total, shape[axis]);
        Value *bins = build_by(b, "sub", build_search(b, lower, column, true), 1);
        Value *fits = build_binary(b, "le", column, build_pick(b, edges, 0, SIZE(-1)));
        inside = build_binary(b, "and", inside,
                              build_binary(b, "and", fits, build_by(b, "ge", bins, 0)));
        cells =
            build_binary(b, "add", build_binary(b, "mul", cells, size_value(b, shape[axis])), bins);
        volumes = build_binary(b, "mul", volumes,
                               build_along(b, build_binary(b, "sub", upper, lower), axis, rank));
    }
    /* Counts are added as float64, since float32 stops at 2^24. */
    Value *weights = build_vector(b, arg_scalar(c, "weight", RUSH_F64, 1));
    Value *outside = build_unary(b, "not", inside);
    Value *y = build_tally(b, build_masked(b, cells, outside, 0),
                           build_masked(b, weights, outside, 0), total);
    y = build_convert(b, build_reshape(b, y, shape, rank), c->dtype);
    if (!arg_bool(c, "density", false))
        return y;
    y = build_binary(b, "div", y, build_reduce(b, "sum", y, ~0U, false));
    return build_binary(b, "div", y, volumes);
}

const Converter search_converters[] = {
    {OPS("aten.bucketize.Tensor", "aten.bucketize.Scalar"), search, "binary reduce", "boundaries"},
    {OPS("aten.searchsorted.Tensor", "aten.searchsorted.Scalar"), search, "binary reduce",
     "sorted_sequence"},
    {OPS("aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor"), is_in,
     "binary reduce"},
    {OPS("aten.histogram.bin_ct"), histogram, "binary reduce index_put"},
    {OPS("aten.histogram.bins_tensor"), histogram, "binary reduce index_put", NULL, true},
    {OPS("aten.histogramdd.default", "aten.histogramdd.int_bins"), histogram,
     "binary reduce index_put", "points"},
    {OPS("aten.histogramdd.TensorList_bins"), histogram, "binary reduce index_put", "points", true},
    {0},
};
