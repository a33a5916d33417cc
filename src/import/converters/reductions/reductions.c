/* Reductions, norms and running totals. */
#include "import/formulas/formulas.h"
#include "import/graph/registry.h"

#include <math.h>

static bool keeps_axes(Call *c) {
    return arg_bool(c, "keepdim", false);
}

static Value *reduce(Call *c, const char *kind, Value *x) {
    return build_reduce(c->b, kind, x, arg_reduced_axes(c, x), keeps_axes(c));
}

/* How many elements go into each result. */
static Size reduced_count(Builder *b, Value *x, unsigned axes) {
    Size count = SIZE(1);
    for (int axis = 0; axis < x->rank; axis++)
        if (axes >> axis & 1)
            count = size_binary(b, "mul", count, size_of(b, x, axis));
    return count;
}

static Value *total(Call *c) {
    return reduce(c, c->row->kind, arg_as(c, "self", c->dtype));
}

static Value *sum_to_size(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", c->dtype);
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
        return build_convert(c->b, x, c->dtype);
    /* On bool, sum and prod are max and min, but they have an answer for no elements. */
    const char *total_kind = strcmp(c->row->kind, "max") == 0 ? "sum" : "prod";
    bool may_be_empty = false;
    for (int axis = 0; axis < x->rank; axis++)
        may_be_empty |= arg_reduced_axes(c, x) >> axis & 1 && x->shape[axis] <= 0;
    return build_convert(c->b, reduce(c, may_be_empty ? total_kind : c->row->kind, x), c->dtype);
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
        y = build_binary(b, "div", y, reduce(c, "sum", build_convert(b, counted, dtype)));
    return build_convert(b, y, c->dtype);
}

/* The option takes the root. The `_mean` forms have the mean as a second result. */
static Value *variance(Call *c) {
    Builder *b = c->b;
    Value *x = arg_measured(c, "self");
    unsigned axes = arg_reduced_axes(c, x);
    Value *mean = build_reduce(b, "mean", x, axes, true), *offset = build_binary(b, "sub", x, mean);
    Value *squares = build_squared_length(b, offset);
    double correction = arg_real(c, "correction", arg_bool(c, "unbiased", true));
    Value *y = reduce(c, correction == 0 ? "mean" : "sum", squares);
    if (correction != 0) {
        Value *count = build_convert(b, size_value(b, reduced_count(b, x, axes)), y->dtype);
        y = build_binary(b, "div", y, build_by(b, "max", build_by(b, "sub", count, correction), 0));
    }
    if (c->result_count > 1)
        give(c, 1, build_convert(b, build_reshape_as(b, mean, y), c->declared[1].dtype));
    return build_convert(b, c->row->option ? build_unary(b, "sqrt", y) : y, c->dtype);
}

static Value *log_sum_exp(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", working_dtype(c->dtype));
    if (ELEMENTS(x) == 0)
        return build_convert(b, build_unary(b, "log", reduce(c, "sum", x)), c->dtype);
    /* No maximum is defined over nothing, so an axis that turns out empty gets one element. */
    unsigned axes = arg_reduced_axes(c, x);
    Value *peak = build_cast(b, x, dtype_part(x->dtype));
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(axes >> axis & 1) || x->shape[axis] != UNKNOWN)
            continue;
        Size lack = size_binary(b, "sub", SIZE(1), size_of(b, x, axis));
        peak = build_pad_axis(b, peak, axis, SIZE(0), size_binary(b, "max", lack, SIZE(0)));
    }
    peak = build_reduce(b, "max", peak, axes, true);
    peak = build_convert(b, build_masked(b, peak, build_unary(b, "isinf", peak), 0), x->dtype);
    Value *sum = reduce(c, "sum", build_unary(b, "exp", build_binary(b, "sub", x, peak)));
    Value *y = build_binary(b, "add", build_unary(b, "log", sum), build_reshape_as(b, peak, sum));
    return build_convert(b, y, c->dtype);
}

static Value *dot_along(Call *c) {
    Value *x = arg_as(c, "x", working_dtype(c->dtype));
    Value *products = build_binary(c->b, "mul", build_conjugate(c->b, x), arg_as(c, "y", x->dtype));
    unsigned axes = 1U << arg_axis(c, "dim", -1, products->rank);
    return build_convert(c->b, build_reduce(c->b, "sum", products, axes, false), c->dtype);
}

static Value *cosine_similarity(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x[] = {arg_as(c, "x1", dtype), arg_as(c, "x2", dtype)};
    Value *both = build_binary(b, "mul", x[0], x[1]);
    unsigned axes = 1U << arg_axis(c, "dim", 1, both->rank);
    for (int i = 0; i < 2; i++) {
        Value *length = build_norm(b, build_expand_as(b, x[i], both), 2, axes, true);
        x[i] = build_binary(b, "div", x[i], build_by(b, "max", length, arg_real(c, "eps", 1e-8)));
    }
    Value *y = build_reduce(b, "sum", build_binary(b, "mul", x[0], x[1]), axes, false);
    return build_convert(b, y, c->dtype);
}

/* The length of `offsets` along their last axis. */
static Value *distance(Call *c, Value *offsets) {
    unsigned last = 1U << wrap_axis(c, -1, offsets->rank);
    Value *y = build_norm(c->b, offsets, arg_real(c, "p", 2), last, keeps_axes(c));
    return build_convert(c->b, y, c->dtype);
}

static Value *whole_distance(Call *c) {
    Value *x = arg_as(c, "self", working_dtype(common_dtype(c, "self", "other")));
    return distance(c,
                    build_vector(c->b, build_binary(c->b, "sub", x, arg_as(c, "other", x->dtype))));
}

static Value *pairwise_distance(Call *c) {
    Value *x = arg_as(c, "x1", common_dtype(c, "x1", "x2"));
    Value *offsets = build_binary(c->b, "sub", x, arg_as(c, "x2", x->dtype));
    if (!dtype_is_complex(x->dtype))
        offsets = build_convert(c->b, offsets, working_dtype(c->dtype));
    return distance(c, build_by(c->b, "add", offsets, arg_real(c, "eps", 1e-6)));
}

/* As PyTorch chooses: by default, where either side has over 25 points. But of few coordinates the
 * offsets are cheap, and more exact. */
static bool uses_products(Call *c, const Value *x, const Value *y) {
    enum { IF_MANY, ALWAYS, MANY = 25, FEW_COORDINATES = 16 };
    int64_t mode = arg_int(c, "compute_mode", IF_MANY);
    if (arg_real(c, "p", 2) != 2 || x->rank < 2 || y->rank < 2)
        return false;
    if (x->shape[x->rank - 1] != UNKNOWN && x->shape[x->rank - 1] <= FEW_COORDINATES)
        return false;
    int64_t counts[] = {x->shape[x->rank - 2], y->shape[y->rank - 2]};
    bool many =
        counts[0] > MANY || counts[1] > MANY || counts[0] == UNKNOWN || counts[1] == UNKNOWN;
    return mode == ALWAYS || (mode == IF_MANY && many);
}

/* |x|^2 + |y|^2 - 2 x.y, which needs no tensor of every pair's offsets. */
static Value *distances_by_products(Builder *b, Value *x, Value *y) {
    Value *rows = build_reduce(b, "sum", build_squared_length(b, x), 1U << (x->rank - 1), true);
    Value *columns = build_reduce(b, "sum", build_squared_length(b, y), 1U << (y->rank - 1), true);
    Value *squares =
        build_binary(b, "add", build_linear(b, build_by(b, "mul", x, -2), y, NULL), rows);
    squares =
        build_binary(b, "add", squares, build_transpose(b, columns, y->rank - 2, y->rank - 1));
    return build_unary(b, "sqrt", build_by(b, "max", squares, 0));
}

static Value *cross_distances(Call *c) {
    Value *x = arg_as(c, "x1", working_dtype(c->dtype)), *y = arg_as(c, "x2", x->dtype);
    if (uses_products(c, x, y))
        return build_convert(c->b, distances_by_products(c->b, x, y), c->dtype);
    x = build_unsqueeze(c->b, x, x->rank - 1);
    return distance(c, build_binary(c->b, "sub", x, build_unsqueeze(c->b, y, y->rank - 2)));
}

static Value *inner_distances(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", working_dtype(c->dtype)), *pairs;
    Size n = size_of(b, x, 0);
    Size ordered_pairs = size_binary(b, "mul", n, size_binary(b, "sub", n, SIZE(1)));
    /* A stable sort brings the cells above the diagonal to the front, in row-major order. */
    Value *rows = build_iota(b, n),
          *above = build_binary(b, "lt", build_unsqueeze(b, rows, 1), rows);
    build_sort(b, build_vector(b, above), 0, true,
               size_binary(b, "div_floor", ordered_pairs, SIZE(2)), &pairs);
    Value *first = build_take(b, x, 0, build_binary(b, "div_floor", pairs, size_value(b, n)));
    Value *second = build_take(b, x, 0, build_binary(b, "remainder", pairs, size_value(b, n)));
    return distance(c, build_binary(b, "sub", first, second));
}

/* Scales down the slices along `axis` whose norm is over the limit. */
static Value *limit_norms(Builder *b, Value *x, int axis, double order, double limit) {
    Value *wide = build_convert(b, x, working_dtype(x->dtype));
    Value *norms = build_norm(b, wide, order, ~(1U << axis), true);
    Value *factors =
        build_binary(b, "div", build_real(b, norms->dtype, limit), build_by(b, "add", norms, 1e-7));
    factors =
        build_where(b, build_by(b, "gt", norms, limit), factors, build_real(b, norms->dtype, 1));
    return build_convert(b, build_binary(b, "mul", wide, build_convert(b, factors, wide->dtype)),
                         x->dtype);
}

static Value *renorm(Call *c) {
    Value *x = arg_tensor(c, "self");
    return limit_norms(c->b, x, arg_axis(c, "dim", 0, x->rank), arg_real(c, "p", 2),
                       arg_real(c, "maxnorm", 0));
}

static Value *renorm_rows(Call *c) {
    Builder *b = c->b;
    Value *table = arg_tensor(c, "self"),
          *indices = build_vector(b, arg_as(c, "indices", RUSH_I64));
    Value *rows = limit_norms(b, build_take(b, table, 0, indices), 0, arg_real(c, "norm_type", 2),
                              arg_real(c, "max_norm", 0));
    return build(b, &op_index_put, IN(table, rows, indices), NO_ATTRS);
}

static Value *scan(Call *c) {
    Value *x = arg_as(c, "self", c->dtype);
    int axis = arg_axis(c, "dim", 0, x->rank);
    return x->rank ? build_scan(c->b, c->row->kind, x, axis) : x;
}

/* The running extreme, and the last position at which it was met. */
static Value *running_extreme(Call *c) {
    Builder *b = c->b;
    Value *x = build_with_axis(b, arg_tensor(c, "self"));
    int axis = arg_axis(c, "dim", 0, x->rank);
    Value *y = build_scan(b, c->row->kind, x, axis);
    Value *passed =
        build_binary(b, "and", build_binary(b, "ne", x, y), build_binary(b, "eq", x, x));
    Value *positions = build_along(b, build_iota(b, size_of(b, x, axis)), axis, x->rank);
    give(c, 1,
         as_declared_rank(c, build_scan(b, "max", build_masked(b, positions, passed, 0), axis)));
    return as_declared_rank(c, y);
}

static Value *differences(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", c->dtype);
    Value *before = arg_optional(c, "prepend", c->dtype),
          *after = arg_optional(c, "append", c->dtype);
    int axis = arg_axis(c, "dim", -1, x->rank);
    int64_t order = arg_int(c, "n", 1);
    if (order && before)
        x = build_concat(b, IN(before, x), axis);
    if (order && after)
        x = build_concat(b, IN(x, after), axis);
    require(c, order <= 1000, "differences of an order above 1000 are not supported");
    for (int64_t i = 0; i < order && !b->status; i++) {
        Value *later = build_slice(b, x, axis, SIZE(1), SIZE(INT64_MAX), SIZE(1));
        Value *earlier = build_slice(b, x, axis, SIZE(0), SIZE(-1), SIZE(1));
        x = build_binary(b, c->dtype == RUSH_BOOL ? "xor" : "sub", later, earlier);
    }
    return x;
}

const Converter reductions_converters[] = {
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
    {OPS("aten.cosine_similarity.default"), cosine_similarity, "reduce unary binary"},
    {OPS("aten.pairwise_distance.default"), pairwise_distance, "reduce unary binary"},
    {OPS("aten.cdist.default", "aten._cdist_forward.default"), cross_distances,
     "reduce unary binary"},
    {OPS("aten.pdist.default", "aten._pdist_forward.default"), inner_distances,
     "reduce unary binary index"},
    {OPS("aten.cumsum.default"), scan, "scan", "sum"},
    {OPS("aten.cumprod.default"), scan, "scan", "prod"},
    {OPS("aten.logcumsumexp.default"), scan, "scan", "logsumexp"},
    {OPS("aten.diff.default"), differences, "concat slice binary"},
    {OPS("aten.cummax.default"), running_extreme, "scan binary select", "max"},
    {OPS("aten.cummin.default"), running_extreme, "scan binary select", "min"},
    {OPS("aten.dist.default"), whole_distance, "reduce unary binary"},
    {OPS("aten.linalg_vecdot.default"), dot_along, "reduce binary"},
    {OPS("aten.sum_to_size.default"), sum_to_size, "reduce", .flags = ALIASES},
    {OPS("aten.renorm.default"), renorm, "reduce unary binary select"},
    {OPS("aten.embedding_renorm.default"), renorm_rows,
     "index reduce unary binary select index_put"},
    {0},
};
