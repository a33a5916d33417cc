/* Running totals and differences, and the integrals and derivatives of sampled values. */
#include "import/graph/converter.h"

/* `x` along `axis`, without its first `before` and last `after` elements. */
static Value *trimmed(Builder *b, Value *x, int axis, int64_t before, int64_t after) {
    return build_span(b, x, axis, SIZE(before), SIZE(after ? -after : INT64_MAX));
}

static Value *build_steps(Builder *b, Value *x, int axis) {
    return build_sub(b, trimmed(b, x, axis, 1, 0), trimmed(b, x, axis, 0, 1));
}

/* With the option, the running total. */
static Value *trapezoids(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *y = arg_tensor(c, "y"), *x = arg_optional(c, "x", 0), *widths;
    int axis = arg_axis(c, "dim", -1, y->rank);
    if (x) {
        x = build_with_rank(b, x->rank == 1 ? build_along(b, x, axis, y->rank) : x, y->rank);
        widths = build_steps(b, build_convert(b, x, working_dtype(x->dtype)), axis);
    } else {
        widths = arg_scalar(c, "dx", dtype, 1);
    }
    /* Integers wrap around here, as they do in PyTorch. */
    y = build_convert(b, y, working_dtype(y->dtype));
    Value *sides[] = {trimmed(b, y, axis, 1, 0), trimmed(b, y, axis, 0, 1)};
    for (int i = 0; i < 2 && !x && !c->row->option && y->dtype == dtype; i++) /* of one width */
        sides[i] = build_reduce(b, "sum", sides[i], 1U << axis, true);
    Value *heights = build_add(b, sides[0], sides[1]);
    Dtype common = x ? working_dtype(common_dtype(c, "y", "x")) : dtype;
    Value *areas =
        build_mul(b, build_convert(b, heights, common), build_convert(b, widths, common));
    areas = build_by(b, "mul", build_convert(b, areas, dtype), 0.5);
    y = c->row->option ? build_scan(b, "sum", areas, axis)
                       : build_reduce(b, "sum", areas, 1U << axis, false);
    return as_result(c, y);
}

/* The slope at each sample of the parabola through it and its neighbours. At the ends it is that of
 * the nearest parabola, or for the first order of the nearest line. `widths` broadcast to the
 * steps. */
static Value *derivative(Builder *b, Value *y, int axis, Value *widths, bool second_order) {
    Value *slopes = build_div(b, build_steps(b, y, axis), widths);
    widths = build_along(
        b, build_expand(b, build_vector(b, widths), (Size[]){size_of(b, slopes, axis)}, 1), axis,
        y->rank);
    Value *left = trimmed(b, widths, 0, 0, 1), *right = trimmed(b, widths, 0, 1, 0);
    Value *bends = build_div(b, build_steps(b, slopes, axis), build_add(b, left, right));
    Value *early = build_mul(b, bends, left), *late = build_mul(b, bends, right);
    Value *inner = build_add(b, trimmed(b, slopes, axis, 0, 1), early);
    Value *first = build_head(b, slopes, axis, SIZE(1));
    Value *last = trimmed(b, slopes, axis, -1, 0);
    if (second_order) {
        first = build_sub(b, first, build_head(b, early, axis, SIZE(1)));
        last = build_add(b, last, trimmed(b, late, axis, -1, 0));
    }
    return build_concat(b, IN(first, inner, last), axis);
}

/* `spacing` is one number, or for each axis a number or the samples' coordinates. */
static Value *gradient(Call *c) {
    Builder *b = c->b;
    Value *y = arg_working(c, "self");
    Ints axes = arg_axes(c, "dim", y->rank);
    Inputs spacings = arg_tensors(c, "spacing");
    for (size_t i = 0; i < c->result_count; i++) {
        int axis = i < axes.count ? (int)axes.items[i] : wrap_axis(c, (int64_t)i, y->rank);
        Value *spacing = spacings.count ? spacings.values[i < spacings.count ? i : 0] : NULL;
        spacing = spacing ? spacing : build_real(b, y->dtype, 1);
        if (spacing->rank)
            spacing = build_along(b, build_steps(b, spacing, 0), axis, y->rank);
        Value *slopes = derivative(b, y, axis, build_convert(b, spacing, y->dtype),
                                   arg_int(c, "edge_order", 1) == 2);
        give(c, i, build_convert(b, slopes, c->declared[i].dtype));
    }
    return NULL;
}

static Value *scan(Call *c) {
    Value *x = arg_operand(c, "self");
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
    Value *x = arg_operand(c, "self");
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
        Value *later = trimmed(b, x, axis, 1, 0), *earlier = trimmed(b, x, axis, 0, 1);
        x = build_binary(b, c->dtype == RUSH_BOOL ? "xor" : "sub", later, earlier);
    }
    return x;
}

const Converter cumulative_converters[] = {
    {OPS("aten.trapezoid.x", "aten.trapezoid.dx", "aten.trapz.x", "aten.trapz.dx"), trapezoids,
     "slice binary reduce"},
    {OPS("aten.cumulative_trapezoid.x", "aten.cumulative_trapezoid.dx"), trapezoids,
     "slice binary scan", NULL, true},
    {OPS("aten.gradient.scalarint", "aten.gradient.scalararray", "aten.gradient.array",
         "aten.gradient.scalarrayint", "aten.gradient.scalarrayarray",
         "aten.gradient.tensorarrayint", "aten.gradient.tensorarray"),
     gradient, "slice binary concat"},
    {OPS("aten.cumsum.default"), scan, "scan", "sum"},
    {OPS("aten.cumprod.default"), scan, "scan", "prod"},
    {OPS("aten.logcumsumexp.default"), scan, "scan", "logsumexp"},
    {OPS("aten.diff.default"), differences, "concat slice binary"},
    {OPS("aten.cummax.default"), running_extreme, "scan binary select", "max"},
    {OPS("aten.cummin.default"), running_extreme, "scan binary select", "min"},
    {0},
};
