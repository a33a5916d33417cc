/* Pooling. A row's option is the number of spatial axes. */
#include "import/graph/converter.h"

/* Gives the positions of the maxima too, if the graph reads them. */
static Value *give_pooled(Call *c, const Op *op, Value *x, Attrs attrs) {
    Value *outputs[2];
    bool with_positions = result_used(c, 1);
    build_outputs(c->b, op, IN(x), attrs, outputs, with_positions ? 2 : 1);
    if (with_positions)
        give(c, 1, without_batch(c, outputs[1]));
    return without_batch(c, outputs[0]);
}

static Value *pool(Call *c) {
    int n = (int)c->row->option;
    Value *x = with_batch(c, arg_operand(c, "self"), n);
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
    Value *x = with_batch(c, arg_operand(c, "self"), n);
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
        return without_batch(c, build_reduce_span(c->b, strcmp(kind, "avg") == 0 ? "mean" : "max",
                                                  x, 2, x->rank - 1, true));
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
    Value *places = build_add(b, build_convert(b, numbers, dtype), samples);
    Value *starts = build_sub(b, build_convert(b, build_mul(b, places, step), RUSH_I64),
                              build_convert(b, build_mul(b, samples, step), RUSH_I64));
    return build_where(b, build_by(b, "eq", numbers, (double)(count - 1)), last, starts);
}

/* Looks up a line of each window at a time. The positions of their pixels are [batch, channels,
 * window, pixel]. */
static Value *fractional_pool(Call *c) {
    Builder *b = c->b;
    int n = (int)c->row->option;
    Value *x = with_batch(c, arg_tensor(c, "self"), n),
          *samples = arg_as(c, "random_samples", x->dtype);
    Ints kernel = arg_per_axis(c, "kernel_size", n, 1),
         counts = arg_per_axis(c, "output_size", n, 1);
    Size shape[5] = {size_of(b, x, 0), size_of(b, x, 1)};
    samples = build_head(b, samples, 0, shape[0]);
    Value *positions = build_reshape(b, build_int(b, RUSH_I64, 0),
                                     (Size[]){SIZE(1), SIZE(1), SIZE(1), SIZE(1)}, 4);
    for (int i = 0; i < n; i++) {
        /* Of two axes, the width has the first sample. */
        Value *sample = build_unsqueeze(b, build_pick(b, samples, 2, SIZE(n == 2 ? 1 - i : i)), 2);
        Size size = size_of(b, x, 2 + i);
        Value *starts =
            fractional_starts(b, sample, size_sub(b, size, SIZE(kernel.items[i])), counts.items[i]);
        Value *own = build_add(b, build_unsqueeze(b, starts, 3),
                               build_iota(b, SIZE(i == n - 1 ? kernel.items[i] : 1)));
        own = build_unsqueeze(b, build_unsqueeze(b, own, 3), 2);
        positions = build_mul(b, positions, size_value(b, size));
        positions = build_add(b, build_unsqueeze(b, build_unsqueeze(b, positions, 4), 3), own);
        positions = build_flatten(b, build_flatten(b, positions, 4, 5), 2, 3);
        shape[2 + i] = SIZE(counts.items[i]);
    }
    Value *image = build_flatten(b, x, 2, n + 1), *best = NULL, *places = NULL;
    int64_t height = kernel.items[n - 2], depth = n == 3 ? kernel.items[0] : 1;
    if (!require(c, height > 0 && depth > 0 && height <= 1000 / depth,
                 "a window may have 1 to 1,000 lines"))
        return NULL;
    for (int64_t line = 0; line < depth * height; line++) {
        Size row =
            size_add(b, size_mul(b, size_of(b, x, n), SIZE(line / height)), SIZE(line % height));
        Value *own = build_add(b, positions, size_value(b, size_mul(b, row, size_of(b, x, n + 1))));
        Value *pixels =
            build_reshape_as(b, build_gather(b, image, 2, build_flatten(b, own, 2, 3)), own);
        Value *peak = build_reduce(b, "max", pixels, 1 << 3, true);
        own = build_gather(b, own, 3, build_reduce(b, "argmax", pixels, 1 << 3, true));
        if (best) {
            Value *stays = build_binary(b, "and", build_binary(b, "eq", peak, peak),
                                        build_unary(b, "not", build_binary(b, "gt", peak, best)));
            own = build_where(b, stays, places, own);
            peak = build_where(b, stays, best, peak);
        }
        best = peak;
        places = own;
    }
    give(c, 1, without_batch(c, build_reshape(b, places, shape, n + 2)));
    return without_batch(c, build_reshape(b, best, shape, n + 2));
}

static Value *max_unpool(Call *c) {
    Builder *b = c->b;
    int n = (int)c->row->option;
    Value *x = with_batch(c, arg_tensor(c, "self"), n);
    Value *positions = with_batch(c, arg_tensor(c, "indices"), n);
    Sizes size = arg_shape(c, "output_size");
    Size shape[5] = {size_of(b, x, 0), size_of(b, x, 1)}, area = size_product(b, size.items, n);
    memcpy(shape + 2, size.items, n * sizeof *shape);
    Value *zeros = build_zeros(b, x->dtype, (Size[]){shape[0], shape[1], area}, 3);
    positions = build_flatten(b, positions, 2, n + 1);
    Value *y = build_scatter(b, "set", zeros, 2, positions, build_flatten(b, x, 2, n + 1));
    return without_batch(c, build_reshape(b, y, shape, n + 2));
}

const Converter pooling_converters[] = {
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
    {0},
};
