#include "backends/cpu/lower/float/conv.h"

#include "backends/cpu/lower/lowerings.h"
#include "ir/window.h"

Conv conv_geometry(const Node *node) {
    const Value *x = node->inputs[0], *weight = node->inputs[1], *y = node->outputs[0];
    Conv conv = {
        .batch = x->shape[0],
        .groups = rush_attr_int(node, "groups"),
    };
    conv.inputs = node->op == &op_conv ? weight->shape[1] * conv.groups : weight->shape[0];
    conv.outputs = node->op == &op_conv ? weight->shape[0] : weight->shape[1] * conv.groups;
    Window window = window_with_rank(window_between(node, x->shape, y->shape), SPATIAL);
    for (int i = 0; i < SPATIAL; i++) {
        conv.in[i] = window.sizes[i];
        conv.out[i] = window.steps[i];
        conv.kernel[i] = window.kernel[i];
        conv.stride[i] = window.stride[i];
        conv.dilation[i] = window.dilation[i];
        conv.before[i] = window.before[i];
    }
    return conv;
}

bool accept_conv(const Node *node, Reason *reason) {
    if (!SHAPE_KNOWN(node->inputs[1]) || ELEMENTS(node->inputs[1]) == 0)
        return decline(reason, "the weight is empty, or its shape is not constant");
    if (node->inputs[1]->dtype != node->inputs[0]->dtype && !node->inputs[1]->data)
        return decline(reason, "the weight has 16 bits, and is not constant");
    return accept_f32(node, reason);
}

bool is_pointwise(const Conv *conv) {
    for (int i = 0; i < SPATIAL; i++)
        if (conv->kernel[i] != 1 || conv->stride[i] != 1 || conv->before[i] ||
            conv->in[i] != conv->out[i])
            return false;
    return conv->groups == 1;
}

/* ---- Padding ---- */

/* Images whose channels are neighbours. */
typedef struct Images {
    Ref at;
    int64_t batch_stride, strides[SPATIAL];
} Images;

static Images images_of(Strided where, int rank) {
    Images images = {where.at, where.strides[0], {0}};
    for (int axis = 2; axis < rank; axis++)
        images.strides[SPATIAL - rank + axis] = where.strides[axis];
    return images;
}

/* Copies images of any strides, in pieces of a row, into dense ones that include their padding. */
typedef struct ImagePadding {
    Conv conv;
    Images from;
    int64_t channel_stride, size[SPATIAL];
    Ref to;
    int64_t piece_width, pieces_per_row;
} ImagePadding;

static void copy_pixels(const ImagePadding *pad, float *to, const float *from, int64_t count) {
    int64_t channels = pad->conv.inputs, stride = pad->from.strides[WIDTH];
    if (pad->channel_stride == 1 && stride == channels) {
        memcpy(to, from, sizeof(float) * count * channels);
        return;
    }
    for (int64_t c = 0; c < channels; c++, to++, from += pad->channel_stride) {
#pragma GCC unroll 4
        for (int64_t x = 0; x < count; x++)
            to[x * channels] = from[x * stride];
    }
}

static void pad_task(const void *args, const Worker *w) {
    const ImagePadding *pad = args;
    const Conv *conv = &pad->conv;
    const int64_t *size = pad->size, *strides = pad->from.strides;
    const float *from = ref_data(w, pad->from.at);
    size_t pixel_bytes = sizeof(float) * conv->inputs;
    for (int64_t piece = w->first; piece < w->end; piece++) {
        int64_t row = piece / pad->pieces_per_row;
        int64_t start = piece % pad->pieces_per_row * pad->piece_width;
        int64_t end = min_int(start + pad->piece_width, size[WIDTH]);
        int64_t y = row % size[HEIGHT] - conv->before[HEIGHT];
        int64_t z = row / size[HEIGHT] % size[DEPTH] - conv->before[DEPTH];
        int64_t image = row / size[HEIGHT] / size[DEPTH];
        float *to = (float *)ref_data(w, pad->to) + row * size[WIDTH] * conv->inputs;

        int64_t left = max_int(start, conv->before[WIDTH]);
        int64_t right = min_int(end, conv->before[WIDTH] + conv->in[WIDTH]);
        if (y < 0 || y >= conv->in[HEIGHT] || z < 0 || z >= conv->in[DEPTH] || left >= right)
            left = right = end;
        else
            copy_pixels(pad, to + left * conv->inputs,
                        from + image * pad->from.batch_stride + z * strides[DEPTH] +
                            y * strides[HEIGHT] + (left - conv->before[WIDTH]) * strides[WIDTH],
                        right - left);
        memset(to + start * conv->inputs, 0, (left - start) * pixel_bytes);
        memset(to + right * conv->inputs, 0, (end - right) * pixel_bytes);
    }
}

/* The input, placed so that every window lies inside it and the first begins at its start. */
static Images plan_padded_input(Planner *p, const Conv *conv, const Value *x) {
    Strided where = plan_input(p, x, ANY_STRIDES);
    ImagePadding pad = {.conv = *conv, .from = images_of(where, x->rank)};
    pad.channel_stride = conv->inputs == 1 ? 1 : where.strides[1];
    bool pads = false;
    for (int i = 0; i < SPATIAL; i++) {
        pad.size[i] =
            (conv->out[i] - 1) * conv->stride[i] + (conv->kernel[i] - 1) * conv->dilation[i] + 1;
        pads |= conv->before[i] != 0 || pad.size[i] > conv->in[i];
    }
    if (!pads)
        return pad.channel_stride == 1 ? pad.from
                                       : images_of(plan_input(p, x, CHANNELS_LAST), x->rank);

    int64_t shape[] = {conv->batch, pad.size[DEPTH], pad.size[HEIGHT], pad.size[WIDTH],
                       conv->inputs};
    pad.to = plan_floats(p, shape, 5);
    int64_t l1_pixels = (int64_t)(plan_processor(p)->l1_bytes / sizeof(float)) / conv->inputs;
    pad.piece_width = even_block(pad.size[WIDTH], max_int(l1_pixels / 2, PANEL));
    pad.pieces_per_row = divide_up(pad.size[WIDTH], pad.piece_width);
    Step step = {"conv_pad", pad_task, shape_elements(shape, 3) * pad.pieces_per_row,
                 .cycles = pad.piece_width * conv->inputs / 2 + 1};
    plan_step(p, step, &pad, sizeof pad);
    return (Images){pad.to,
                    shape_elements(shape + 1, 4),
                    {shape_elements(shape + 2, 3), shape_elements(shape + 3, 2), conv->inputs}};
}

/* ---- As a matrix product, with a row for each window ---- */

static void plan_runs(Planner *p, GemmShape *shape, Axes window) {
    shape->run_length = window.strides[window.count - 1] == 1 ? window.sizes[--window.count] : 1;
    shape->run_count = shape_elements(window.sizes, window.count);
    int64_t *offsets = plan_allocate(p, sizeof *offsets * shape->run_count);
    for (int64_t run = 0; offsets && run < shape->run_count; run++)
        offsets[run] = axes_offset(&window, run);
    shape->run_offsets = offsets;
}

Product plan_windows(Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    Images x = plan_padded_input(p, conv, plan->x);
    int64_t inputs = conv->inputs / conv->groups, outputs = conv->outputs / conv->groups;
    int64_t taps = volume(conv->kernel);
    bool winograd = plan->method == CONV_WINOGRAD;
    Product product = {
        .shape = {.format = plan->format,
                  .inner_taps = winograd ? taps : 0,
                  .c_stride = conv->outputs},
        .rows = conv->batch * volume(conv->out),
        .columns = outputs,
        .a = x.at,
        .rectified = is_rectified(plan->x),
        .b = plan->weights,
        .a_batch = {1, {conv->groups}, {inputs}},
        .b_batch = {1, {conv->groups}, {round_up(outputs, PANEL) * inputs * taps}},
        .c_step = outputs,
        .bias_step = outputs,
    };
    Axes window = {0};
    axes_append(&product.shape.rows, conv->batch, x.batch_stride);
    for (int i = 0; i < SPATIAL; i++) {
        axes_append(&product.shape.rows, conv->out[i], conv->stride[i] * x.strides[i]);
        axes_append(&window, conv->kernel[i], conv->dilation[i] * x.strides[i]);
    }
    axes_append(&window, inputs, 1);
    plan_runs(p, &product.shape, window);
    return product;
}

/* ---- Lowering ---- */

bool conv_reading(const Planner *p, const Value *x, ConvPlan *plan) {
    const Node *node = plan_sole_reader(p, x);
    if (!node || plan_lowering(p, node) != &lowering_conv || !plan_prepared(p, node) ||
        node->inputs[0] != x || (node->inputs[2] && !plan_has(p, node->inputs[2])))
        return false;
    *plan = conv_plan(p, node);
    return true;
}

void plan_direct(Planner *p, const ConvPlan *plan, Product windows) {
    windows.output = plan_pixel_output(p, &plan->epilogue, &windows.shape.c_stride);
    plan_product(p, "conv", &windows);
}

static void conv_lower(Planner *p, const Node *node) {
    ConvPlan plan = conv_plan(p, node);
    if (!plan.weights.prepared)
        plan.weights.at = plan_packing(p, node);
    plan.epilogue = absorb_epilogue(p, node, 1);
    if (is_filter(&plan.conv) || plan.method == CONV_DEPTHWISE)
        plan_wide_weights(p, &plan);
    if (is_filter(&plan.conv))
        plan_filter(p, &plan);
    else if (plan.method == CONV_DEPTHWISE)
        plan_depthwise(p, &plan);
    else if (plan.method == CONV_WINOGRAD && !bf16_product(p))
        plan_winograd(p, &plan);
    else if (clipping_pays(p, &plan))
        plan_clipped(p, &plan);
    else
        plan_direct(p, &plan, plan_windows(p, &plan));
}

const Lowering lowering_conv = {
    .accept = accept_conv,
    .layout = conv_layout,
    .prepare = conv_prepare,
    .lower = conv_lower,
    .derives = true,
};
