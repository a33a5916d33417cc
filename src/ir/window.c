#include "ir/window.h"

Window unit_window(int rank) {
    return (Window){rank, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}, {0}};
}

Window window_between(const rush_node *node, const int64_t *covered, const int64_t *stepped) {
    Window w = unit_window(node->inputs[0]->rank - 2);
    size_t bytes = (size_t)w.rank * sizeof(int64_t);
    memcpy(w.sizes, covered + 2, bytes);
    memcpy(w.steps, stepped + 2, bytes);
    if (!rush_attr_find(node, "stride"))
        return w;
    bool pools = rush_attr_find(node, "kernel");
    memcpy(w.kernel, pools ? rush_attr_ints(node, "kernel") : node->inputs[1]->shape + 2, bytes);
    memcpy(w.stride, rush_attr_ints(node, "stride"), bytes);
    memcpy(w.dilation, rush_attr_ints(node, "dilation"), bytes);
    memcpy(w.before, rush_attr_ints(node, pools ? "padding" : "before"), bytes);
    memcpy(w.after, rush_attr_ints(node, pools ? "padding" : "after"), bytes);
    return w;
}

Window window_of(const rush_node *node) {
    const int64_t *x = node->inputs[0]->shape, *y = node->outputs[0]->shape;
    bool transposed = strcmp(node->op_name, "conv_transpose") == 0;
    return transposed ? window_between(node, y, x) : window_between(node, x, y);
}

Window window_with_rank(Window window, int rank) {
    Window w = unit_window(rank);
    for (int from = window.rank - 1, to = rank - 1; from >= 0 && to >= 0; from--, to--) {
        w.sizes[to] = window.sizes[from];
        w.steps[to] = window.steps[from];
        w.kernel[to] = window.kernel[from];
        w.stride[to] = window.stride[from];
        w.dilation[to] = window.dilation[from];
        w.before[to] = window.before[from];
        w.after[to] = window.after[from];
    }
    return w;
}
