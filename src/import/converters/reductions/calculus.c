/* Integrals and derivatives of sampled values. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

/* `x` along `axis`, without its first `before` and last `after` elements. */
static Value *trimmed(Builder *b, Value *x, int axis, int64_t before, int64_t after) {
    return build_slice(b, x, axis, SIZE(before), SIZE(after ? -after : INT64_MAX), SIZE(1));
}

static Value *build_steps(Builder *b, Value *x, int axis) {
    return build_binary(b, "sub", trimmed(b, x, axis, 1, 0), trimmed(b, x, axis, 0, 1));
}

/* With the option, the running total. */
static Value *trapezoids(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *y = arg_tensor(c, "y"), *x = arg_optional(c, "x", 0), *widths;
    int axis = arg_axis(c, "dim", -1, y->rank);
    if (x) {
        x = x->rank == 1 ? build_along(b, x, axis, y->rank) : x;
        while (x->rank < y->rank && !b->status)
            x = build_unsqueeze(b, x, 0);
        widths = build_steps(b, build_convert(b, x, working_dtype(x->dtype)), axis);
    } else {
        widths = arg_scalar(c, "dx", dtype, 1);
    }
    /* Integers wrap around here, as they do in PyTorch. */
    y = build_convert(b, y, working_dtype(y->dtype));
    Value *heights = build_binary(b, "add", trimmed(b, y, axis, 1, 0), trimmed(b, y, axis, 0, 1));
    Dtype common = x ? working_dtype(common_dtype(c, "y", "x")) : dtype;
    Value *areas =
        build_binary(b, "mul", build_convert(b, heights, common), build_convert(b, widths, common));
    areas = build_by(b, "mul", build_convert(b, areas, dtype), 0.5);
    y = c->row->option ? build_scan(b, "sum", areas, axis)
                       : build_reduce(b, "sum", areas, 1U << axis, false);
    return build_convert(b, y, c->dtype);
}

/* The slope at each sample of the parabola through it and its neighbours. At the ends it is that of
 * the nearest parabola, or for the first order of the nearest line. `widths` broadcast to the
 * steps. */
static Value *derivative(Builder *b, Value *y, int axis, Value *widths, bool second_order) {
    Value *slopes = build_binary(b, "div", build_steps(b, y, axis), widths);
    widths = build_along(
        b, build_expand(b, build_vector(b, widths), (Size[]){size_of(b, slopes, axis)}, 1), axis,
        y->rank);
    Value *left = trimmed(b, widths, 0, 0, 1), *right = trimmed(b, widths, 0, 1, 0);
    Value *bends =
        build_binary(b, "div", build_steps(b, slopes, axis), build_binary(b, "add", left, right));
    Value *early = build_binary(b, "mul", bends, left),
          *late = build_binary(b, "mul", bends, right);
    Value *inner = build_binary(b, "add", trimmed(b, slopes, axis, 0, 1), early);
    Value *first = build_slice(b, slopes, axis, SIZE(0), SIZE(1), SIZE(1));
    Value *last = trimmed(b, slopes, axis, -1, 0);
    if (second_order) {
        first =
            build_binary(b, "sub", first, build_slice(b, early, axis, SIZE(0), SIZE(1), SIZE(1)));
        last = build_binary(b, "add", last, trimmed(b, late, axis, -1, 0));
    }
    return build_concat(b, IN(first, inner, last), axis);
}

/* `spacing` is one number, or for each axis a number or the samples' coordinates. */
static Value *gradient(Call *c) {
    Builder *b = c->b;
    Value *y = arg_as(c, "self", working_dtype(c->dtype));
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

const Converter calculus_converters[] = {
    {OPS("aten.trapezoid.x", "aten.trapezoid.dx", "aten.trapz.x", "aten.trapz.dx"), trapezoids,
     "slice binary reduce"},
    {OPS("aten.cumulative_trapezoid.x", "aten.cumulative_trapezoid.dx"), trapezoids,
     "slice binary scan", NULL, true},
    {OPS("aten.gradient.scalarint", "aten.gradient.scalararray", "aten.gradient.array",
         "aten.gradient.scalarrayint", "aten.gradient.scalarrayarray",
         "aten.gradient.tensorarrayint", "aten.gradient.tensorarray"),
     gradient, "slice binary concat"},
    {0},
};
