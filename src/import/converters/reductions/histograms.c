/* Counts of the elements that fall in each bin. */
#include "import/graph/converter.h"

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
    Value *low = build_sub(b, ends[0], build_by(b, "mul", margin, 0.5));
    Value *high = build_add(b, ends[1], build_by(b, "mul", margin, 0.5));
    Value *numbers = build_convert(b, build_iota(b, size_add(b, SIZE(bins), SIZE(1))), RUSH_F64);
    Value *shares = build_by(b, "div", numbers, (double)bins);
    Value *edges = build_mul(b, shares, build_sub(b, high, low));
    edges = build_where(b, build_by(b, "eq", shares, 1), high, build_add(b, edges, low));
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
 * and one with the option takes its edges as tensors. */
static Value *histogram(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    int rank = c->declared->rank;
    x = c->row->kind ? build_flatten(b, x, 0, x->rank - 2)
                     : build_unsqueeze(b, build_vector(b, x), 1);
    Value *weights = arg_optional(c, "weight", x->dtype), *volumes = build_real(b, c->dtype, 1);
    Value *inputs[2 + MAX_RANK] = {x, weights ? build_vector(b, weights) : NULL};
    for (int axis = 0; axis < rank; axis++) {
        Value *edges = inputs[2 + axis] = edges_of(c, build_pick(b, x, 1, SIZE(axis)), axis);
        give(c, 1 + axis, edges);
        Value *widths =
            build_sub(b, build_tail(b, edges, 0, SIZE(1)), build_head(b, edges, 0, SIZE(-1)));
        volumes = build_mul(b, volumes, build_along(b, widths, axis, rank));
    }
    Value *y = as_result(c, build(b, &op_histogram, (Inputs){inputs, 2 + rank}, NO_ATTRS));
    if (!arg_bool(c, "density", false))
        return y;
    y = build_div(b, y, build_reduce(b, "sum", y, ~0U, false));
    return build_div(b, y, volumes);
}

/* With equal bounds, the range is that of the data, or one to each side of a single value. */
static Value *histc(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(dtype_is_float(c->dtype) ? c->dtype : RUSH_F64);
    Value *x = build_vector(b, arg_as(c, "self", dtype));
    Value *low = arg_scalar(c, "min", dtype, 0), *high = arg_scalar(c, "max", dtype, 0);
    if (arg_real(c, "min", 0) == arg_real(c, "max", 0) && ELEMENTS(x) != 0) {
        low = build_reduce(b, "min", x, ~0U, false);
        high = build_reduce(b, "max", x, ~0U, false);
        Value *margin = build_convert(b, build_binary(b, "eq", low, high), dtype);
        low = build_sub(b, low, margin);
        high = build_add(b, high, margin);
    }
    double count = (double)arg_int(c, "bins", 100);
    Value *inside =
        build_binary(b, "and", build_binary(b, "ge", x, low), build_binary(b, "le", x, high));
    Value *bins =
        build_div(b, build_by(b, "mul", build_sub(b, x, low), count), build_sub(b, high, low));
    /* What lies outside is counted in a spare bin. */
    bins = build_where(b, inside, build_by(b, "min", bins, count - 1), build_real(b, dtype, -1));
    bins = build_by(b, "add", build_convert(b, bins, RUSH_I64), 1);
    Size total = size_add(b, SIZE(arg_int(c, "bins", 100)), SIZE(1));
    Value *counts = build_tally(b, bins, build_int(b, RUSH_I64, 1), total);
    return as_result(c, build_tail(b, counts, 0, SIZE(1)));
}

static Value *count_bins(Call *c) {
    Builder *b = c->b;
    if (arg_given(c, "weights") && c->dtype == RUSH_I64)
        return refuse(c, "this PyTorch exported its weighted counts as integers; use a later one");
    Value *x = arg_as(c, "self", RUSH_I64);
    Value *least = build_vector(b, size_value(b, arg_size(c, "minlength", SIZE(0))));
    Value *largest = ELEMENTS(x) > 0 ? build_reduce(b, "max", x, 1, true) : x;
    Value *lengths = build_concat(b, IN(least, build_by(b, "add", largest, 1)), 0);
    Size count = size_from(b, build_reduce(b, "max", lengths, 1, false));
    return build_tally(b, x, arg_scalar(c, "weights", c->dtype, 1), count);
}

const Converter histograms_converters[] = {
    {OPS("aten.histogram.bin_ct"), histogram, "histogram"},
    {OPS("aten.histogram.bins_tensor"), histogram, "histogram", NULL, true},
    {OPS("aten.histogramdd.default", "aten.histogramdd.int_bins"), histogram, "histogram",
     "points"},
    {OPS("aten.histogramdd.TensorList_bins"), histogram, "histogram", "points", true},
    {OPS("aten.histc.default"), histc, "index_put"},
    {OPS("aten.bincount.default"), count_bins, "reduce index_put"},
    {0},
};
