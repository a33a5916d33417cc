/* Operators that order elements. */
#include "import/graph/converter.h"

/* sort, topk, and with the option argsort. A row's kind marks msort, which sorts axis 0. */
static Value *sort(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self")), *positions;
    int axis = arg_axis(c, "dim", c->row->kind ? 0 : -1, x->rank);
    bool is_top = arg_given(c, "k");
    Size count = is_top ? arg_size(c, "k", SIZE(1)) : size_of(c->b, x, axis);
    Value *values = build_sort(
        c->b, x, axis, arg_bool(c, is_top ? "largest" : "descending", is_top), count, &positions);
    give(c, 1, as_declared_rank(c, positions));
    return as_declared_rank(c, c->row->option ? positions : values);
}

/* The position along `axis` of the k-th smallest element, counted from 1. */
static Value *kth_position(Builder *b, Value *x, int axis, Size k) {
    Value *positions;
    build_sort(b, x, axis, false, k, &positions);
    return build_unsqueeze(b, build_pick(b, positions, axis, SIZE(-1)), axis);
}

/* Gives the elements at `position` and, if the operator has a second result, that position. */
static Value *chosen(Call *c, Value *x, int axis, Value *position) {
    Value *results[] = {build_gather(c->b, x, axis, position), position};
    for (size_t i = 0; i < 2 && c->declared->rank < x->rank; i++)
        results[i] = build_squeeze(c->b, results[i], axis);
    give(c, 1, results[1]);
    return results[0];
}

static Value *kth_value(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self"));
    int axis = arg_axis(c, "dim", -1, x->rank);
    return chosen(c, x, axis, kth_position(c->b, x, axis, arg_size(c, "k", SIZE(1))));
}

/* The lower of two middle elements, or the first NaN. */
static Value *median(Call *c) {
    Builder *b = c->b;
    int axis;
    Value *x = arg_along_dim(c, &axis);
    Size k = size_div(b, size_add(b, size_of(b, x, axis), SIZE(1)), SIZE(2));
    Value *peak = build_reduce(b, "max", x, 1U << axis, true);
    Value *first_nan = build_reduce(b, "argmax", x, 1U << axis, true);
    Value *middle = kth_position(b, x, axis, k);
    return chosen(c, x, axis, build_where(b, build_binary(b, "ne", peak, peak), first_nan, middle));
}

/* How many along `axis` are not NaN, less one, and at least 0: a sort leaves the NaNs last. */
static Value *last_number(Builder *b, Value *x, int axis) {
    Value *numbers = build_convert(b, build_binary(b, "eq", x, x), RUSH_I64);
    Value *count = build_reduce(b, "sum", numbers, 1U << axis, true);
    return build_by(b, "max", build_by(b, "sub", count, 1), 0);
}

static Value *median_of_numbers(Call *c) {
    Builder *b = c->b;
    int axis;
    Value *x = arg_along_dim(c, &axis), *order;
    build_sort(b, x, axis, false, size_of(b, x, axis), &order);
    Value *middle = build_by(b, "div_floor", last_number(b, x, axis), 2);
    return chosen(c, x, axis, build_gather(b, order, axis, middle));
}

static Value *at_ranks(Builder *b, Value *sorted, Value *ranks) {
    return build_gather(b, sorted, 0, build_convert(b, ranks, RUSH_I64));
}

/* Between the two elements on either side of each rank. A NaN anywhere gives NaN, unless the option
 * says to pass over them. */
static Value *quantile(Call *c) {
    static const struct {
        const char *name, *below, *above;
    } modes[] = {{"linear", "floor", "ceil"},
                 {"midpoint", "floor", "ceil"},
                 {"lower", "floor", "floor"},
                 {"higher", "ceil", "ceil"},
                 {"nearest", "round", "round"}};
    Builder *b = c->b;
    size_t mode = COUNT_OF(modes) - 1;
    while (mode && strcmp(modes[mode].name, arg_text(c, "interpolation", "linear")) != 0)
        mode--;
    int axis;
    Value *shares = arg_operand(c, "q"), *x = arg_along_dim(c, &axis), *positions;
    /* With the axis in front, so that the quantiles come first in the result. */
    x = build_squeeze(b, build_transpose(b, build_unsqueeze(b, x, 0), 0, axis + 1), axis + 1);
    Size count = size_of(b, x, 0);
    x = build_sort(b, x, 0, false, count, &positions);

    Value *last = as_result(c, last_number(b, x, 0));
    Value *ranks = build_mul(b, build_along(b, build_vector(b, shares), 0, x->rank), last);
    Value *below = build_unary(b, modes[mode].below, ranks),
          *above = build_unary(b, modes[mode].above, ranks);
    Value *y = at_ranks(b, x, below);
    if (strcmp(modes[mode].below, modes[mode].above) != 0) {
        Value *gap = build_sub(b, at_ranks(b, x, above), y);
        Value *part = mode ? build_real(b, c->dtype, 0.5) : build_sub(b, ranks, below);
        y = build_add(b, y, build_mul(b, gap, part));
    }
    Value *peak = build_pick(b, x, 0, SIZE(-1));
    if (!c->row->option)
        y = build_where(b, build_unary(b, "isnan", peak), peak, y);
    if (shares->rank == 0)
        y = build_squeeze(b, y, 0);
    while (!b->status && y->rank < c->declared->rank)
        y = build_unsqueeze(b, y, shares->rank + axis);
    return y;
}

/* The first `size` rows of nonzero, filled up to that many: a shape that needs no data. */
static Value *first_nonzero(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", RUSH_BOOL), *numbers;
    Size count = arg_size(c, "size", SIZE(0)), strides[MAX_RANK];
    Value *padded = build_pad_axis(b, build_vector(b, x), 0, SIZE(0), count);
    Value *found = build_unsqueeze(b, build_sort(b, padded, 0, true, count, &numbers), 1);
    numbers = build_unsqueeze(b, numbers, 1);
    Value *columns[1 + MAX_RANK] = {build_head(b, numbers, 1, SIZE(0))};
    strides_of(b, x, strides);
    for (int axis = 0; axis < x->rank; axis++) {
        Value *stride = size_value(b, size_binary(b, "max", strides[axis], SIZE(1)));
        columns[1 + axis] = build_binary(b, "div_floor", numbers, stride);
        numbers = build_binary(b, "remainder", numbers, stride);
    }
    Value *rows = build_concat(b, (Inputs){columns, 1 + x->rank}, 1);
    return build_where(b, found, rows, arg_scalar(c, "fill_value", RUSH_I64, -1));
}

const Converter sorting_converters[] = {
    {OPS("aten.sort.default", "aten.sort.stable", "aten.topk.default"), sort, "sort"},
    {OPS("aten.msort.default"), sort, "sort", "rows"},
    {OPS("aten.argsort.default", "aten.argsort.stable"), sort, "sort", .option = true},
    {OPS("aten.kthvalue.default"), kth_value, "sort slice"},
    {OPS("aten.median.default", "aten.median.dim"), median, "sort reduce gather"},
    {OPS("aten.quantile.default", "aten.quantile.scalar"), quantile,
     "sort gather unary binary select"},
    {OPS("aten.nanquantile.default", "aten.nanquantile.scalar"), quantile,
     "sort gather unary binary", .option = true},
    {OPS("aten.nanmedian.default", "aten.nanmedian.dim"), median_of_numbers, "sort reduce gather"},
    {OPS("aten.nonzero_static.default"), first_nonzero, "sort binary select"},
    {0},
};
