/* Resizing and sampling of images. */
#include "import/graph/converter.h"
#include "import/sizes/numbers.h"

/* The `.vec` overloads take sizes or factors. The others take sizes, and may add the factors. */
static Value *resize(Call *c) {
    static const char *const factor_names[] = {"scales_d", "scales_h", "scales_w"};
    Builder *b = c->b;
    Value *x = arg_operand(c, "0");
    int n = x->rank - 2;
    if (!require(c, n >= 1 && n <= 3, "an input of shape %s does not suit it", SHAPE_TEXT(x)))
        return x;
    Sizes size = arg_shape(c, "output_size");
    Reals factors = arg_reals(c, "scale_factors");
    for (int i = 0; i < n; i++) {
        if (factors.count == 0) {
            factors.items[i] = arg_real(c, n == 1 ? "scales" : factor_names[3 - n + i], 0);
            continue;
        }
        Value *scaled = number_binary(b, "mul", build_size(b, x, 2 + i),
                                      build_real(b, RUSH_F64, factors.items[i]));
        size.items[i] = size_from(b, scaled);
    }
    return build(b, &op_resize, IN(x),
                 ATTRS(A_TEXT("kind", c->row->kind), attr_sizes(b, "size", size.items, n),
                       A_REALS("scales", factors.items, n),
                       A_INT("align_corners", arg_bool(c, "align_corners", false)),
                       A_INT("antialias", c->row->option)));
}

static Value *grid_sample(Call *c) {
    static const char *const kinds[] = {"linear", "nearest", "cubic"};
    static const char *const paddings[] = {"zeros", "border", "reflection"};
    uint64_t kind = arg_int(c, "interpolation_mode", 0), padding = arg_int(c, "padding_mode", 0);
    if (kind >= COUNT_OF(kinds) || padding >= COUNT_OF(paddings))
        return refuse(c, "its mode is unknown");
    return build(c->b, &op_grid_sample, IN(arg_operand(c, "input"), arg_operand(c, "grid")),
                 ATTRS(A_TEXT("kind", kinds[kind]), A_TEXT("padding", paddings[padding]),
                       A_INT("align_corners", arg_bool(c, "align_corners", false))));
}

/* The centres of `count` pixels, on a scale from -1 to 1. */
static Value *pixel_positions(Call *c, Size count) {
    Builder *b = c->b;
    Size last = size_sub(b, count, SIZE(1));
    Size span = arg_bool(c, "align_corners", false) ? size_binary(b, "max", last, SIZE(1)) : count;
    Value *offsets = build_sub(b, build_by(b, "mul", build_iota(b, count), 2), size_value(b, last));
    Dtype dtype = working_dtype(c->dtype);
    return build_div(b, build_convert(b, offsets, dtype), size_as(b, span, dtype));
}

/* Each point (x, y, ..., 1) of the image through the matrices `theta`. */
static Value *affine_grid(Call *c) {
    Builder *b = c->b;
    Value *theta = arg_working(c, "theta"), *columns[4];
    Sizes size = arg_shape(c, "size");
    int n = (int)size.count - 2;
    if (!require(c, n == 2 || n == 3, "`size` needs 4 or 5 entries"))
        return theta;
    for (int i = 0; i <= n; i++) {
        int axis = n - 1 - i;
        Value *column = i == n ? build_real(b, theta->dtype, 1)
                               : build_along(b, pixel_positions(c, size.items[2 + axis]), axis, n);
        columns[i] = build_unsqueeze(b, build_expand(b, column, size.items + 2, n), n);
    }
    Value *points = build_flatten(b, build_concat(b, (Inputs){columns, n + 1}, n), 0, n - 1);
    memmove(size.items + 1, size.items + 2, n * sizeof *size.items);
    size.items[n + 1] = SIZE(n);
    Value *grid = build_reshape(b, build_linear(b, points, theta, NULL), size.items, n + 2);
    return as_result(c, grid);
}

#define UPSAMPLE(name) "aten." name ".default", "aten." name ".vec"

const Converter resize_converters[] = {
    {OPS(UPSAMPLE("upsample_nearest1d"), UPSAMPLE("upsample_nearest2d"),
         UPSAMPLE("upsample_nearest3d")),
     resize, "resize", "nearest"},
    {OPS(UPSAMPLE("_upsample_nearest_exact1d"), UPSAMPLE("_upsample_nearest_exact2d"),
         UPSAMPLE("_upsample_nearest_exact3d")),
     resize, "resize", "nearest_exact"},
    {OPS(UPSAMPLE("upsample_linear1d"), UPSAMPLE("upsample_bilinear2d"),
         UPSAMPLE("upsample_trilinear3d")),
     resize, "resize", "linear"},
    {OPS(UPSAMPLE("upsample_bicubic2d")), resize, "resize", "cubic"},
    {OPS(UPSAMPLE("_upsample_bilinear2d_aa")), resize, "resize", "linear", true},
    {OPS(UPSAMPLE("_upsample_bicubic2d_aa")), resize, "resize", "cubic", true},
    {OPS(UPSAMPLE("_upsample_lanczos2d_aa")), resize, "resize", "lanczos", true},
    {OPS("aten.grid_sampler.default", "aten.grid_sampler_2d.default",
         "aten.grid_sampler_3d.default"),
     grid_sample, "grid_sample"},
    {OPS("aten.affine_grid_generator.default"), affine_grid, "matmul"},
    {0},
};
