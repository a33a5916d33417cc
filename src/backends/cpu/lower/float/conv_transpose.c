/* A matrix product gives each input pixel's share of every tap, and each output pixel then adds up
 * the shares that land on it. */
#include "backends/cpu/lower/float/conv.h"

typedef struct Overlap {
    Conv conv;
    Ref shares; /* [input pixels][groups][taps][outputs of a group] */
    Output output;
} Overlap;

/* The input position that reaches output `position` through `tap`, or -1. */
static int64_t source(const Conv *conv, int axis, int64_t position, int64_t tap) {
    int64_t spread = position + conv->before[axis] - tap * conv->dilation[axis];
    int64_t at = spread / conv->stride[axis];
    return spread >= 0 && spread % conv->stride[axis] == 0 && at < conv->in[axis] ? at : -1;
}

/* Adds to a row of the output what a row of the input gives it through a row of taps. */
static void add_line(const Conv *conv, float *row, const float *shares) {
    int64_t taps = volume(conv->kernel), outputs = conv->outputs / conv->groups;
    for (int64_t x = 0; x < conv->in[WIDTH]; x++)
        for (int64_t k = 0; k < conv->kernel[WIDTH]; k++) {
            int64_t to = x * conv->stride[WIDTH] + k * conv->dilation[WIDTH] - conv->before[WIDTH];
            for (int64_t g = 0; to >= 0 && to < conv->out[WIDTH] && g < conv->groups; g++)
                add_floats(row + to * conv->outputs + g * outputs,
                           shares + ((x * conv->groups + g) * taps + k) * outputs, outputs);
        }
}

static void finish_row(const Finish *finish, float *row, int64_t pixels, int64_t channels) {
    int64_t count = pixels * channels;
    for (int64_t x = 0; finish->bias && x < pixels; x++)
        add_floats(row + x * channels, finish->bias, channels);
    if (finish->residual)
        add_floats(row, finish->residual, count);
    for (int64_t i = 0; finish->clamps && i < count; i++) {
        float raised = finish->low > row[i] ? finish->low : row[i];
        row[i] = finish->high < raised ? finish->high : raised;
    }
    if (finish->function)
        finish->function(row, row, count);
}

static void overlap_task(const void *args, const Worker *w) {
    const Overlap *o = args;
    const Conv *conv = &o->conv;
    const float *shares = ref_data(w, o->shares);
    int64_t row_floats = conv->out[WIDTH] * conv->outputs;
    int64_t line_floats = conv->in[WIDTH] * volume(conv->kernel) * conv->outputs;
    for (int64_t r = w->first; r < w->end; r++) {
        float *row = (float *)ref_data(w, o->output.at) + r * row_floats;
        int64_t plane = r / conv->out[HEIGHT], image = plane / conv->out[DEPTH];
        memset(row, 0, sizeof(float) * row_floats);
        for (int64_t i = 0; i < conv->kernel[DEPTH] * conv->kernel[HEIGHT]; i++) {
            int64_t z = source(conv, DEPTH, plane % conv->out[DEPTH], i / conv->kernel[HEIGHT]);
            int64_t y = source(conv, HEIGHT, r % conv->out[HEIGHT], i % conv->kernel[HEIGHT]);
            int64_t line = (image * conv->in[DEPTH] + z) * conv->in[HEIGHT] + y;
            if (z >= 0 && y >= 0)
                add_line(conv, row,
                         shares + line * line_floats +
                             i * conv->kernel[WIDTH] * (conv->outputs / conv->groups));
        }
        Finish finish = finish_from(output_finish(&o->output, w), r * row_floats, 0);
        finish_row(&finish, row, conv->out[WIDTH], conv->outputs);
    }
}

/* Channels-last, each group's weights are a row-major matrix of inputs by taps and outputs. */
static bool conv_transpose_layout(const Node *node, size_t input, Layout *layout) {
    const Value *weight = node->inputs[1];
    *layout = (Layout){.count = weight->rank, .levels = {{0, weight->shape[0]}}};
    for (int level = 1; level < weight->rank; level++) {
        int axis = level + 1 < weight->rank ? level + 1 : 1;
        layout->levels[level].axis = axis;
        layout->levels[level].size = weight->shape[axis];
    }
    return input == 1;
}

static Status conv_transpose_prepare(Loader *loader, const Node *node, const void **prepared) {
    Layout layout;
    if (!node->inputs[1]->data)
        return NULL;
    conv_transpose_layout(node, 1, &layout);
    *prepared = constant_in_layout(node->inputs[1], &layout, loader->arena);
    return *prepared ? NULL : out_of_memory();
}

static void conv_transpose_lower(Planner *p, const Node *node) {
    const float *prepared = plan_prepared(p, node);
    Overlap o = {.conv = conv_geometry(node)};
    const Conv *conv = &o.conv;
    int64_t pixels = conv->batch * volume(conv->in), inputs = conv->inputs / conv->groups;
    int64_t columns = volume(conv->kernel) * conv->outputs / conv->groups;
    o.shares = plan_floats(p, (int64_t[]){pixels, conv->groups, columns}, 3);
    Product product = {
        .shape = {.rows = {1, {pixels}, {conv->inputs}},
                  .format = F32_STRIDED,
                  .depth_stride = columns,
                  .column_stride = 1,
                  .c_stride = conv->groups * columns},
        .rows = pixels,
        .columns = columns,
        .a = plan_input(p, node->inputs[0], CHANNELS_LAST).at,
        .b = {prepared, plan_input(p, prepared ? NULL : node->inputs[1], CHANNELS_LAST).at},
        .output = {.at = o.shares},
        .a_batch = {1, {conv->groups}, {inputs}},
        .b_batch = {1, {conv->groups}, {inputs * columns}},
        .c_step = columns,
    };
    gemm_set_depth(&product.shape, inputs);
    plan_join_steps(p, "conv_transpose");
    if (pixels)
        plan_product(p, "conv_transpose", &product);

    Epilogue epilogue = absorb_epilogue(p, node, 1);
    o.output = plan_fused_output(p, &epilogue, CHANNELS_LAST);
    Step step = {.task = overlap_task, output_rows(conv), conv->out[WIDTH] * conv->outputs};
    plan_step(p, step, &o, sizeof o);
}

const Lowering lowering_conv_transpose = {
    .accept = accept_conv,
    .layout = conv_transpose_layout,
    .prepare = conv_transpose_prepare,
    .lower = conv_transpose_lower,
};
