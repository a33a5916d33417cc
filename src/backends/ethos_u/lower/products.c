/* conv, conv_transpose and matmul. */
#include "lowering.h"

/* So that no sum of 8-bit products overflows 31 bits, and none of 16-bit ones 39. */
enum { MAX_TERMS = 32768 };

/* Constant weights, read as [groups, outputs, height, width, inputs]. */
typedef struct Filter {
    const rush_value *weights, *bias;
    int64_t groups, outputs, inputs; /* the last two are those of one group */
    int64_t first, group_stride, output_stride, input_stride, window_strides[2];
    int output_axis;
    Window window;
    NpuGrid from, to;
} Filter;

/* One output channel, in integers. */
typedef struct FilterChannel {
    int64_t first;     /* the index of its first weight */
    double coarsening; /* what its weights are divided by */
    int64_t bias;
    double unit; /* of its accumulator */
} FilterChannel;

static int64_t filter_terms(const Filter *f) {
    return f->inputs * f->window.kernel[0] * f->window.kernel[1];
}

/* A channel that training has all but switched off has a tiny scale, under which its bias does not
 * fit the accumulator. Its weights then give up digits that could never show in the result. */
static FilterChannel channel_of(const Filter *f, int64_t index) {
    FilterChannel c = {.first = f->first + index / f->outputs * f->group_stride +
                                index % f->outputs * f->output_stride};
    double bias = f->bias ? real_at(f->bias, index) : 0,
           room = f->from.type == INT8 ? 0x1p29 : 0x1p37;
    c.unit = f->from.scale * f->weights->quant->scales[block_at(f->weights, c.first)];
    c.coarsening = fmax(1, fabs(bias) / c.unit / room);
    c.unit *= c.coarsening;
    c.bias = llrint(bias / c.unit);
    return c;
}

static void check_filter(Lowerer *l, const Filter *f) {
    const rush_value *w = f->weights;
    if (!require(l->t, w->data && w->quant && has_grid(w) && grid_of(w).type == INT8,
                 "its weights must be constant, and quantized to 8 bits") ||
        !require(l->t, !f->bias || f->bias->data, "its bias must be constant"))
        return;
    for (int axis = 0; w->quant->count > 1 && axis < w->rank; axis++) {
        int64_t block = w->quant->block[axis], read = axis == 0 ? f->inputs : w->shape[axis];
        require(l->t, axis == f->output_axis || block % read == 0 || block >= w->shape[axis],
                "each output's weights must share one scale");
    }
    for (size_t i = 0; i < w->quant->count; i++)
        require(l->t, w->quant->zero_points[i] == w->quant->zero_points[0],
                "its weights must share one zero point");
    NpuGrid grid = grid_of(w);
    require(l->t, grid.zero == (int8_t)grid.zero, "its weights' zero point is out of their range");
    require(l->t, filter_terms(f) <= MAX_TERMS, "it adds up more than %d products", MAX_TERMS);

    double reach = (double)filter_terms(f) * grid_reach(f->from);
    for (int64_t i = 0; !l->t->refusal[0] && i < f->groups * f->outputs; i++) {
        if (!require(l->t, !f->bias || isfinite(real_at(f->bias, i)), "its bias is not finite"))
            return;
        FilterChannel c = channel_of(f, i);
        double lost = c.coarsening > 1 ? fmin(0.5, grid_reach(grid) / c.coarsening) * reach : 0;
        double bias = f->bias ? real_at(f->bias, i) : 0;
        require_precision(l, lost * c.unit + fabs((double)c.bias * c.unit - bias), f->to);
        require_scaling(l, f->from.type == INT8 ? INT32 : INT48, c.unit / f->to.scale,
                        reach * grid_reach(grid) + fabs((double)c.bias));
    }
}

static void add_weight(Lowerer *l, const Filter *f, const FilterChannel *c, int64_t position,
                       int64_t input) {
    const rush_value *w = f->weights;
    int64_t width = f->window.kernel[1], zero = w->quant->zero_points[0];
    int64_t q = integer_at(w->data, w->dtype,
                           c->first + position / width * f->window_strides[0] +
                               position % width * f->window_strides[1] + input * f->input_stride);
    if (c->coarsening > 1)
        q = llrint((double)(q - zero) / c->coarsening) + zero;
    tosa_element(l->t, q - dtype_offset(w->dtype));
}

/* Computes output channels [first, first + count). */
static TosaTensor filter_channels(Lowerer *l, const Filter *f, TosaOperator op, TosaTensor x,
                                  int64_t first, int64_t count) {
    const int64_t *kernel = f->window.kernel;
    int64_t area = kernel[0] * kernel[1], end = l->t->dry ? first : first + count;
    TosaTensor weights =
        tosa_constant(l->t, INT8,
                      op == CONV2D ? SHAPE(count, kernel[0], kernel[1], f->inputs)
                                   : SHAPE(kernel[0], kernel[1], f->groups, f->outputs));
    /* A depthwise filter has its channels innermost, and a plain one outermost. */
    for (int64_t position = 0; position < (op == CONV2D ? 1 : area); position++) {
        for (int64_t i = first; i < end; i++) {
            FilterChannel c = channel_of(f, i);
            for (int64_t k = 0; k < (op == CONV2D ? area * f->inputs : 1); k++)
                add_weight(l, f, &c, position + k / f->inputs, k % f->inputs);
        }
    }
    TosaType wide = x.type == INT8 ? INT32 : INT48;
    TosaTensor bias = tosa_constant(l->t, wide, SHAPE(count));
    for (int64_t i = first; i < end; i++)
        tosa_element(l->t, channel_of(f, i).bias);
    TosaTensor sums =
        convolve(l, op, x, f->from.zero, weights, grid_of(f->weights).zero, bias, f->window);

    TosaTensor multipliers = tosa_constant(l->t, wide == INT32 ? INT32 : INT16, SHAPE(count));
    for (int64_t i = first; i < end; i++)
        tosa_element(l->t, scaling_for(wide, channel_of(f, i).unit / f->to.scale).multiplier);
    TosaTensor shifts = tosa_constant(l->t, INT8, SHAPE(count));
    for (int64_t i = first; i < end; i++)
        tosa_element(l->t, scaling_for(wide, channel_of(f, i).unit / f->to.scale).shift);
    return rescale_by(l, sums, 0, multipliers, shifts, f->to);
}

static TosaTensor apply_filter(Lowerer *l, const rush_node *node, TosaTensor x, Filter *f) {
    REQUIRE(node->outputs[0]->quant, "it multiplies only quantized values");
    f->weights = node->inputs[1];
    f->bias = node->inputs[2];
    f->from = grid_of(node->inputs[0]);
    f->to = grid_of(node->outputs[0]);
    check_filter(l, f);
    if (l->t->refusal[0])
        return x;
    if (f->groups > 1 && f->inputs == 1)
        return filter_channels(l, f, DEPTHWISE_CONV2D, x, 0, f->groups * f->outputs);
    REQUIRE(f->groups <= TOSA_MAX_LIST, "it has more than %d groups, and is not depthwise",
            TOSA_MAX_LIST);
    TosaTensor parts[TOSA_MAX_LIST];
    for (int64_t g = 0; g < f->groups; g++)
        parts[g] = filter_channels(l, f, CONV2D, slice_axis(l, x, 3, g * f->inputs, f->inputs),
                                   g * f->outputs, f->outputs);
    return concat(l, (TosaTensors){parts, (size_t)f->groups}, 3);
}

static Filter conv_filter(const rush_node *node) {
    Filter f = {.groups = rush_attr_int(node, "groups"), .window = window_for(node)};
    f.inputs = node->inputs[0]->shape[1] / f.groups;
    f.outputs = node->outputs[0]->shape[1] / f.groups;
    f.group_stride = f.outputs * filter_terms(&f);
    return f;
}

TosaTensor lower_conv(Lowerer *l, const rush_node *node) {
    Filter f = conv_filter(node);
    f.output_stride = filter_terms(&f);
    f.input_stride = f.output_stride / f.inputs;
    f.window_strides[0] = f.window.kernel[1];
    f.window_strides[1] = 1;
    return apply_filter(l, node, fetch_image(l, node), &f);
}

/* A convolution with the kernel turned round, over an input with zeros between its pixels. */
TosaTensor lower_conv_transpose(Lowerer *l, const rush_node *node) {
    Filter f = conv_filter(node);
    Window *w = &f.window;
    memcpy(w->steps, w->sizes, sizeof w->steps);
    f.output_axis = 1;
    f.output_stride = w->kernel[0] * w->kernel[1];
    f.input_stride = f.outputs * f.output_stride;
    f.first = f.output_stride - 1;
    f.window_strides[0] = -w->kernel[1];
    f.window_strides[1] = -1;
    TosaTensor x = fetch_image(l, node);
    for (int i = 0; i < 2 && !l->t->refusal[0]; i++) {
        Shape spread = x.shape;
        spread.sizes[i + 1] *= w->stride[i];
        x = reshaped(pad_axis(l, isolate_axis(x, i + 1), 2, 0, w->stride[i] - 1,
                              grid_of(node->inputs[0]).zero),
                     spread);
        w->before[i] = (w->kernel[i] - 1) * w->dilation[i] - w->before[i];
        w->stride[i] = 1;
    }
    return apply_filter(l, node, x, &f);
}

/* An operand of matmul as [batch, rows, columns], with the batch axes of the result. */
static TosaTensor fetch_matrices(Lowerer *l, const rush_node *node, size_t input) {
    const rush_value *value = node->inputs[input];
    TosaTensor x = aligned(l, node, input, fetch(l, value, row_major()));
    Shape shape = stored_shape(node->outputs[0], row_major());
    int rows = shape.rank - 2;
    memcpy(shape.sizes + rows, x.shape.sizes + rows, 2 * sizeof *shape.sizes);
    require(l->t, shape.sizes[rows] <= MAX_AXIS && shape.sizes[rows + 1] <= MAX_AXIS,
            "a matrix has more than %d rows or columns", MAX_AXIS);
    return reshaped(broadcast(l, x, shape),
                    SHAPE(shape_product(shape, 0, rows), shape.sizes[rows], shape.sizes[rows + 1]));
}

static TosaTensor multiply_matrices(Lowerer *l, const rush_node *node) {
    REQUIRE(node->outputs[0]->quant, "it multiplies only quantized values");
    REQUIRE(!node->inputs[2], "it adds a bias only to a product with constant weights");
    TosaTensor a = fetch_matrices(l, node, 0), b = fetch_matrices(l, node, 1);
    if (rush_attr_int(node, "transpose_b"))
        b = transpose(l, b, (rush_order){{0, 2, 1}});
    NpuGrid left = grid_of(node->inputs[0]), right = grid_of(node->inputs[1]);
    REQUIRE(a.type == b.type, "it multiplies two activations only of the same width");
    REQUIRE(a.type == INT8 || l->u85, "only U85 multiplies two 16-bit activations");
    REQUIRE(a.shape.sizes[2] <= MAX_TERMS, "it adds up more than %d products", MAX_TERMS);
    TosaTensor left_zero = tosa_scalar(l->t, a.type, 1, left.zero);
    TosaTensor sums = tosa_operator(l->t, MATMUL, a.type == INT8 ? INT32 : INT48,
                                    SHAPE(a.shape.sizes[0], a.shape.sizes[1], b.shape.sizes[2]),
                                    IN(a, b, left_zero, tosa_scalar(l->t, b.type, 1, right.zero)));
    double reach = (double)a.shape.sizes[2] * grid_reach(left) * grid_reach(right) + 1;
    return requantize(l, sums, grid_within(sums.type, left.scale * right.scale, reach),
                      grid_of(node->outputs[0]));
}

TosaTensor lower_matmul(Lowerer *l, const rush_node *node) {
    const rush_value *a = node->inputs[0], *b = node->inputs[1];
    if (!b->data || b->rank != 2 || !rush_attr_int(node, "transpose_b"))
        return multiply_matrices(l, node);
    int64_t depth = b->shape[1], rows = ELEMENTS(a) / depth;
    Filter f = {.groups = 1,
                .outputs = b->shape[0],
                .inputs = depth,
                .output_stride = depth,
                .input_stride = 1,
                .window = unit_window(2)};
    f.window.steps[0] = rows;
    /* The NPU works on blocks of several rows and columns of pixels. */
    while (f.window.steps[0] % 2 == 0 && f.window.steps[1] < 8) {
        f.window.steps[0] /= 2;
        f.window.steps[1] *= 2;
    }
    Shape image = SHAPE(1, f.window.steps[0], f.window.steps[1], depth);
    return apply_filter(l, node, reshaped(fetch(l, a, row_major()), image), &f);
}
