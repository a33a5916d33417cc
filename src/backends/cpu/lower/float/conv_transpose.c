/* A matrix product gives each input pixel's share of every tap, and each output pixel then adds up
 * the shares that land on it. A depthwise one has no sums over channels, and so needs no product.
 */
#include "backends/cpu/lower/float/conv.h"

typedef struct Overlap {
    Conv conv;
    Ref shares;  /* [input pixels][groups][taps][outputs of a group] */
    Ref x, taps; /* in place of the shares, if it is depthwise. The second is [taps][channels] */
    Output output;
    int64_t piece_width, pieces; /* a unit of work is a piece of an output row */
} Overlap;

/* Between input pixels. Shares that are a power of two apart would crowd a few sets of the cache.
 */
static int64_t share_stride(const Conv *conv) {
    int64_t floats = volume(conv->kernel) * conv->outputs;
    return floats % (4L * PANEL) ? floats : floats + PANEL;
}

/* The input position that reaches output `position` through `tap`, or -1. */
static int64_t source(const Conv *conv, int axis, int64_t position, int64_t tap) {
    int64_t spread = position + conv->before[axis] - tap * conv->dilation[axis];
    int64_t at = spread / conv->stride[axis];
    return spread >= 0 && spread % conv->stride[axis] == 0 && at < conv->in[axis] ? at : -1;
}

static void add_products(float *restrict to, const float *restrict a, const float *restrict b,
                         int64_t count) {
    int64_t i = 0;
    for (; i < (count & -8); i++) /* as in add_floats */
        to[i] += a[i] * b[i];
    for (; i < count; i++)
        to[i] += a[i] * b[i];
}

static void multiply_floats(float *restrict to, const float *restrict factors, int64_t count) {
    int64_t i = 0;
    for (; i < (count & -8); i++) /* as in add_floats */
        to[i] *= factors[i];
    for (; i < count; i++)
        to[i] *= factors[i];
}

/* The pixels from `first` up to `end` of a row of the output. */
typedef struct RowPiece {
    float *row;
    int64_t first, end;
} RowPiece;

/* Adds what a line of the input gives the piece through the row of taps that begins at `tap`. */
static void add_line(const Overlap *o, const Worker *w, RowPiece piece, int64_t line, int64_t tap) {
    const Conv *conv = &o->conv;
    const int64_t taps = volume(conv->kernel), channels = conv->outputs, groups = conv->groups;
    const int64_t width = conv->kernel[WIDTH], dilation = conv->dilation[WIDTH];
    const int64_t stride = conv->stride[WIDTH], before = conv->before[WIDTH];
    const int64_t outputs = channels / groups, apart = share_stride(conv);
    const float *shares = ref_data(w, o->shares), *in = ref_data(w, o->x);
    const float *weights = ref_data(w, o->taps);
    int64_t first = divide_up(max_int(piece.first + before - (width - 1) * dilation, 0), stride);
    int64_t end = min_int(divide_up(max_int(piece.end + before, 0), stride), conv->in[WIDTH]);
    for (int64_t x = first; x < end; x++) {
        int64_t pixel = line * conv->in[WIDTH] + x, start = x * stride - before;
        if (!weights && groups == 1 && dilation == 1) { /* the shares lie as their outputs do */
            int64_t k = max_int(piece.first - start, 0);
            add_floats(piece.row + (start + k) * channels,
                       shares + pixel * apart + (tap + k) * channels,
                       (min_int(width, piece.end - start) - k) * channels);
            continue;
        }
        for (int64_t k = 0, to = start; k < width && to < piece.end; k++, to += dilation) {
            if (to < piece.first)
                continue;
            if (weights)
                add_products(piece.row + to * channels, in + pixel * channels,
                             weights + (tap + k) * channels, channels);
            for (int64_t g = 0; !weights && g < groups; g++)
                add_floats(piece.row + to * channels + g * outputs,
                           shares + pixel * apart + (g * taps + tap + k) * outputs, outputs);
        }
    }
}

static void finish_row(const Finish *finish, float *row, int64_t pixels, int64_t channels) {
    int64_t count = pixels * channels;
    for (int64_t x = 0; finish->gains && x < pixels; x++)
        multiply_floats(row + x * channels, finish->gains, channels);
    for (int64_t x = 0; finish->bias && x < pixels; x++)
        add_floats(row + x * channels, finish->bias, channels);
    if (finish->residual)
        add_floats(row, finish->residual, count);
    for (int64_t i = 0; finish->clamps && i < count; i++) {
        float raised = finish->low > row[i] ? finish->low : row[i];
        row[i] = finish->high < raised ? finish->high : raised;
    }
    finish_functions(finish, row, count);
}

static void overlap_task(const void *args, const Worker *w) {
    const Overlap *o = args;
    const Conv *conv = &o->conv;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t r = unit / o->pieces, first = unit % o->pieces * o->piece_width;
        int64_t plane = r / conv->out[HEIGHT], image = plane / conv->out[DEPTH];
        int64_t count = min_int(o->piece_width, conv->out[WIDTH] - first);
        int64_t start = r * conv->out[WIDTH] * conv->outputs;
        RowPiece piece = {ref_data(w, ref_plus(o->output.at, start)), first, first + count};
        float *pixels = piece.row + first * conv->outputs;
        memset(pixels, 0, sizeof(float) * count * conv->outputs);
        for (int64_t i = 0; i < conv->kernel[DEPTH] * conv->kernel[HEIGHT]; i++) {
            int64_t z = source(conv, DEPTH, plane % conv->out[DEPTH], i / conv->kernel[HEIGHT]);
            int64_t y = source(conv, HEIGHT, r % conv->out[HEIGHT], i % conv->kernel[HEIGHT]);
            if (z >= 0 && y >= 0)
                add_line(o, w, piece, (image * conv->in[DEPTH] + z) * conv->in[HEIGHT] + y,
                         i * conv->kernel[WIDTH]);
        }
        Finish finish = finish_from(output_finish(&o->output, w), start + first * conv->outputs, 0);
        finish_row(&finish, pixels, count, conv->outputs);
    }
}

static void add_level(Layout *layout, int axis, int64_t size) {
    layout->levels[layout->count].axis = axis;
    layout->levels[layout->count++].size = size;
}

/* True if each tap's outputs fill whole panels, which a layout can then describe. */
static bool fills_panels(const Node *node) {
    return rush_attr_int(node, "groups") == 1 && node->inputs[1]->shape[1] % PANEL == 0;
}

/* Each group's weights are a matrix of inputs by taps and outputs: in panels, or else row-major. */
static bool conv_transpose_layout(const Node *node, size_t input, Layout *layout) {
    const Value *weight = node->inputs[1];
    bool panels = fills_panels(node);
    *layout = (Layout){0};
    if (!panels)
        add_level(layout, 0, weight->shape[0]);
    for (int axis = 2; axis < weight->rank; axis++)
        add_level(layout, axis, weight->shape[axis]);
    if (panels) {
        add_level(layout, 1, weight->shape[1] / PANEL);
        add_level(layout, 0, weight->shape[0]);
    }
    add_level(layout, 1, panels ? PANEL : weight->shape[1]);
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

static Ref plan_shares(Planner *p, const Node *node, const Conv *conv) {
    const void *prepared = plan_prepared(p, node);
    int64_t pixels = conv->batch * volume(conv->in), inputs = conv->inputs / conv->groups;
    int64_t columns = volume(conv->kernel) * conv->outputs / conv->groups;
    Ref shares = plan_floats(p, (int64_t[]){pixels, share_stride(conv)}, 2);
    Product product = {
        .shape = {.rows = {1, {pixels}, {conv->inputs}},
                  .format = matrix_format(node, fills_panels(node) ? prepared : NULL),
                  .depth_stride = columns,
                  .column_stride = 1,
                  .c_stride = share_stride(conv)},
        .rows = pixels,
        .columns = columns,
        .a = plan_input(p, node->inputs[0], CHANNELS_LAST).at,
        .b = {prepared, plan_input(p, prepared ? NULL : node->inputs[1], CHANNELS_LAST).at},
        .output = {.at = shares},
        .a_batch = {1, {conv->groups}, {inputs}},
        .b_batch = {1, {conv->groups}, {inputs * columns}},
        .c_step = columns,
    };
    gemm_set_depth(&product.shape, inputs);
    if (pixels)
        plan_product(p, "conv_transpose", &product);
    return shares;
}

static Ref plan_depthwise_taps(Planner *p, const Node *node, const Conv *conv) {
    const void *prepared = plan_prepared(p, node);
    int64_t shape[] = {conv->outputs, volume(conv->kernel)};
    Ref weights =
        prepared ? plan_constant(p, prepared) : plan_input(p, node->inputs[1], ROW_MAJOR).at;
    if (node->inputs[1]->dtype != RUSH_F32) {
        Ref narrow = weights;
        weights = plan_floats(p, shape, 2);
        plan_cast(p, weights, RUSH_F32, narrow, node->inputs[1]->dtype, shape[0] * shape[1]);
    }
    Strided to = {plan_floats(p, shape, 2), {1, conv->outputs}};
    plan_copy(p, to, (Strided){weights, {shape[1], 1}}, shape, 2, sizeof(float));
    return to.at;
}

static void conv_transpose_lower(Planner *p, const Node *node) {
    Overlap o = {.conv = conv_geometry(node)};
    const Conv *conv = &o.conv;
    plan_join_steps(p, "conv_transpose");
    if (conv->groups > 1 && conv->inputs == conv->groups && conv->outputs == conv->groups) {
        o.x = plan_input(p, node->inputs[0], CHANNELS_LAST).at;
        o.taps = plan_depthwise_taps(p, node, conv);
    } else {
        o.shares = plan_shares(p, node, conv);
    }
    int64_t l1_pixels = (int64_t)(plan_processor(p)->l1_bytes / sizeof(float)) / conv->outputs;
    o.piece_width = even_block(conv->out[WIDTH], max_int(l1_pixels / 2, PANEL));
    o.pieces = divide_up(conv->out[WIDTH], o.piece_width);

    Epilogue epilogue = absorb_epilogue(p, node, 1);
    o.output = plan_fused_output(p, &epilogue, CHANNELS_LAST);
    Step step = {.task = overlap_task, output_rows(conv) * o.pieces, o.piece_width * conv->outputs};
    plan_step(p, step, &o, sizeof o);
}

const Lowering lowering_conv_transpose = {
    .accept = accept_conv,
    .layout = conv_transpose_layout,
    .prepare = conv_transpose_prepare,
    .lower = conv_transpose_lower,
};
