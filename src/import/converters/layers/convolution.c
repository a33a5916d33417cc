/* Convolution, pooling, and the other operators that slide a window. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

/* These all take an input with or without its batch axis. */
static Value *with_batch(Call *c, Value *x, int spatial) {
    if (!require(c, spatial >= 1 && spatial <= 3 && x->rank > spatial && x->rank <= spatial + 2,
                 "an input of shape %s does not suit it", SHAPE_TEXT(x)))
        return x;
    return x->rank == spatial + 1 ? build_unsqueeze(c->b, x, 0) : x;
}

static Value *as_declared(Call *c, Value *y) {
    return y->rank > c->declared->rank ? build_squeeze(c->b, y, 0) : y;
}

/* ---- Convolution ---- */

static Value *convolution(Call *c) {
    Value *weight = arg_as(c, "weight", c->dtype);
    int n = weight->rank - 2;
    Value *x = with_batch(c, arg_as(c, "input", c->dtype), n);
    if (c->b->status)
        return x;
    bool transposed = arg_bool(c, "transposed", c->row->option);
    const char *rule = arg_text(c, "padding", NULL);
    Ints dilation = arg_per_axis(c, "dilation", n, 1);
    Ints extra = arg_per_axis(c, "output_padding", n, 0);
    int64_t before[3] = {0}, after[3] = {0};
    for (int i = 0; i < n; i++) {
        if (!rule) {
            before[i] = arg_per_axis(c, "padding", n, 0).items[i];
            after[i] = before[i] - (transposed ? extra.items[i] : 0);
        } else if (strcmp(rule, "same") == 0 &&
                   require(c, weight->shape[2 + i] > 0, "'same' padding needs a fixed kernel")) {
            int64_t total =
                shape_elements((int64_t[]){dilation.items[i], weight->shape[2 + i] - 1}, 2);
            before[i] = total / 2;
            after[i] = total - before[i];
        }
    }
    return as_declared(
        c, build(c->b, transposed ? &op_conv_transpose : &op_conv,
                 IN(x, weight, arg_optional(c, "bias", c->dtype)),
                 ATTRS(A_INTS("stride", arg_per_axis(c, "stride", n, 1).items, n),
                       A_INTS("dilation", dilation.items, n), A_INTS("before", before, n),
                       A_INTS("after", after, n), A_INT("groups", arg_int(c, "groups", 1)))));
}

/* ---- Pooling. A row's option is the number of spatial axes. ---- */

/* Gives the positions of the maxima too, if the graph reads them. */
static Value *give_pooled(Call *c, const Op *op, Value *x, Attrs attrs) {
    Value *outputs[2];
    bool with_positions = result_used(c, 1);
    build_outputs(c->b, op, IN(x), attrs, outputs, with_positions ? 2 : 1);
    if (with_positions)
        give(c, 1, as_declared(c, outputs[1]));
    return as_declared(c, outputs[0]);
}

static Value *pool(Call *c) {
    int n = (int)c->row->option;
    Value *x = with_batch(c, arg_as(c, "self", c->dtype), n);
    Ints kernel = arg_per_axis(c, "kernel_size", n, 1);
    Ints stride = arg_ints(c, "stride").count ? arg_per_axis(c, "stride", n, 1) : kernel;
    bool is_average = strcmp(c->row->kind, "avg") == 0;
    return give_pooled(c, &op_pool, x,
                       ATTRS(A_TEXT("kind", c->row->kind), A_INTS("kernel", kernel.items, n),
                             A_INTS("stride", stride.items, n),
                             A_INTS("dilation", arg_per_axis(c, "dilation", n, 1).items, n),
                             A_INTS("padding", arg_per_axis(c, "padding", n, 0).items, n),
                             A_INT("ceil", arg_bool(c, "ceil_mode", false)),
                             A_INT("count_padding", arg_bool(c, "count_include_pad", is_average)),
                             A_INT("divisor", arg_int(c, "divisor_override", 0))));
}

static Value *adaptive_pool(Call *c) {
    static const int64_t ones[] = {1, 1, 1}, zeros[] = {0, 0, 0};
    int n = (int)c->row->option;
    const char *kind = c->row->kind;
    Value *x = with_batch(c, arg_as(c, "self", c->dtype), n);
    Sizes size = arg_shape(c, "output_size");
    if (c->b->status)
        return x;
    int64_t kernel[3];
    bool global = true, even = true;
    for (int i = 0; i < n; i++) {
        size.items[i] = size.items[size.count > 1 ? i : 0];
        int64_t from = x->shape[2 + i], to = size.items[i].n;
        global = global && to == 1;
        even = even && from > 0 && to > 0 && from % to == 0;
        kernel[i] = even ? from / to : 0;
    }
    if (global && !result_used(c, 1))
        return as_declared(c, build_reduce_span(c->b, strcmp(kind, "avg") == 0 ? "mean" : "max", x,
                                                2, x->rank - 1, true));
    if (even)
        return give_pooled(c, &op_pool, x,
                           ATTRS(A_TEXT("kind", kind), A_INTS("kernel", kernel, n),
                                 A_INTS("stride", kernel, n), A_INTS("dilation", ones, n),
                                 A_INTS("padding", zeros, n)));
    return give_pooled(c, &op_adaptive_pool, x,
                       ATTRS(A_TEXT("kind", kind), attr_sizes(c->b, "size", size.items, n)));
}

/* Where the windows begin along one axis, as [batch, channels, window], worked out in the samples'
 * dtype as in PyTorch. */
static Value *fractional_starts(Builder *b, Value *samples, Size last_start, int64_t count) {
    Dtype dtype = samples->dtype;
    Value *last = size_value(b, last_start), *numbers = build_iota(b, SIZE(count));
    Value *step =
        build_by(b, "div", build_convert(b, last, dtype), count > 1 ? (double)(count - 1) : 1);
    Value *places = build_binary(b, "add", build_convert(b, numbers, dtype), samples);
    Value *starts =
        build_binary(b, "sub", build_convert(b, build_binary(b, "mul", places, step), RUSH_I64),
                     build_convert(b, build_binary(b, "mul", samples, step), RUSH_I64));
    return build_where(b, build_by(b, "eq", numbers, (double)(count - 1)), last, starts);
}

/* Looks up each window's pixels, whose positions are [batch, channels, window, pixel]. */
static Value *fractional_pool(Call *c) {
    Builder *b = c->b;
    int n = (int)c->row->option;
    Value *x = with_batch(c, arg_tensor(c, "self"), n),
          *samples = arg_as(c, "random_samples", x->dtype);
    Ints kernel = arg_per_axis(c, "kernel_size", n, 1),
         counts = arg_per_axis(c, "output_size", n, 1);
    Size shape[5] = {size_of(b, x, 0), size_of(b, x, 1)};
    samples = build_slice(b, samples, 0, SIZE(0), shape[0], SIZE(1));
    Value *positions = build_reshape(b, build_int(b, RUSH_I64, 0),
                                     (Size[]){SIZE(1), SIZE(1), SIZE(1), SIZE(1)}, 4);
    for (int i = 0; i < n; i++) {
        /* Of two axes, the width has the first sample. */
        Value *sample = build_unsqueeze(b, build_pick(b, samples, 2, SIZE(n == 2 ? 1 - i : i)), 2);
        Size size = size_of(b, x, 2 + i);
        Value *starts = fractional_starts(
            b, sample, size_binary(b, "sub", size, SIZE(kernel.items[i])), counts.items[i]);
        Value *own = build_binary(b, "add", build_unsqueeze(b, starts, 3),
                                  build_iota(b, SIZE(kernel.items[i])));
        own = build_unsqueeze(b, build_unsqueeze(b, own, 3), 2);
        positions = build_binary(b, "mul", positions, size_value(b, size));
        positions =
            build_binary(b, "add", build_unsqueeze(b, build_unsqueeze(b, positions, 4), 3), own);
        positions = build_flatten(b, build_flatten(b, positions, 4, 5), 2, 3);
        shape[2 + i] = SIZE(counts.items[i]);
    }
    Value *pixels =
        build(b, &op_gather, IN(build_flatten(b, x, 2, n + 1), build_flatten(b, positions, 2, 3)),
              ATTRS(A_INT("axis", 2)));
    pixels = build_reshape_as(b, pixels, positions);
    positions = build(b, &op_gather, IN(positions, build_reduce(b, "argmax", pixels, 1 << 3, true)),
                      ATTRS(A_INT("axis", 3)));
    give(c, 1, as_declared(c, build_reshape(b, positions, shape, n + 2)));
    return as_declared(
        c, build_reshape(b, build_reduce(b, "max", pixels, 1 << 3, false), shape, n + 2));
}

static Value *max_unpool(Call *c) {
    Builder *b = c->b;
    int n = (int)c->row->option;
    Value *x = with_batch(c, arg_tensor(c, "self"), n);
    Value *positions = with_batch(c, arg_tensor(c, "indices"), n);
    Sizes size = arg_shape(c, "output_size");
    Size shape[5] = {size_of(b, x, 0), size_of(b, x, 1)}, area = SIZE(1);
    for (int i = 0; i < n; i++) {
        shape[2 + i] = size.items[i];
        area = size_binary(b, "mul", area, size.items[i]);
    }
    Value *zeros =
        build_expand(b, build_int(b, x->dtype, 0), (Size[]){shape[0], shape[1], area}, 3);
    Value *y =
        build(b, &op_scatter,
              IN(zeros, build_flatten(b, positions, 2, n + 1), build_flatten(b, x, 2, n + 1)),
              ATTRS(A_INT("axis", 2), A_TEXT("kind", "set")));
    return as_declared(c, build_reshape(b, y, shape, n + 2));
}

/* ---- Patches ---- */

/* Of an image that is padded already: [batch, channels, kernel y, kernel x, row, column]. */
static Value *patches(Call *c, Value *image) {
    Builder *b = c->b;
    Ints kernel = arg_per_axis(c, "kernel_size", 2, 1), stride = arg_per_axis(c, "stride", 2, 1);
    Ints dilation = arg_per_axis(c, "dilation", 2, 1);
    Size shape[MAX_RANK] = {0}, strides[MAX_RANK] = {0};
    sizes_of(b, image, shape);
    strides_of(b, image, strides);
    for (int i = 0; i < 2; i++) {
        Size reach = SIZE(dilation.items[i] * (kernel.items[i] - 1) + 1);
        Size room = size_binary(b, "sub", shape[2 + i], reach), step = SIZE(stride.items[i]);
        shape[4 + i] = size_binary(b, "add", size_binary(b, "div_floor", room, step), SIZE(1));
        strides[4 + i] = size_binary(b, "mul", strides[2 + i], step);
        shape[2 + i] = SIZE(kernel.items[i]);
        strides[2 + i] = size_binary(b, "mul", strides[2 + i], SIZE(dilation.items[i]));
    }
    return build_strided(b, image, shape, strides, 6, SIZE(0));
}

static Value *im2col(Call *c) {
    Builder *b = c->b;
    Value *x = with_batch(c, arg_tensor(c, "self"), 2);
    Ints padding = arg_per_axis(c, "padding", 2, 0);
    for (int i = 0; i < 2; i++)
        x = build_pad_axis(b, x, 2 + i, SIZE(padding.items[i]), SIZE(padding.items[i]));
    return as_declared(c, build_flatten(b, build_flatten(b, patches(c, x), 4, 5), 1, 3));
}

/* Adds each element at the position that im2col would have read it from. */
static Value *col2im(Call *c) {
    Builder *b = c->b;
    Value *x = with_batch(c, arg_tensor(c, "self"), 1);
    Ints padding = arg_per_axis(c, "padding", 2, 0);
    Sizes size = arg_shape(c, "output_size");
    Size shape[4] = {SIZE(1), SIZE(1)};
    for (int i = 0; i < 2; i++)
        shape[2 + i] =
            size_binary(b, "add", size.items[size.count > 1 ? i : 0], SIZE(2 * padding.items[i]));
    Size area = size_binary(b, "mul", shape[2], shape[3]);
    Value *positions = patches(c, build_reshape(b, build_iota(b, area), shape, 4));
    positions = build_flatten(b, build_flatten(b, positions, 4, 5), 0, 3);
    x = build_unflatten(b, x, 1, size_of(b, positions, 0));
    shape[0] = size_of(b, x, 0);
    shape[1] = size_of(b, x, 1);
    Value *zeros =
        build_expand(b, build_int(b, x->dtype, 0), (Size[]){shape[0], shape[1], area}, 3);
    Value *y = build(b, &op_index_put, IN(zeros, x, positions),
                     ATTRS(A_INT("axis", 2), A_INT("accumulate", true)));
    y = build_reshape(b, y, shape, 4);
    for (int i = 0; i < 2; i++)
        y = build_pad_axis(b, y, 2 + i, SIZE(-padding.items[i]), SIZE(-padding.items[i]));
    return as_declared(c, y);
}

const Converter window_converters[] = {
    {OPS("aten.conv1d.default", "aten.conv2d.default", "aten.conv3d.default", "aten.conv1d.padding",
         "aten.conv2d.padding", "aten.conv3d.padding", "aten.convolution.default",
         "aten._convolution.default"),
     convolution, "conv"},
    {OPS("aten.conv_transpose1d.default", "aten.conv_transpose2d.input",
         "aten.conv_transpose3d.input"),
     convolution, "conv_transpose", NULL, true},

    {OPS("aten.max_pool1d.default", "aten.max_pool1d_with_indices.default"), pool, "pool", "max",
     1},
    {OPS("aten.max_pool2d.default", "aten.max_pool2d_with_indices.default"), pool, "pool", "max",
     2},
    {OPS("aten.max_pool3d.default", "aten.max_pool3d_with_indices.default"), pool, "pool", "max",
     3},
    {OPS("aten.avg_pool1d.default"), pool, "pool", "avg", 1},
    {OPS("aten.avg_pool2d.default"), pool, "pool", "avg", 2},
    {OPS("aten.avg_pool3d.default"), pool, "pool", "avg", 3},
    {OPS("aten.adaptive_max_pool1d.default"), adaptive_pool, "adaptive_pool", "max", 1},
    {OPS("aten.adaptive_max_pool2d.default"), adaptive_pool, "adaptive_pool", "max", 2},
    {OPS("aten.adaptive_max_pool3d.default"), adaptive_pool, "adaptive_pool", "max", 3},
    {OPS("aten.adaptive_avg_pool1d.default"), adaptive_pool, "adaptive_pool", "avg", 1},
    {OPS("aten.adaptive_avg_pool2d.default", "aten._adaptive_avg_pool2d.default"), adaptive_pool,
     "adaptive_pool", "avg", 2},
    {OPS("aten.adaptive_avg_pool3d.default", "aten._adaptive_avg_pool3d.default"), adaptive_pool,
     "adaptive_pool", "avg", 3},
    {OPS("aten.fractional_max_pool2d.default"), fractional_pool, "gather reduce", NULL, 2},
    {OPS("aten.fractional_max_pool3d.default"), fractional_pool, "gather reduce", NULL, 3},
    {OPS("aten.max_unpool2d.default"), max_unpool, "scatter", NULL, 2},
    {OPS("aten.max_unpool3d.default"), max_unpool, "scatter", NULL, 3},

    {OPS("aten.im2col.default"), im2col, "pad strided"},
    {OPS("aten.col2im.default"), col2im, "index_put pad"},
    {0},
};
