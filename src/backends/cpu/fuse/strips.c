/* A convolution, the depthwise one after it and the pointwise one after that, as one step.
 *
 * In such blocks the middle images are several times the size of the outer ones, and moving them
 * through memory costs more than computing them. Here only a strip of their rows exists at a time,
 * in one thread's scratch memory, and stays in its cache. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/float/depthwise.h"

typedef struct Strips {
    void (*multiply)(const Gemm *gemm);
    Product expand;
    Depthwise depthwise;
    Product project; /* absent if it has no columns */
    int64_t strip_rows;
    size_t ring_offset, strip_offset; /* in scratch */
} Strips;

static int64_t kernel_reach(const Conv *conv) {
    return (conv->kernel[HEIGHT] - 1) * conv->dilation[HEIGHT] + 1;
}

static void multiply_pixels(const Strips *s, const Product *product, const Worker *w, Gemm gemm,
                            int64_t first_pixel) {
    gemm.shape = &product->shape;
    gemm.columns = product->columns;
    gemm.b = weights_data(&product->b, w);
    gemm.finish = finish_from(output_finish(&product->output, w), first_pixel * gemm.columns, 0);
    s->multiply(&gemm);
}

static void fill_ring(const Strips *s, const Worker *w, float *ring, int64_t first, int64_t end) {
    int64_t width = s->depthwise.conv.in[WIDTH], ring_rows = s->depthwise.ring_rows;
    for (int64_t row = first, count; row < end; row += count) {
        count = min_int(end - row, ring_rows - row % ring_rows);
        Gemm gemm = {.first_row = row * width,
                     .rows = count * width,
                     .a = ref_data(w, s->expand.a),
                     .c = ring + row % ring_rows * width * s->expand.columns};
        multiply_pixels(s, &s->expand, w, gemm, gemm.first_row);
    }
}

static void strips_task(const void *args, const Worker *w) {
    const Strips *s = args;
    const Depthwise *d = &s->depthwise;
    const Conv *conv = &d->conv;
    float *ring = (float *)((char *)w->scratch + s->ring_offset);
    float *strip = (float *)((char *)w->scratch + s->strip_offset);
    int64_t filled = 0, end = w->end;
    for (int64_t row = w->first, count; row < end; row += count) {
        int64_t y = row % conv->out[HEIGHT], image_top = row / conv->out[HEIGHT] * conv->in[HEIGHT];
        count = even_block(min_int(end - row, conv->out[HEIGHT] - y), s->strip_rows);
        int64_t top = y * conv->stride[HEIGHT] - conv->before[HEIGHT];
        int64_t bottom = top + (count - 1) * conv->stride[HEIGHT] + kernel_reach(conv);
        int64_t needed = image_top + min_int(bottom, conv->in[HEIGHT]);
        fill_ring(s, w, ring, max_int(filled, image_top + max_int(top, 0)), needed);
        filled = needed;

        int64_t pixel = row * conv->out[WIDTH];
        if (!s->project.columns) {
            depthwise_rows(d, w, ring, row, row + count,
                           ref_data(w, ref_plus(d->output.at, pixel * conv->outputs)));
            continue;
        }
        depthwise_rows(d, w, ring, row, row + count, strip);
        Gemm gemm = {.rows = count * conv->out[WIDTH],
                     .a = strip,
                     .c = ref_data(w, ref_plus(s->project.output.at, pixel * s->project.columns))};
        multiply_pixels(s, &s->project, w, gemm, pixel);
    }
}

/* Each strip reads all the weights, and each task computes again the rows at its edges. */
static bool strips_pay(const Planner *p, const Conv *expand, const Conv *depthwise) {
    int64_t l2 = (int64_t)(plan_processor(p)->l2_bytes / sizeof(float));
    return expand->batch * volume(expand->out) * expand->outputs > l2 / 2 &&
           expand->inputs * volume(expand->kernel) * expand->outputs <= l2 / 4 &&
           output_rows(depthwise) >= plan_threads(p) * kernel_reach(depthwise);
}

/* A strip is too small to pay for widening the weights, so that is done once before them all. */
static void settle_weights(Planner *p, Product *product, ConvPlan *plan) {
    plan_wide_weights(p, plan);
    product->b = plan->weights;
    product->shape.format = plan->format;
    gemm_choose_blocks(&product->shape, plan_processor(p));
}

/* The pointwise convolution after `middle`, if there is one. Else it has no columns. */
static Product plan_projection(Planner *p, const ConvPlan *middle) {
    ConvPlan plan;
    const Conv *conv = &plan.conv;
    if (!conv_reading(p, middle->epilogue.result, &plan) || !is_pointwise(conv))
        return (Product){0};
    Product product = {
        .shape = {.rows = {1, {INT64_MAX}, {conv->inputs}},
                  .format = plan.format,
                  .c_stride = conv->outputs},
        .rows = conv->batch * volume(conv->out),
        .columns = conv->outputs,
        .rectified = is_rectified(plan.x),
        .b = plan.weights,
    };
    gemm_set_depth(&product.shape, conv->inputs);
    if (has_shortcut(p, product))
        return (Product){0};
    plan_absorb(p, plan.node);
    plan.epilogue = absorb_epilogue(p, plan.node, 1);
    settle_weights(p, &product, &plan);
    product.output = plan_fused_output(p, &plan.epilogue, CHANNELS_LAST);
    return product;
}

static void plan_strips(Planner *p, ConvPlan *expand, const Product *windows, ConvPlan middle) {
    const Conv *conv = &middle.conv;
    Strips s = {.multiply = ISA_SELECT(gemm_kernels, plan_isa(p))->multiply, .expand = *windows};
    s.expand.output = plan_finish(p, &expand->epilogue, CHANNELS_LAST);
    settle_weights(p, &s.expand, expand);
    plan_absorb(p, middle.node);
    middle.epilogue = absorb_epilogue(p, middle.node, 1);
    plan_wide_weights(p, &middle);
    s.depthwise = depthwise_make(p, &middle);
    s.project = plan_projection(p, &middle);
    s.depthwise.output = s.project.columns ? plan_finish(p, &middle.epilogue, CHANNELS_LAST)
                                           : plan_fused_output(p, &middle.epilogue, CHANNELS_LAST);

    size_t in_bytes = sizeof(float) * conv->in[WIDTH] * conv->inputs;
    size_t out_bytes = sizeof(float) * conv->out[WIDTH] * conv->outputs;
    size_t fit = plan_processor(p)->l2_bytes / 4 / (conv->stride[HEIGHT] * in_bytes + out_bytes);
    s.strip_rows = max_int((int64_t)fit, 1);
    s.depthwise.ring_rows =
        min_int((s.strip_rows - 1) * conv->stride[HEIGHT] + kernel_reach(conv), conv->in[HEIGHT]);
    s.ring_offset = depthwise_scratch_bytes(conv);
    s.strip_offset =
        s.ring_offset + align_up(s.depthwise.ring_rows * in_bytes + SLACK_BYTES, MEMORY_ALIGNMENT);
    plan_step(p,
              (Step){.name = "conv_strips",
                     .task = strips_task,
                     .units = output_rows(conv),
                     .tasks = (size_t)plan_threads(p),
                     .scratch_bytes = s.strip_offset + s.strip_rows * out_bytes},
              &s, sizeof s);
}

bool fusion_strips(Planner *p, const Node *node) {
    ConvPlan expand = conv_plan(p, node), middle;
    if (expand.method != CONV_DIRECT || !expand.weights.prepared || expand.x->rank != 4 ||
        expand.conv.groups != 1)
        return false;
    expand.epilogue = absorb_epilogue(p, node, 1);
    if (!conv_reading(p, expand.epilogue.result, &middle) || middle.method != CONV_DEPTHWISE ||
        middle.conv.inputs != middle.conv.outputs || !strips_pay(p, &expand.conv, &middle.conv))
        return false;
    /* A product with a shortcut stays out, so that it rounds alike whether or not strips pay. */
    Product windows = plan_windows(p, &expand);
    if (has_shortcut(p, windows))
        plan_direct(p, &expand, windows);
    else
        plan_strips(p, &expand, &windows, middle);
    return true;
}
