/* scatter and its reductions, and the bags and segments that are built on them. */
#include "import/graph/converter.h"

#include <math.h>

/* For each element of `x`, `start` plus how many indices name it. Along an axis over which they are
 * only repeated, that is counted once, and has size 1. */
static Value *count_arrivals(Builder *b, Value *x, int axis, Value *indices, double start) {
    const Node *expand = indices->producer;
    const Value *given = expand && expand->op == &op_expand ? expand->inputs[0] : NULL;
    Size shape[MAX_RANK];
    sizes_of(b, x, shape);
    for (int a = 0; given && given->rank == x->rank && indices->rank == x->rank && a < x->rank; a++)
        if (a != axis && given->shape[a] == 1 && x->shape[a] > 0 &&
            indices->shape[a] == x->shape[a]) {
            indices = build_head(b, indices, a, SIZE(1));
            shape[a] = SIZE(1);
        }
    Value *counts = build_expand(b, build_real(b, x->dtype, start), shape, x->rank);
    Value *ones = build_expand_as(b, build_real(b, x->dtype, 1), indices);
    return build_scatter(b, "sum", counts, axis, indices, ones);
}

/* What a reduction starts from, where the element itself has no part in it. An extreme of integers
 * takes any of its own values. */
static Value *starts_of(Builder *b, const char *kind, Value *values) {
    bool multiplies = strcmp(kind, "prod") == 0;
    if (multiplies || strcmp(kind, "sum") == 0)
        return build_filled(b, values, multiplies);
    if (!dtype_is_float(values->dtype))
        return values;
    return build_filled(b, values, strcmp(kind, "max") == 0 ? -INFINITY : INFINITY);
}

/* Any of PyTorch's reductions, by any of its names. */
static Value *scatter_reduce(Builder *b, const char *name, bool with_self, Value *x, int axis,
                             Value *indices, Value *values) {
    static const char *const synonyms[][2] = {
        {"add", "sum"}, {"mean", "sum"}, {"multiply", "prod"}, {"amax", "max"}, {"amin", "min"}};
    const char *kind = name;
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(name, synonyms[i][0]) == 0)
            kind = synonyms[i][1];
    Value *y =
        with_self ? x : build_scatter(b, "set", x, axis, indices, starts_of(b, kind, values));
    y = build_scatter(b, kind, y, axis, indices, values);
    if (strcmp(name, "mean") != 0)
        return y;
    return build_binary(b, dtype_is_float(x->dtype) ? "div" : "div_floor", y,
                        build_by(b, "max", count_arrivals(b, x, axis, indices, with_self), 1));
}

static Value *scatter_into_self(Call *c, const char *name, Value *indices, Value *values) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self"));
    if (ELEMENTS(indices) != 0)
        x = scatter_reduce(c->b, arg_text(c, "reduce", name), arg_bool(c, "include_self", true), x,
                           arg_axis(c, "dim", 0, x->rank), indices, values);
    return as_declared_rank(c, x);
}

static Value *scatter(Call *c) {
    Value *indices = build_with_axis(c->b, arg_as(c, "index", RUSH_I64));
    Value *values = arg_operand(c, arg_given(c, "value") ? "value" : "src");
    if (values->rank == 0)
        values = build_expand_as(c->b, values, indices);
    return scatter_into_self(c, c->row->kind, indices, values);
}

/* A vector of indices, repeated over the other axes of `values`. */
static Value *spread_along(Builder *b, Value *indices, int axis, Value *values) {
    return build_expand_as(b, build_along(b, indices, axis, values->rank), values);
}

static Value *index_reduce(Call *c) {
    Value *values = build_with_axis(c->b, arg_operand(c, "source"));
    Value *indices = build_vector(c->b, arg_as(c, "index", RUSH_I64));
    int axis = arg_axis(c, "dim", 0, values->rank);
    return scatter_into_self(c, "", spread_along(c->b, indices, axis, values), values);
}

enum { BAG_SUM, BAG_MEAN, BAG_MAX };

/* The row that no bag holds, or a negative number. With the option, a negative `padding_idx` counts
 * from the end; without, it means none. */
static int64_t padding_of(Call *c) {
    int64_t padding = arg_int(c, "padding_idx", -1);
    if (padding < 0 && c->row->option && arg_given(c, "padding_idx"))
        padding += arg_tensor(c, "weight")->shape[0];
    return padding;
}

/* The bag of each index. Padding, and whatever follows a last offset, goes to the bag `count`. */
static Value *find_bags(Call *c, int64_t mode, Value *indices, Value *offsets, Size count) {
    Builder *b = c->b;
    int64_t padding = padding_of(c);
    Value *length = build_size(b, indices, 0);
    if (arg_bool(c, "include_last_offset", false)) {
        /* It ought to be the number of indices. Where it is less, only PyTorch's fast kernel for
         * sums and means heeds it, and that one divides by the wrong count. */
        if (padding >= 0 || mode == BAG_MAX || c->dtype == RUSH_F64)
            offsets = build_head(b, offsets, 0, count);
        else if (mode == BAG_MEAN)
            build_check(b, build_binary(b, "eq", build_pick(b, offsets, 0, SIZE(-1)), length),
                        "the last offset is not the number of indices");
    }
    Value *bags = build_by(b, "sub", build_count_marks(b, offsets, size_of(b, indices, 0)), 1);
    if (padding < 0)
        return bags;
    return build_where(b, build_by(b, "eq", indices, (double)padding), size_value(b, count), bags);
}

/* PyTorch's maximum starts from a bag's first row and takes only what is greater, so a NaN in any
 * later row is passed over. */
static Value *without_later_nan(Builder *b, Value *rows, Value *bags, Size bag_count) {
    Value *places = build_iota(b, size_of(b, bags, 0));
    Value *firsts = build_expand(b, build_size(b, bags, 0), &bag_count, 1);
    firsts = build_scatter(b, "min", firsts, 0, bags, places);
    Value *is_later = build_binary(b, "ne", places, build_take(b, firsts, 0, bags));
    Value *is_nan = build_unary(b, "isnan", rows);
    return build_masked(b, rows, build_binary(b, "and", is_nan, build_along(b, is_later, 0, 2)),
                        -INFINITY);
}

/* The other results serve the backward pass alone. The rows are looked up last, so that a backend
 * has all else at hand, and can merge each as it finds it. */
static Value *embedding_bag(Call *c) {
    Builder *b = c->b;
    Value *indices = build_vector(b, arg_as(c, "indices", RUSH_I64));
    Value *offsets = arg_as(c, "offsets", RUSH_I64), *table = arg_tensor(c, "weight");
    Dtype dtype = working_dtype(c->dtype);
    int64_t mode = arg_int(c, "mode", BAG_SUM);
    if (mode < BAG_SUM || mode > BAG_MAX)
        return refuse(c, "the mode is unknown");
    bool has_last = arg_bool(c, "include_last_offset", false);
    bool has_spare = has_last || padding_of(c) >= 0;
    Size count = size_sub(b, size_of(b, offsets, 0), SIZE(has_last));
    Value *bags = find_bags(c, mode, indices, offsets, count);
    Value *factors = arg_optional(c, "per_sample_weights", dtype);
    if (factors)
        factors = build_along(b, build_vector(b, factors), 0, 2);
    Size shape[] = {has_spare ? size_add(b, count, SIZE(1)) : count, size_of(b, table, 1)};
    Value *y = build_expand(b, build_real(b, dtype, mode == BAG_MAX ? -INFINITY : 0), shape, 2);

    Value *rows = build_convert(b, build_take(b, table, 0, indices), dtype);
    if (factors)
        rows = build_mul(b, rows, factors);
    if (mode == BAG_MAX && may_have_nan(table))
        rows = without_later_nan(b, rows, bags, shape[0]);
    y = build_scatter(b, mode == BAG_MAX ? "max" : "sum", y, 0, spread_along(b, bags, 0, rows),
                      rows);
    y = has_spare ? build_head(b, y, 0, count) : y;
    if (mode == BAG_SUM)
        return as_result(c, y);
    Value *sizes = build_tally(b, bags, build_int(b, RUSH_I64, 1), shape[0]);
    sizes = build_along(b, build_convert(b, build_head(b, sizes, 0, count), dtype), 0, 2);
    return as_result(c, mode == BAG_MEAN ? build_div(b, y, build_by(b, "max", sizes, 1))
                                         : build_masked(b, y, build_by(b, "eq", sizes, 0), 0));
}

/* The offsets of the segments along the last of their axes, from 0 on if lengths are given. */
static Value *segment_offsets(Call *c) {
    if (arg_given(c, "offsets"))
        return arg_as(c, "offsets", RUSH_I64);
    Value *lengths = arg_as(c, "lengths", RUSH_I64);
    int last = wrap_axis(c, -1, lengths->rank);
    return build_pad_axis(c->b, build_scan(c->b, "sum", lengths, last), last, SIZE(1), SIZE(0));
}

/* What lies before the first segment or after the last goes to two more, which are dropped. */
static Value *segment_reduce(Call *c) {
    static const struct {
        const char *name, *kind;
        double start;
    } reductions[] = {{"sum", "sum", 0},          {"mean", "sum", 0},
                      {"prod", "prod", 1},        {"max", "max", -INFINITY},
                      {"amax", "max", -INFINITY}, {"min", "min", INFINITY},
                      {"amin", "min", INFINITY}};
    Builder *b = c->b;
    const char *name = arg_text(c, "reduce", "");
    size_t which = COUNT_OF(reductions) - 1;
    while (which && strcmp(reductions[which].name, name) != 0)
        which--;
    Value *x = arg_working(c, "data"), *offsets = segment_offsets(c);
    int axis = arg_axis(c, "axis", 0, x->rank);
    Size shape[MAX_RANK] = {0};
    sizes_of(b, x, shape);
    Value *numbers = build_expand(b, build_iota(b, size_of(b, x, axis)), shape, axis + 1);
    Value *segments = axis ? build_search(b, offsets, numbers, true)
                           : build_count_marks(b, offsets, size_of(b, x, 0));
    while (segments->rank < x->rank && !b->status)
        segments = build_unsqueeze(b, segments, segments->rank);
    segments = build_expand_as(b, segments, x);
    shape[axis] = size_add(b, size_of(b, offsets, axis), SIZE(1));
    Value *y = build_expand(b, arg_scalar(c, "initial", x->dtype, reductions[which].start), shape,
                            x->rank);
    y = build_scatter(b, reductions[which].kind, y, axis, segments, x);
    if (strcmp(name, "mean") == 0) {
        Value *counts = count_arrivals(b, y, axis, segments, 0);
        y = build_div(b, y, build_by(b, "max", counts, arg_given(c, "initial")));
    }
    return as_result(c, build_span(b, y, axis, SIZE(1), SIZE(-1)));
}

const Converter scatter_converters[] = {
    {OPS("aten.scatter.src", "aten.scatter.value", "aten.scatter.reduce",
         "aten.scatter.value_reduce", "aten.scatter_reduce.two"),
     scatter, "scatter", "set"},
    {OPS("aten.scatter_add.default"), scatter, "scatter", "sum"},
    {OPS("aten.index_reduce.default"), index_reduce, "scatter"},
    {OPS("aten.embedding_bag.default", "aten.embedding_bag.padding_idx"), embedding_bag,
     "index scan scatter", .option = true},
    {OPS("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default"), embedding_bag,
     "index scan scatter"},
    {OPS("aten.segment_reduce.default"), segment_reduce, "binary reduce scatter"},
    {0},
};
