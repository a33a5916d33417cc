#include "backends/cpu/lower/pooling.h"

#include "ir/window.h"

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

PoolShape plan_pool_shape(Planner *p, const Node *node, const Strided *in, int64_t *area) {
    const Value *x = node->inputs[0];
    const Window window = window_with_rank(window_of(node), SPATIAL);
    bool fixed = node->op == &op_pool,
         counts_padding = fixed && rush_attr_int(node, "count_padding");
    PoolShape shape = {.channels = x->shape[1],
                       .divisor = fixed ? rush_attr_int(node, "divisor") : 0};
    *area = 1;
    for (int axis = 0; axis < SPATIAL; axis++) {
        int64_t size = window.sizes[axis], outputs = window.steps[axis];
        PoolSpan *spans = plan_allocate(p, (uint64_t)outputs * sizeof *spans);
        if (!spans)
            return shape;
        for (int64_t i = 0; i < outputs; i++)
            spans[i] = fixed ? fixed_span(&window, axis, i, counts_padding)
                             : adaptive_span(size, outputs, i);
        int64_t stride = size > 1 ? in->strides[x->rank - SPATIAL + axis] : 0;
        /* No window has two taps further apart than this, and steps cannot overflow with it. */
        int64_t dilation = min_int(window.dilation[axis], size);
        shape.axes[axis] = (PoolAxis){spans, size, outputs, stride, dilation};
        *area *= spans[outputs / 2].count;
    }
    return shape;
}
