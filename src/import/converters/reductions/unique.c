/* Operators that find the runs of equal elements, in sorted order or as they stand. */
#include "import/graph/converter.h"

/* For each element along `axis` but the first, whether it differs from the one before it. */
static Value *changes(Builder *b, Value *x, int axis) {
    return build_binary(b, "ne", build_tail(b, x, axis, SIZE(1)), build_head(b, x, axis, SIZE(-1)));
}

/* Puts a true for the first element, if there is one, before the changes of `x`. */
static Value *with_first(Builder *b, Value *changed, Value *x, int axis) {
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    before[axis] = size_binary(b, "min", size_of(b, x, axis), SIZE(1));
    return build_pad(b, "constant", changed, build_int(b, RUSH_BOOL, true), before, after);
}

static Value *run_begins(Builder *b, Value *x, int axis) {
    return with_first(b, changes(b, x, axis), x, axis);
}

/* From 0. */
static Value *run_numbers(Builder *b, Value *begins, int axis) {
    return build_by(b, "sub", build_scan(b, "sum", build_convert(b, begins, RUSH_I64), axis), 1);
}

/* Puts what belongs to the sorted elements back where those came from. */
static Value *unsort(Builder *b, Value *x, Value *order) {
    return build_scatter(b, "set", x, 0, order, x);
}

/* Each element's place among the distinct ones of its column. */
static Value *column_ranks(Builder *b, Value *x) {
    Value *order, *sorted = build_sort(b, x, 0, false, size_of(b, x, 0), &order);
    return unsort(b, run_numbers(b, run_begins(b, sorted, 0), 0), order);
}

/* One key for each row, which orders the rows as words are. Each round merges pairs of columns. */
static Value *row_keys(Call *c, Value *rows) {
    Builder *b = c->b;
    if (!require(c, rows->shape[1] != UNKNOWN, "the sizes of its other axes must be fixed"))
        return rows;
    Value *count = build_size(b, rows, 0);
    for (int64_t width = rows->shape[1]; width > 1; width = (width + 1) / 2) {
        Value *ranks = build_pad_axis(b, column_ranks(b, rows), 1, SIZE(0), SIZE(width % 2));
        Value *major = build_slice(b, ranks, 1, SIZE(0), SIZE(INT64_MAX), SIZE(2));
        Value *minor = build_slice(b, ranks, 1, SIZE(1), SIZE(INT64_MAX), SIZE(2));
        rows = build_add(b, build_mul(b, major, count), minor);
    }
    return rows->shape[1] ? build_squeeze(b, rows, 1) : build_reduce(b, "sum", rows, 2, false);
}

/* The distinct elements or slices, the place of each among them, and their counts. The option
 * sorts them first. */
static Value *unique(Call *c) {
    Builder *b = c->b;
    bool by_slices = arg_given(c, "dim");
    int axis;
    Value *self = arg_tensor(c, "self"), *x = arg_along_dim(c, &axis), *order = NULL;
    Value *rows = x;
    if (by_slices) {
        rows = build_transpose(b, build_unsqueeze(b, x, 0), 0, axis + 1);
        rows = build_flatten(b, rows, 1, x->rank);
    }
    Size count = size_of(b, rows, 0);
    if (c->row->option) {
        Value *sorted = build_sort(b, by_slices ? row_keys(c, rows) : x, 0, false, count, &order);
        rows = by_slices ? build_take(b, rows, 0, order) : sorted;
    }
    Value *changed = changes(b, rows, 0);
    if (by_slices)
        changed = build_reduce(b, "sum", changed, 2, false);
    Value *begins = with_first(b, changed, rows, 0);
    Value *starts = build_squeeze(b, build_nonzero(b, begins), 1);

    /* Of slices, PyTorch gives both whether or not they are asked for. */
    Value *nothing = build_iota(b, SIZE(0)), *inverse = nothing, *lengths = nothing;
    Value *runs = run_numbers(b, begins, 0);
    if (by_slices || arg_bool(c, "return_inverse", false)) {
        inverse = order ? unsort(b, runs, order) : runs;
        inverse = by_slices ? inverse : build_reshape_as(b, inverse, self);
    }
    if (by_slices || arg_bool(c, "return_counts", false)) {
        Value *bounds = build_concat(b, IN(starts, build_vector(b, size_value(b, count))), 0);
        lengths = build_sub(b, build_tail(b, bounds, 0, SIZE(1)), starts);
    }
    if (result_used(c, 1))
        give(c, 1, inverse);
    if (result_used(c, 2))
        give(c, 2, lengths);
    return build_take(b, x, axis, order ? build_take(b, order, 0, starts) : starts);
}

/* The smallest of the most frequent elements, and the last place where it stands. */
static Value *mode(Call *c) {
    Builder *b = c->b;
    Value *x = build_with_axis(b, arg_tensor(c, "self")), *order;
    int axis = arg_axis(c, "dim", -1, x->rank);
    Size count = size_of(b, x, axis);
    Value *sorted = build_sort(b, x, axis, false, count, &order);
    Value *numbers = build_along(b, build_iota(b, count), axis, x->rank);
    Value *starts = build_where(b, run_begins(b, sorted, axis), numbers, build_int(b, RUSH_I64, 0));
    Value *lengths = build_sub(b, numbers, build_scan(b, "max", starts, axis));
    Value *longest = build_reduce(b, "argmax", lengths, 1U << axis, true);
    Value *results[] = {sorted, order};
    for (size_t i = 0; i < 2; i++) {
        Value *y = build_gather(b, results[i], axis, longest);
        give(c, i, c->declared->rank < x->rank ? build_squeeze(b, y, axis) : y);
    }
    return NULL;
}

const Converter unique_converters[] = {
    {OPS("aten._unique.default", "aten._unique2.default", "aten.unique_dim.default"), unique,
     "sort nonzero scan index scatter", .option = true},
    {OPS("aten.unique_consecutive.default", "aten.unique_dim_consecutive.default"), unique,
     "nonzero scan index"},
    {OPS("aten.mode.default"), mode, "sort scan reduce gather"},
    {0},
};
