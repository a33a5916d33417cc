/* Sums, extremes and moments over axes. */
#include "import/graph/converter.h"

static Value *reduce(Call *c, const char *kind, Value *x) {
    return build_reduce(c->b, kind, x, arg_reduced_axes(c, x), arg_bool(c, "keepdim", false));
}

static Value *total(Call *c) {
    return reduce(c, c->row->kind, arg_operand(c, "self"));
}

static Value *sum_to_size(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "self");
    Sizes shape = arg_shape(c, "size");
    int leading = x->rank - (int)shape.count;
    unsigned axes = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (axis < leading || (shape.items[axis - leading].n == 1 && x->shape[axis] != 1))
            axes |= 1U << axis;
    return build_reshape(b, axes ? build_reduce(b, "sum", x, axes, true) : x, shape.items,
                         (int)shape.count);
}

static Value *plain(Call *c) {
    return reduce(c, c->row->kind, arg_tensor(c, "self"));
}

static Value *extreme(Call *c) {
    const char *finder = strcmp(c->row->kind, "max") == 0 ? "argmax" : "argmin";
    give(c, 1, reduce(c, finder, arg_tensor(c, "self")));
    return plain(c);
}

static Value *both_extremes(Call *c) {
    give(c, 1, reduce(c, "max", arg_tensor(c, "self")));
    return reduce(c, "min", arg_tensor(c, "self"));
}

/* any and all. Unlike the other reductions, these take an empty `dim` to name no axis. */
static Value *truth(Call *c) {
    Value *x = arg_as(c, "self", RUSH_BOOL);
    if (arg_given(c, "dim") && arg_ints(c, "dim").count == 0)
        return as_result(c, x);
    /* On bool, sum and prod are max and min, but they have an answer for no elements. */
    const char *total_kind = strcmp(c->row->kind, "max") == 0 ? "sum" : "prod";
    bool may_be_empty = false;
    for (int axis = 0; axis < x->rank; axis++)
        may_be_empty |= arg_reduced_axes(c, x) >> axis & 1 && x->shape[axis] <= 0;
    return as_result(c, reduce(c, may_be_empty ? total_kind : c->row->kind, x));
}

static Value *count_nonzero(Call *c) {
    return reduce(c, "sum", build_convert(c->b, arg_as(c, "self", RUSH_BOOL), RUSH_I64));
}

/* nansum, or with the option nanmean. */
static Value *total_of_numbers(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x = arg_tensor(c, "self"), *counted = build_binary(b, "eq", x, x);
    x = build_convert(b, build_where(b, counted, x, build_int(b, x->dtype, 0)), dtype);
    Value *y = reduce(c, "sum", x);
    if (c->row->option)
        y = build_div(b, y, reduce(c, "sum", build_convert(b, counted, dtype)));
    return as_result(c, y);
}

/* The option takes the root. The `_mean` forms have the mean as a second result. */
static Value *variance(Call *c) {
    Builder *b = c->b;
    Value *x = arg_measured(c, "self");
    unsigned axes = arg_reduced_axes(c, x);
    Value *mean = build_reduce(b, "mean", x, axes, true), *offset = build_sub(b, x, mean);
    Value *squares = build_squared_length(b, offset);
    double correction = arg_real(c, "correction", arg_bool(c, "unbiased", true));
    Value *y = reduce(c, correction == 0 ? "mean" : "sum", squares);
    if (correction != 0) {
        Value *count = size_as(b, size_over(b, x, axes), y->dtype);
        y = build_div(b, y, build_by(b, "max", build_by(b, "sub", count, correction), 0));
    }
    if (c->result_count > 1)
        give(c, 1, build_convert(b, build_reshape_as(b, mean, y), c->declared[1].dtype));
    return as_result(c, c->row->option ? build_unary(b, "sqrt", y) : y);
}

static Value *log_sum_exp(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self");
    if (ELEMENTS(x) == 0)
        return as_result(c, build_unary(b, "log", reduce(c, "sum", x)));
    /* No maximum is defined over nothing, so an axis that turns out empty gets one element. */
    unsigned axes = arg_reduced_axes(c, x);
    Value *peak = build_cast(b, x, dtype_part(x->dtype));
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(axes >> axis & 1) || x->shape[axis] != UNKNOWN)
            continue;
        Size lack = size_sub(b, SIZE(1), size_of(b, x, axis));
        peak = build_pad_axis(b, peak, axis, SIZE(0), size_binary(b, "max", lack, SIZE(0)));
    }
    peak = build_reduce(b, "max", peak, axes, true);
    peak = build_convert(b, build_masked(b, peak, build_unary(b, "isinf", peak), 0), x->dtype);
    Value *sum = reduce(c, "sum", build_unary(b, "exp", build_sub(b, x, peak)));
    Value *y = build_add(b, build_unary(b, "log", sum), build_reshape_as(b, peak, sum));
    return as_result(c, y);
}

static Value *dot_along(Call *c) {
    Value *x = arg_working(c, "x");
    Value *products = build_mul(c->b, build_conjugate(c->b, x), arg_as(c, "y", x->dtype));
    unsigned axes = 1U << arg_axis(c, "dim", -1, products->rank);
    return as_result(c, build_reduce(c->b, "sum", products, axes, false));
}

const Converter reduce_converters[] = {
    {OPS("aten.sum.default", "aten.sum.dim_IntList"), total, "reduce", "sum"},
    {OPS("aten.mean.default", "aten.mean.dim"), total, "reduce", "mean"},
    {OPS("aten.prod.default", "aten.prod.dim_int"), total, "reduce", "prod"},
    {OPS("aten.amax.default", "aten.max.default"), plain, "reduce", "max"},
    {OPS("aten.amin.default", "aten.min.default"), plain, "reduce", "min"},
    {OPS("aten.argmax.default"), plain, "reduce", "argmax"},
    {OPS("aten.argmin.default"), plain, "reduce", "argmin"},
    {OPS("aten.max.dim"), extreme, "reduce", "max"},
    {OPS("aten.min.dim"), extreme, "reduce", "min"},
    {OPS("aten.aminmax.default"), both_extremes, "reduce"},
    {OPS("aten.any.default", "aten.any.dim", "aten.any.dims", "aten._is_any_true.default"), truth,
     "reduce", "max"},
    {OPS("aten.all.default", "aten.all.dim", "aten.all.dims", "aten._is_all_true.default"), truth,
     "reduce", "min"},
    {OPS("aten.count_nonzero.default", "aten.count_nonzero.dim_IntList"), count_nonzero,
     "convert reduce"},
    {OPS("aten.nansum.default"), total_of_numbers, "reduce unary binary select"},
    {OPS("aten.nanmean.default"), total_of_numbers, "reduce unary binary select", .option = true},
    {OPS("aten.var.default", "aten.var.dim", "aten.var.correction", "aten.var_mean.default",
         "aten.var_mean.dim", "aten.var_mean.correction"),
     variance, "reduce unary binary"},
    {OPS("aten.std.default", "aten.std.dim", "aten.std.correction", "aten.std_mean.default",
         "aten.std_mean.dim", "aten.std_mean.correction"),
     variance, "reduce unary binary", .option = true},
    {OPS("aten.logsumexp.default", "aten.special_logsumexp.default"), log_sum_exp,
     "reduce unary binary select"},
    {OPS("aten.linalg_vecdot.default"), dot_along, "reduce binary"},
    {OPS("aten.sum_to_size.default"), sum_to_size, "reduce", .flags = ALIASES},
    {0},
};
