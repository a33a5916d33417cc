/* Quantized pooling, and the mean of each channel of an image. */
#include "backends/cpu/kernels/int8/pool.h"
#include "backends/cpu/lower/int8/int8.h"
#include "backends/cpu/lower/pooling.h"

/* A unit of work is a line of the output. */
typedef struct Int8Pooling {
    const Int8PoolKernels *kernels;
    bool max;
    Map codings;
    PoolShape shape;
    Ref x, out;
    int64_t image_stride;
} Int8Pooling;

static void pool_task(const void *args, const Worker *w) {
    const Int8Pooling *s = args;
    const PoolAxis *y = &s->shape.axes[HEIGHT], *x = &s->shape.axes[WIDTH];
    int64_t channels = s->shape.channels, divisor = s->shape.divisor;
    for (int64_t line = w->first; line < w->end; line++) {
        PoolSpan down = y->spans[line % y->outputs];
        int64_t start = line / y->outputs * s->image_stride + down.first * y->stride;
        for (int64_t i = 0; i < x->outputs; i++) {
            PoolSpan across = x->spans[i];
            PixelWindow window = {down.count, y->stride * y->dilation, across.count,
                                  x->stride * x->dilation};
            void *to =
                element_at(w, s->out, s->codings.y.dtype, (line * x->outputs + i) * channels);
            const void *from =
                element_at(w, s->x, s->codings.a.dtype, start + across.first * x->stride);
            if (s->max)
                s->kernels->max_pool(to, from, channels, &window, s->codings.a.dtype);
            else
                s->kernels->average_pool(
                    to, from, channels, &window, &s->codings,
                    (float)(divisor ? divisor : down.divisor * across.divisor));
        }
    }
}

static bool accept_window(const Node *node, Reason *reason) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    if (!x->quant || !has_coding(x) || !has_coding(y))
        return decline(reason, "the input is not of 8 or 16 bits");
    if (node_is_kind(node, node->op, "max"))
        return accept_move(node, 1, reason);
    const int64_t *largest = node->op == &op_pool ? rush_attr_ints(node, "kernel") : x->shape + 2;
    int64_t taps = shape_elements(largest, x->rank - 2);
    int most = INT32_MAX / (has_byte_coding(x) ? UINT8_MAX : UINT16_MAX); /* for a 32-bit sum */
    return (taps > 0 && taps <= most) ||
           decline(reason, "a window is not known to have from 1 to %d elements", most);
}

static bool pool_accept(const Node *node, Reason *reason) {
    if (node->output_count > 1)
        return decline(reason, "no kernel gives the positions of quantized maxima");
    if (node->inputs[0]->rank > 4)
        return decline(reason, "no kernel pools quantized values over three axes");
    return accept_window(node, reason);
}

static void pool_lower(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    Strided in = plan_input(p, x, CHANNELS_LAST | WITH_SLACK);
    int64_t area;
    Int8Pooling s = {.kernels = ISA_SELECT(int8_pool_kernels, plan_isa(p)),
                     .max = node_is_kind(node, node->op, "max"),
                     .codings = {.a = coding_of(x), .y = coding_of(y)},
                     .shape = plan_pool_shape(p, node, &in, &area),
                     .x = in.at,
                     .image_stride = in.strides[0]};
    s.out = plan_output(p, s.max ? y : absorb_rounding(p, y, &s.codings.y), CHANNELS_LAST).at;
    Step step = {s.max ? "int8 max_pool" : "int8 average", pool_task,
                 x->shape[0] * s.shape.axes[HEIGHT].outputs,
                 .cycles = s.shape.axes[WIDTH].outputs * (area * x->shape[1] / 4 + 20)};
    plan_step(p, step, &s, sizeof s);
}

static bool mean_accept(const Node *node, Reason *reason) {
    const Value *x = node->inputs[0];
    const Attr *axes = rush_attr_find(node, "axes");
    if (!node_is_kind(node, &op_reduce, "mean") || x->rank < 3 ||
        axes->count != (size_t)x->rank - 2 || axes->ints[0] != 2)
        return decline(reason, "it is not a mean over the axes after the channels");
    return accept_window(node, reason);
}

/* A unit of work is a slab of one image's channels. */
typedef struct Mean {
    const Int8PoolKernels *kernels;
    Map codings;
    Ref x, y;
    int64_t pixels, channels, slabs;
} Mean;

enum { SLAB = 64 };

static void mean_task(const void *args, const Worker *w) {
    const Mean *m = args;
    const PixelWindow window = {1, 0, m->pixels, m->channels};
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t image = unit / m->slabs * m->channels, channel = unit % m->slabs * SLAB;
        m->kernels->average_pool(
            element_at(w, m->y, m->codings.y.dtype, image + channel),
            element_at(w, m->x, m->codings.a.dtype, image * m->pixels + channel),
            min_int(SLAB, m->channels - channel), &window, &m->codings, (float)m->pixels);
    }
}

static void mean_lower(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    Mean m = {.kernels = ISA_SELECT(int8_pool_kernels, plan_isa(p)),
              .codings = {.a = coding_of(x), .y = coding_of(y)},
              .x = plan_input(p, x, CHANNELS_LAST | WITH_SLACK).at,
              .pixels = shape_elements(x->shape + 2, x->rank - 2),
              .channels = x->shape[1],
              .slabs = divide_up(x->shape[1], SLAB)};
    m.y = plan_output(p, absorb_rounding(p, y, &m.codings.y), ROW_MAJOR).at;
    Step step = {"int8 average", mean_task, x->shape[0] * m.slabs, .cycles = m.pixels * SLAB / 8};
    plan_step(p, step, &m, sizeof m);
}

const Lowering lowering_int8_pool = {.accept = pool_accept, .lower = pool_lower};
const Lowering lowering_int8_mean = {.accept = mean_accept, .lower = mean_lower};
