/* pool and adaptive_pool of floats. A unit of work is a pixel of the output. */
#include "backends/cpu/lower/pooling.h"

enum { FEW_CHANNELS = 8 };

typedef struct FloatPooling {
    void (*kernel)(const PoolLine *line);
    PoolShape shape;
    Ref x, out, positions;
    int64_t image_stride;
} FloatPooling;

static void pool_task(const void *args, const Worker *w) {
    const FloatPooling *s = args;
    const PoolAxis *axes = s->shape.axes;
    int64_t width = axes[WIDTH].outputs;
    for (int64_t line = w->first / width; line * width < w->end; line++) {
        int64_t plane = line / axes[HEIGHT].outputs, image = plane / axes[DEPTH].outputs;
        int64_t start = line * width * s->shape.channels;
        s->kernel(&(PoolLine){
            .shape = &s->shape,
            .image = element_at(w, s->x, RUSH_F32, image * s->image_stride),
            .deep = axes[DEPTH].spans[plane % axes[DEPTH].outputs],
            .down = axes[HEIGHT].spans[line % axes[HEIGHT].outputs],
            .first = max_int(w->first - line * width, 0),
            .end = min_int(w->end - line * width, width),
            .to = element_at(w, s->out, RUSH_F32, start),
            .positions = element_at(w, s->positions, RUSH_I64, start),
        });
    }
}

static Ref plan_pooled(Planner *p, const Value *value, unsigned channel_axes) {
    return plan_output_as(p, value, strided_rows((Ref){0}, value, channel_axes)).at;
}

static void lower_pool(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    const PoolKernels *kernels = ISA_SELECT(pool_kernels, plan_isa(p));
    bool max = node_is_kind(node, node->op, "max");
    /* Where the channels would leave a vector empty, the images of the batch count as channels. */
    bool across_batch = x->shape[1] < FEW_CHANNELS && x->shape[0] >= FEW_CHANNELS;
    unsigned channel_axes = across_batch ? 1U << 0 | 1U << 1 : 1U << 1;
    Strided in = plan_input_rows(p, x, channel_axes);
    int64_t area;
    FloatPooling s = {.kernel = max ? kernels->max : kernels->average,
                      .shape = plan_pool_shape(p, node, &in, &area),
                      .x = in.at,
                      .out = plan_pooled(p, y, channel_axes),
                      .image_stride = in.strides[0]};
    if (across_batch)
        s.shape.channels *= x->shape[0];
    if (node->output_count > 1) {
        s.kernel = kernels->locate;
        s.positions = plan_pooled(p, node->outputs[1], channel_axes);
    }
    Step step = {max ? "max_pool" : "average_pool", pool_task, ELEMENTS(y) / s.shape.channels,
                 .cycles = area * (s.shape.channels / 4 + 1) + 20};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_pool = {.accept = accept_f32, .lower = lower_pool};
