/* pool and adaptive_pool in float64, channels-last. A unit of work is a pixel of the output. */
#include "backends/cpu/kernels/doubles/rows.h"
#include "backends/cpu/lower/pooling.h"

#include <math.h>

typedef struct DoublePooling {
    const DoubleRowKernels *kernels;
    PoolShape shape;
    Ref x, out;
    int64_t image_stride;
    bool maximum;
} DoublePooling;

static void pool_pixel(const DoublePooling *s, const Worker *w, int64_t pixel) {
    const PoolAxis *axes = s->shape.axes;
    int64_t channels = s->shape.channels, corner = 0, divisor = 1, steps[SPATIAL], counts[SPATIAL];
    double *to = element_at(w, s->out, RUSH_F64, pixel * channels);
    for (int i = WIDTH; i >= 0; pixel /= axes[i--].outputs) {
        PoolSpan span = axes[i].spans[pixel % axes[i].outputs];
        corner += span.first * axes[i].stride;
        divisor *= span.divisor;
        steps[i] = axes[i].stride * axes[i].dilation;
        counts[i] = span.count;
    }
    const double *x = element_at(w, s->x, RUSH_F64, pixel * s->image_stride + corner);
    for (int64_t c = 0; c < channels; c++)
        to[c] = s->maximum ? -INFINITY : 0;
    for (int64_t z = 0; z < counts[DEPTH]; z++)
        for (int64_t y = 0; y < counts[HEIGHT]; y++)
            for (int64_t i = 0; i < counts[WIDTH]; i++)
                s->kernels->fold(to, x + z * steps[DEPTH] + y * steps[HEIGHT] + i * steps[WIDTH],
                                 channels, s->maximum);
    divisor = s->shape.divisor ? s->shape.divisor : divisor;
    for (int64_t c = 0; !s->maximum && c < channels; c++)
        to[c] /= (double)divisor;
}

static void pool_task(const void *args, const Worker *w) {
    for (int64_t pixel = w->first; pixel < w->end; pixel++)
        pool_pixel(args, w, pixel);
}

static void lower_pool(Planner *p, const Node *node) {
    const Value *y = node->outputs[0];
    Strided in = plan_input(p, node->inputs[0], CHANNELS_LAST);
    int64_t area;
    DoublePooling s = {ISA_SELECT(double_row_kernels, plan_isa(p)),
                       plan_pool_shape(p, node, &in, &area),
                       in.at,
                       plan_output(p, y, CHANNELS_LAST).at,
                       in.strides[0],
                       node_is_kind(node, node->op, "max")};
    Step step = {s.maximum ? "max_pool" : "average_pool", pool_task, ELEMENTS(y) / y->shape[1],
                 .cycles = area * (y->shape[1] / 2 + 5) + 20};
    plan_step(p, step, &s, sizeof s);
}

static bool accept_pool(const Node *node, Reason *reason) {
    return accept_f64(node, reason) &&
           (node->output_count == 1 ||
            decline(reason, "no kernel for the positions of float64 maxima"));
}

const Lowering lowering_double_pool = {.accept = accept_pool, .lower = lower_pool};
