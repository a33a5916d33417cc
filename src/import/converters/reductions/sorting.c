/* Operators that order or count elements. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

/* The option asks for the positions alone. */
static Value *sort(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self")), *positions;
    int axis = arg_axis(c, "dim", -1, x->rank);
    Value *values = build_sort(c->b, x, axis, arg_bool(c, "descending", false),
                               size_of(c->b, x, axis), &positions);
    if (c->row->option)
        return as_declared_rank(c, positions);
    give(c, 1, as_declared_rank(c, positions));
    return as_declared_rank(c, values);
}

static Value *sort_rows(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self")), *positions;
    return as_declared_rank(c, build_sort(c->b, x, 0, false, size_of(c->b, x, 0), &positions));
}

static Value *top(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self")), *positions;
    Value *values = build_sort(c->b, x, arg_axis(c, "dim", -1, x->rank),
                               arg_bool(c, "largest", true), arg_size(c, "k", SIZE(1)), &positions);
    give(c, 1, as_declared_rank(c, positions));
    return as_declared_rank(c, values);
}

/* The position along `axis` of the k-th smallest element, counted from 1. */
static Value *kth_position(Builder *b, Value *x, int axis, Size k) {
    Value *positions;
    build_sort(b, x, axis, false, k, &positions);
    return build_unsqueeze(b, build_pick(b, positions, axis, SIZE(-1)), axis);
}

/* Gives the elements at `position` and, if the operator has a second result, that position. */
static Value *chosen(Call *c, Value *x, int axis, Value *position) {
    Value *results[] = {build(c->b, &op_gather, IN(x, position), ATTRS(A_INT("axis", axis))),
                        position};
    for (size_t i = 0; i < 2 && c->declared->rank < x->rank; i++)
        results[i] = build_squeeze(c->b, results[i], axis);
    if (c->result_count > 1)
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
    Value *x = arg_tensor(c, "self");
    x = arg_given(c, "dim") ? build_with_axis(b, x) : build_vector(b, x);
    int axis = arg_axis(c, "dim", 0, x->rank);
    Size k =
        size_binary(b, "div_floor", size_binary(b, "add", size_of(b, x, axis), SIZE(1)), SIZE(2));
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
    Value *x = arg_tensor(c, "self"), *order;
    x = arg_given(c, "dim") ? build_with_axis(b, x) : build_vector(b, x);
    int axis = arg_axis(c, "dim", 0, x->rank);
    build_sort(b, x, axis, false, size_of(b, x, axis), &order);
    Value *middle = build_by(b, "div_floor", last_number(b, x, axis), 2);
    return chosen(c, x, axis, build(b, &op_gather, IN(order, middle), ATTRS(A_INT("axis", axis))));
}

static Value *at_ranks(Builder *b, Value *sorted, Value *ranks) {
    return build(b, &op_gather, IN(sorted, build_convert(b, ranks, RUSH_I64)), NO_ATTRS);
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
    Value *self = arg_tensor(c, "self"), *shares = arg_as(c, "q", c->dtype), *positions;
    Value *x = arg_given(c, "dim") ? build_with_axis(b, self) : build_vector(b, self);
    int axis = arg_axis(c, "dim", 0, x->rank);
    /* With the axis in front, so that the quantiles come first in the result. */
    x = build_squeeze(b, build_transpose(b, build_unsqueeze(b, x, 0), 0, axis + 1), axis + 1);
    Size count = size_of(b, x, 0);
    x = build_sort(b, x, 0, false, count, &positions);

    Value *last = build_convert(b, last_number(b, x, 0), c->dtype);
    Value *ranks =
        build_binary(b, "mul", build_along(b, build_vector(b, shares), 0, x->rank), last);
    Value *below = build_unary(b, modes[mode].below, ranks),
          *above = build_unary(b, modes[mode].above, ranks);
    Value *y = at_ranks(b, x, below);
    if (strcmp(modes[mode].below, modes[mode].above) != 0) {
        Value *gap = build_binary(b, "sub", at_ranks(b, x, above), y);
        Value *part = mode ? build_real(b, c->dtype, 0.5) : build_binary(b, "sub", ranks, below);
        y = build_binary(b, "add", y, build_binary(b, "mul", gap, part));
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

static Value *count_bins(Call *c) {
    Builder *b = c->b;
    if (arg_given(c, "weights") && c->dtype == RUSH_I64)
        return refuse(c, "this PyTorch exported its weighted counts as integers; use a later one");
    Value *x = arg_as(c, "self", RUSH_I64);
    Value *least = build_vector(b, size_value(b, arg_size(c, "minlength", SIZE(0))));
    Value *lengths = build_concat(b, IN(least, build_by(b, "add", x, 1)), 0);
    Size count = size_from(b, build_reduce(b, "max", lengths, 1, false));
    return build_tally(b, x, arg_scalar(c, "weights", c->dtype, 1), count);
}

/* The first `size` rows of nonzero, filled up to that many: a shape that needs no data. */
static Value *first_nonzero(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", RUSH_BOOL), *numbers;
    Size count = arg_size(c, "size", SIZE(0)), strides[MAX_RANK];
    Value *padded = build_pad_axis(b, build_vector(b, x), 0, SIZE(0), count);
    Value *found = build_unsqueeze(b, build_sort(b, padded, 0, true, count, &numbers), 1);
    numbers = build_unsqueeze(b, numbers, 1);
    Value *columns[1 + MAX_RANK] = {build_slice(b, numbers, 1, SIZE(0), SIZE(0), SIZE(1))};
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
    {OPS("aten.sort.default", "aten.sort.stable"), sort, "sort"},
    {OPS("aten.msort.default"), sort_rows, "sort"},
    {OPS("aten.argsort.default", "aten.argsort.stable"), sort, "sort", .option = true},
    {OPS("aten.topk.default"), top, "sort"},
    {OPS("aten.kthvalue.default"), kth_value, "sort slice"},
    {OPS("aten.median.default", "aten.median.dim"), median, "sort reduce gather"},
    {OPS("aten.quantile.default", "aten.quantile.scalar"), quantile,
     "sort gather unary binary select"},
    {OPS("aten.nanquantile.default", "aten.nanquantile.scalar"), quantile,
     "sort gather unary binary", .option = true},
    {OPS("aten.nanmedian.default", "aten.nanmedian.dim"), median_of_numbers, "sort reduce gather"},
    {OPS("aten.bincount.default"), count_bins, "reduce index_put"},
    {OPS("aten.nonzero_static.default"), first_nonzero, "sort binary select"},
    {0},
};
