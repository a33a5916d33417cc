#include "backends/cpu/lower/pooling.h"

#include "ir/window.h"

static void pool_task(const void *args, const Worker *w) {
    const Pooling *s = args;
    const PoolAxis *y = &s->axes[0], *x = &s->axes[1];
    for (int64_t line = w->first; line < w->end; line++) {
        PoolSpan down = y->spans[line % y->outputs];
        int64_t from = line / y->outputs * s->image_stride + down.first * y->stride;
        int64_t to = line * x->outputs * s->channels;
        for (int64_t i = 0; i < x->outputs; i++, to += s->channels) {
            PoolSpan across = x->spans[i];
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

static PoolSpan fixed_span(const Window *window, int axis, int64_t output, bool counts_padding) {
    int64_t size = window->sizes[axis], kernel = window->kernel[axis];
    int64_t padding = window->before[axis], dilation = window->dilation[axis];
    int64_t start = output * window->stride[axis] - padding;
    int64_t skipped = start < 0 ? divide_up(-start, dilation) : 0;
    int64_t count = max_int(0, min_int(kernel, divide_up(size - start, dilation)) - skipped);
    int64_t padded = min_int(kernel, divide_up(size + padding - start, dilation));
    return (PoolSpan){count ? start + skipped * dilation : 0, count,
                      max_int(1, counts_padding ? padded : count)};
}

static PoolSpan adaptive_span(int64_t size, int64_t outputs, int64_t output) {
    int64_t first = output * size / outputs,
            count = divide_up((output + 1) * size, outputs) - first;
    return (PoolSpan){first, count, count};
}

Pooling plan_pooling(Planner *p, const Node *node, Strided in) {
    const Value *x = node->inputs[0];
    const Window window = window_with_rank(window_of(node), 2);
    bool fixed = node->op == &op_pool,
         counts_padding = fixed && rush_attr_int(node, "count_padding");
    Pooling s = {
        .x = in.at,
        .image_stride = in.strides[0],
        .channels = x->shape[1],
        .divisor = fixed ? rush_attr_int(node, "divisor") : 0,
    };
    int64_t area = 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t outputs = window.steps[axis];
        PoolSpan *spans = plan_allocate(p, (size_t)outputs * sizeof *spans);
        if (!spans)
            return s;
        for (int64_t i = 0; i < outputs; i++)
            spans[i] = fixed ? fixed_span(&window, axis, i, counts_padding)
                             : adaptive_span(window.sizes[axis], outputs, i);
        s.axes[axis] =
            (PoolAxis){spans, outputs, in.strides[x->rank - 2 + axis], window.dilation[axis]};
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
