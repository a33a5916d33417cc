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

/* ---- Weights ---- */

static ConvMethod choose_method(const Node *node) {
    const Value *weight = node->inputs[1];
    int64_t groups = rush_attr_int(node, "groups"), inputs = weight->shape[1];
    bool narrow = PANEL % inputs == 0 && weight->shape[0] == groups * inputs;
    if (groups > 1 && (inputs == 1 || narrow))
        return CONV_DEPTHWISE;
    return winograd_pays(node) ? CONV_WINOGRAD : CONV_DIRECT;
}

typedef struct WeightPacking {
    int64_t groups, outputs, inputs, taps; /* each group has panels of its own */
    bool winograd;
    size_t size; /* of an element */
    Ref to, from;
} WeightPacking;

static WeightPacking packing_of(const Node *node) {
    const Value *weight = node->inputs[1];
    ConvMethod method = choose_method(node);
    int64_t groups = method == CONV_DEPTHWISE ? 1 : rush_attr_int(node, "groups");
    return (WeightPacking){.groups = groups,
                           .outputs = weight->shape[0] / groups,
                           .inputs = weight->shape[1],
                           .taps = shape_elements(weight->shape + 2, weight->rank - 2),
                           .winograd = method == CONV_WINOGRAD,
                           .size = rush_dtype_size(weight->dtype)};
}

static int64_t group_elements(const WeightPacking *k) {
    return divide_up(k->outputs, PANEL) * PANEL * k->inputs * k->taps;
}

/* A constant `size` makes each memcpy one move. */
static inline void pack_elements(const WeightPacking *k, char *to, const char *from, size_t size) {
    static const float zero;
    int64_t depth = k->inputs * k->taps;
    for (int64_t g = 0; g < k->groups; g++, from += size * k->outputs * depth)
        for (int64_t first = 0; first < k->outputs; first += PANEL)
            for (int64_t d = 0; d < depth; d++) {
                int64_t at = k->winograd ? d : d % k->inputs * k->taps + d / k->inputs;
                for (int64_t o = first; o < first + PANEL; o++, to += size)
                    memcpy(to,
                           o < k->outputs ? from + size * (o * depth + at) : (const char *)&zero,
                           size);
            }
}

static void pack_weights(const WeightPacking *k, void *to, const void *from) {
    if (k->size == sizeof(float))
        pack_elements(k, to, from, sizeof(float));
    else
        pack_elements(k, to, from, sizeof(uint16_t));
}

static bool conv_layout(const Node *node, size_t input, Layout *layout) {
    const Value *weight = node->inputs[1];
    WeightPacking packing = packing_of(node);
    /* A layout can pad an axis, but not each of its groups. */
    if (input != 1 || (packing.groups > 1 && packing.outputs % PANEL))
        return false;
    *layout =
        (Layout){.count = weight->rank + 1, .levels = {{0, divide_up(weight->shape[0], PANEL)}}};
    for (int level = 1; level < weight->rank; level++) {
        int axis = packing.winograd ? level : level + 1 < weight->rank ? level + 1 : 1;
        layout->levels[level].axis = axis;
        layout->levels[level].size = weight->shape[axis];
    }
    layout->levels[weight->rank].size = PANEL;
    return true;
}

typedef struct PreparedConv {
    const void *panels;
    ConvMethod method; /* which their order has settled, for every size of input */
} PreparedConv;

static const void *prepare_panels(Loader *loader, const Node *node) {
    Layout layout;
    if (conv_layout(node, 1, &layout))
        return constant_in_layout(node->inputs[1], &layout, loader->arena);
    WeightPacking packing = packing_of(node);
    bool fresh;
    void *panels = loader_derive(loader, node, DERIVED_FLOAT_PANELS,
                                 packing.size * packing.groups * group_elements(&packing), &fresh);
    if (!panels || !fresh)
        return panels;
    const void *plain = constant_in_layout(node->inputs[1], NULL, loader->arena);
    if (!plain)
        return NULL;
    pack_weights(&packing, panels, plain);
    return panels;
}

static Status conv_prepare(Loader *loader, const Node *node, const void **result) {
    /* Weights that the file stores in panels need nothing from the cache. */
    if (!node->inputs[1]->data || (loader->recording && conv_layout(node, 1, &(Layout){0})))
        return NULL;
    PreparedConv prepared = {prepare_panels(loader, node), choose_method(node)};
    *result = prepared.panels ? arena_copy(loader->arena, &prepared, sizeof prepared) : NULL;
    return *result ? NULL : out_of_memory();
}

static void pack_task(const void *args, const Worker *w) {
    const WeightPacking *packing = args;
    pack_weights(packing, ref_data(w, packing->to), ref_data(w, packing->from));
}

/* For weights that the model computes. */
static Ref plan_packing(Planner *p, const Node *node) {
    WeightPacking packing = packing_of(node);
    packing.from = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    packing.to = plan_floats(p, (int64_t[]){packing.groups, group_elements(&packing)}, 2);
    plan_step(p, (Step){"pack_weights", pack_task, .units = 1}, &packing, sizeof packing);
    return packing.to;
}

typedef struct WeightWidening {
    const WidenKernels *kernels;
    PanelStretch all;
    Ref to;
} WeightWidening;

static void widen_task(const void *args, const Worker *w) {
    const WeightWidening *s = args;
    PanelStretch part = s->all;
    part.weights = weights_plus(part.weights, part.format, w->first * part.panel_stride);
    part.columns = min_int(w->end * PANEL, part.columns) - w->first * PANEL;
    part.gains = part.gains ? part.gains + w->first * PANEL : NULL;
    s->kernels->panels(ref_data(w, ref_plus(s->to, w->first * part.panel_stride)), &part);
}

void plan_wide_weights(Planner *p, ConvPlan *plan) {
    if (plan->format == F32_PANELS)
        return;
    WeightPacking packing = packing_of(plan->node);
    int64_t depth = packing.inputs * packing.taps, panels = divide_up(packing.outputs, PANEL);
    WeightWidening s = {ISA_SELECT(widen_kernels, plan_isa(p)),
                        {plan->weights.prepared, plan->format, depth * PANEL, depth,
                         packing.outputs, plan->epilogue.finish.gains},
                        plan_floats(p, (int64_t[]){panels, depth, PANEL}, 3)};
    plan_step(p, (Step){"widen_weights", widen_task, panels, .cycles = 3 * depth}, &s, sizeof s);
    plan->weights = (Weights){.at = s.to};
    plan->format = F32_PANELS;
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
    WeightPacking packing = packing_of(plan->node);
    bool winograd = plan->method == CONV_WINOGRAD;
    Product product = {
        .shape = {.format = plan->format,
                  .inner_taps = winograd ? packing.taps : 0,
                  .c_stride = conv->outputs},
        .rows = conv->batch * volume(conv->out),
        .columns = packing.outputs,
        .a = x.at,
        .rectified = is_rectified(plan->x),
        .b = plan->weights,
        .a_batch = {1, {conv->groups}, {packing.inputs}},
        .b_batch = {1, {conv->groups}, {group_elements(&packing)}},
        .c_step = packing.outputs,
        .bias_step = packing.outputs,
    };
    Axes window = {0};
    axes_append(&product.shape.rows, conv->batch, x.batch_stride);
    for (int i = 0; i < SPATIAL; i++) {
        axes_append(&product.shape.rows, conv->out[i], conv->stride[i] * x.strides[i]);
        axes_append(&window, conv->kernel[i], conv->dilation[i] * x.strides[i]);
    }
    axes_append(&window, packing.inputs, 1);
    plan_runs(p, &product.shape, window);
    return product;
}

/* ---- Lowering ---- */

ConvPlan conv_plan(const Planner *p, const Node *node) {
    const PreparedConv *prepared = plan_prepared(p, node);
    return (ConvPlan){.node = node,
                      .x = node->inputs[0],
                      .conv = conv_geometry(node),
                      .method = prepared ? prepared->method : choose_method(node),
                      .weights = {.prepared = prepared ? prepared->panels : NULL},
                      .format = weight_format_find(node->inputs[1]->dtype, IN_PANELS)};
}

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
