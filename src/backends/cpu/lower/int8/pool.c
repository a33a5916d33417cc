/* Quantized pooling, and the mean of each channel of an image. */
#include "backends/cpu/kernels/int8/pool.h"
#include "backends/cpu/lower/int8/int8.h"
#include "backends/cpu/lower/pooling.h"

typedef struct Int8Pooling {
    Pooling pooling;
    const Int8PoolKernels *kernels;
    Map codings;
} Int8Pooling;

static void max_pixel(const void *args, const Worker *w, int64_t to, int64_t from,
                      const PixelWindow *window, float divisor) {
    (void)divisor;
    const Int8Pooling *s = args;
    const Dtype dtype = s->codings.a.dtype;
    s->kernels->max_pool(element_at(w, s->pooling.out, dtype, to),
                         element_at(w, s->pooling.x, dtype, from), s->pooling.channels, window,
                         dtype);
}

static void average_pixel(const void *args, const Worker *w, int64_t to, int64_t from,
                          const PixelWindow *window, float divisor) {
    const Int8Pooling *s = args;
    s->kernels->average_pool(element_at(w, s->pooling.out, s->codings.y.dtype, to),
                             element_at(w, s->pooling.x, s->codings.a.dtype, from),
                             s->pooling.channels, window, &s->codings, divisor);
}

static void add_step(Planner *p, const Node *node, Pooling pooling) {
    const Value *y = node->outputs[0];
    bool max = node_is_kind(node, node->op, "max");
    Int8Pooling s = {pooling,
                     ISA_SELECT(int8_pool_kernels, plan_isa(p)),
                     {.a = coding_of(node->inputs[0]), .y = coding_of(y)}};
    if (!max)
        y = absorb_rounding(p, y, &s.codings.y);
    s.pooling.pixel = max ? max_pixel : average_pixel;
    s.pooling.out = plan_output(p, y, CHANNELS_LAST).at;
    plan_step(p, pooling_step(max ? "int8 max_pool" : "int8 average", &pooling), &s, sizeof s);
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
    return accept_pooling(node, reason) && accept_window(node, reason);
}

static void pool_lower(Planner *p, const Node *node) {
    Strided in = plan_input(p, node->inputs[0], CHANNELS_LAST | WITH_SLACK);
    add_step(p, node, plan_pooling(p, node, in));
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
