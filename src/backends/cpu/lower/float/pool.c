#include "backends/cpu/lower/float/pool.h"

static void pool_task(const void *args, const Worker *w) {
    const Pooling *s = args;
    const PoolAxis *y = &s->axes[0], *x = &s->axes[1];
    for (int64_t line = w->first; line < w->end; line++) {
        Span down = y->spans[line % y->outputs];
        int64_t from = line / y->outputs * s->image_stride + down.first * y->stride;
        int64_t to = line * x->outputs * s->channels;
        for (int64_t i = 0; i < x->outputs; i++, to += s->channels) {
            Span across = x->spans[i];
            PixelWindow window = {down.count, y->stride * y->dilation, across.count,
                                  x->stride * x->dilation};
            s->pixel(args, w, to, from + across.first * x->stride, &window,
                     (float)(s->divisor ? s->divisor : down.divisor * across.divisor));
        }
    }
}

Step pooling_step(const char *name, const Pooling *pooling) {
    return (Step){name, pool_task, pooling->lines, .cycles = pooling->line_cycles};
}

static Span fixed_span(const Node *node, int axis, int64_t output) {
    int64_t size = node->inputs[0]->shape[2 + axis], kernel = rush_attr_ints(node, "kernel")[axis];
    int64_t padding = rush_attr_ints(node, "padding")[axis],
            dilation = rush_attr_ints(node, "dilation")[axis];
    int64_t start = output * rush_attr_ints(node, "stride")[axis] - padding;
    int64_t skipped = start < 0 ? divide_up(-start, dilation) : 0;
    int64_t count = max_int(0, min_int(kernel, divide_up(size - start, dilation)) - skipped);
    int64_t padded = min_int(kernel, divide_up(size + padding - start, dilation));
    return (Span){count ? start + skipped * dilation : 0, count,
                  max_int(1, rush_attr_int(node, "count_padding") ? padded : count)};
}

static Span adaptive_span(const Node *node, int axis, int64_t output) {
    int64_t size = node->inputs[0]->shape[2 + axis], outputs = node->outputs[0]->shape[2 + axis];
    int64_t first = output * size / outputs,
            count = divide_up((output + 1) * size, outputs) - first;
    return (Span){first, count, count};
}

Pooling plan_pooling(Planner *p, const Node *node, Strided in) {
    static const Span only = {0, 1, 1};
    const Value *x = node->inputs[0], *result = node->outputs[0];
    bool fixed = node->op == &op_pool;
    Pooling s = {
        .x = in.at,
        .axes[0] = {&only, 1, 0, 1},
        .image_stride = in.strides[0],
        .channels = x->shape[1],
        .divisor = fixed ? rush_attr_int(node, "divisor") : 0,
    };
    int64_t area = 1;
    for (int axis = 0; axis < x->rank - 2; axis++) {
        int64_t outputs = result->shape[2 + axis];
        Span *spans = plan_allocate(p, (size_t)outputs * sizeof *spans);
        if (!spans)
            return s;
        for (int64_t i = 0; i < outputs; i++)
            spans[i] = fixed ? fixed_span(node, axis, i) : adaptive_span(node, axis, i);
        s.axes[axis + 4 - x->rank] = (PoolAxis){spans, outputs, in.strides[2 + axis],
                                                fixed ? rush_attr_ints(node, "dilation")[axis] : 1};
        area *= spans[outputs / 2].count;
    }
    s.lines = x->shape[0] * s.axes[0].outputs;
    s.line_cycles = s.axes[1].outputs * (area * s.channels / 4 + 20);
    return s;
}

bool accept_pooling(const Node *node, Reason *reason) {
    if (node->output_count > 1)
        return decline(reason, "no kernel gives the positions of the maxima");
    if (node->inputs[0]->rank > 4)
        return decline(reason, "no kernel pools over three axes");
    return true;
}

typedef struct FloatPooling {
    Pooling pooling;
    void (*kernel)(float *, const float *, int64_t, const PixelWindow *, float);
} FloatPooling;

static void float_pixel(const void *args, const Worker *w, int64_t to, int64_t from,
                        const PixelWindow *window, float divisor) {
    const FloatPooling *s = args;
    s->kernel((float *)ref_data(w, s->pooling.out) + to,
              (const float *)ref_data(w, s->pooling.x) + from, s->pooling.channels, window,
              divisor);
}

static void lower_pool(Planner *p, const Node *node) {
    bool max = node_is_kind(node, node->op, "max");
    FloatPooling s = {plan_pooling(p, node, plan_input_rows(p, node->inputs[0], 1U << 1)),
                      ISA_SELECT(row_kernels, plan_isa(p))->fold_window[max ? FOLD_MAX : FOLD_SUM]};
    s.pooling.pixel = float_pixel;
    s.pooling.out = plan_output(p, node->outputs[0], CHANNELS_LAST).at;
    plan_step(p, pooling_step(max ? "max_pool" : "average_pool", &s.pooling), &s, sizeof s);
}

static bool accept_pool(const Node *node, Reason *reason) {
    return accept_pooling(node, reason) && accept_f32(node, reason);
}

const Lowering lowering_pool = {.accept = accept_pool, .lower = lower_pool};
