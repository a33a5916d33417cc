/* Convolution, and its patches: im2col and col2im. */
#include "import/graph/converter.h"

static Value *convolution(Call *c) {
    Value *weight = arg_operand(c, "weight");
    int n = weight->rank - 2;
    Value *x = with_batch(c, arg_operand(c, "input"), n);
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
    return without_batch(
        c, build(c->b, transposed ? &op_conv_transpose : &op_conv,
                 IN(x, weight, arg_optional(c, "bias", c->dtype)),
                 ATTRS(A_INTS("stride", arg_per_axis(c, "stride", n, 1).items, n),
                       A_INTS("dilation", dilation.items, n), A_INTS("before", before, n),
                       A_INTS("after", after, n), A_INT("groups", arg_int(c, "groups", 1)))));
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
        Size room = size_sub(b, shape[2 + i], reach), step = SIZE(stride.items[i]);
        shape[4 + i] = size_add(b, size_div(b, room, step), SIZE(1));
        strides[4 + i] = size_mul(b, strides[2 + i], step);
        shape[2 + i] = SIZE(kernel.items[i]);
        strides[2 + i] = size_mul(b, strides[2 + i], SIZE(dilation.items[i]));
    }
    return build_strided(b, image, shape, strides, 6, SIZE(0));
}

static Value *im2col(Call *c) {
    Builder *b = c->b;
    Value *x = with_batch(c, arg_tensor(c, "self"), 2);
    Ints padding = arg_per_axis(c, "padding", 2, 0);
    for (int i = 0; i < 2; i++)
        x = build_pad_axis(b, x, 2 + i, SIZE(padding.items[i]), SIZE(padding.items[i]));
    return without_batch(c, build_flatten(b, build_flatten(b, patches(c, x), 4, 5), 1, 3));
}

/* Adds each element at the position that im2col would have read it from. */
static Value *col2im(Call *c) {
    Builder *b = c->b;
    Value *x = with_batch(c, arg_tensor(c, "self"), 1);
    Ints padding = arg_per_axis(c, "padding", 2, 0);
    Sizes size = arg_shape(c, "output_size");
    Size shape[4] = {SIZE(1), SIZE(1)};
    for (int i = 0; i < 2; i++)
        shape[2 + i] = size_add(b, size.items[size.count > 1 ? i : 0], SIZE(2 * padding.items[i]));
    Size area = size_mul(b, shape[2], shape[3]);
    Value *positions = patches(c, build_reshape(b, build_iota(b, area), shape, 4));
    positions = build_flatten(b, build_flatten(b, positions, 4, 5), 0, 3);
    x = build_unflatten(b, x, 1, size_of(b, positions, 0));
    shape[0] = size_of(b, x, 0);
    shape[1] = size_of(b, x, 1);
    Value *zeros = build_zeros(b, x->dtype, (Size[]){shape[0], shape[1], area}, 3);
    Value *y = build_add_at(b, zeros, 2, positions, x);
    y = build_reshape(b, y, shape, 4);
    for (int i = 0; i < 2; i++)
        y = build_pad_axis(b, y, 2 + i, SIZE(-padding.items[i]), SIZE(-padding.items[i]));
    return without_batch(c, y);
}

const Converter convolution_converters[] = {
    {OPS("aten.conv1d.default", "aten.conv2d.default", "aten.conv3d.default", "aten.conv1d.padding",
         "aten.conv2d.padding", "aten.conv3d.padding", "aten.convolution.default",
         "aten._convolution.default"),
     convolution, "conv"},
    {OPS("aten.conv_transpose1d.default", "aten.conv_transpose2d.input",
         "aten.conv_transpose3d.input"),
     convolution, "conv_transpose", NULL, true},

    {OPS("aten.im2col.default"), im2col, "pad strided"},
    {OPS("aten.col2im.default"), col2im, "index_put pad"},
    {0},
};
