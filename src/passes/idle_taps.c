/* A widely dilated convolution on a small image, as in DeepLab's head, has taps that never leave
 * the padding. Dropping them saves their products and the padded copy of the image. */
#include "base/counts.h"
#include "ir/window.h"
#include "ops/element.h"
#include "passes/passes.h"

#include <math.h>

/* Padding times an infinite weight is NaN. */
static bool is_finite(const Value *weight) {
    for (int64_t i = 0, count = ELEMENTS(weight); i < count; i++)
        if (!isfinite(load_real(weight->data, weight->dtype, i)))
            return false;
    return true;
}

/* How many taps at one end stay within `padding`, though the window moves `travel` away from it. */
static int64_t idle_count(int64_t padding, int64_t travel, int64_t dilation) {
    return min_int(divide_up(max_int(padding - travel, 0), dilation), padding / dilation);
}

bool drop_idle_taps(Rewriter *r, Node *node) {
    if (node->op != &op_conv || !node->inputs[1]->data)
        return true;
    Window w = window_of(node);
    int64_t first[MAX_WINDOW_RANK] = {0}, dropped = 0;
    for (int axis = 0; axis < w.rank; axis++) {
        if (w.dilation[axis] == 1 || w.sizes[axis] == UNKNOWN)
            continue;
        int64_t travel = (w.steps[axis] - 1) * w.stride[axis], dilation = w.dilation[axis];
        int64_t beyond = max_int(window_overhang(&w, axis), 0);
        first[axis] = min_int(idle_count(w.before[axis], travel, dilation), w.kernel[axis] - 1);
        int64_t last =
            min_int(idle_count(beyond, travel, dilation), w.kernel[axis] - 1 - first[axis]);
        w.kernel[axis] -= first[axis] + last;
        w.before[axis] -= first[axis] * dilation;
        w.after[axis] -= last * dilation;
        w.dilation[axis] = w.kernel[axis] == 1 ? 1 : dilation;
        dropped += first[axis] + last;
    }
    if (!dropped || !is_finite(node->inputs[1]))
        return true;
    Builder *b = &r->builder;
    Value *weight = node->inputs[1];
    for (int axis = 0; axis < w.rank; axis++)
        weight = build_slice(b, weight, axis + 2, SIZE(first[axis]),
                             SIZE(first[axis] + w.kernel[axis]), SIZE(1));
    return replace(
        r, node->outputs[0],
        build(b, &op_conv, IN(node->inputs[0], weight, node->inputs[2]),
              ATTRS(A_INTS("stride", w.stride, w.rank), A_INTS("dilation", w.dilation, w.rank),
                    A_INTS("before", w.before, w.rank), A_INTS("after", w.after, w.rank),
                    A_INT("groups", rush_attr_int(node, "groups")))));
}
