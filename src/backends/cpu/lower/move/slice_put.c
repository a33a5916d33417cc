#include "backends/cpu/plan/lowering.h"

static bool accept_slice_put(const Node *node, Reason *reason) {
    return accept_move(node, 2, reason);
}

static void lower_slice_put(Planner *p, const Node *node) {
    const Value *result = node->outputs[0];
    Strided x = plan_input(p, node->inputs[0], ANY_STRIDES);
    Strided values = plan_input(p, node->inputs[1], ANY_STRIDES);
    if (slice_put_is_done(node, &x, &values)) {
        plan_define(p, result, x);
        return;
    }
    int64_t shape[MAX_RANK];
    x = plan_overwrite(p, node);
    Strided target = slice_put_target(node, &x, shape);
    plan_copy(p, target, strided_broadcast(values, node->inputs[1], result->rank), shape,
              result->rank, rush_dtype_size(result->dtype));
}

const Lowering lowering_slice_put = {.accept = accept_slice_put, .lower = lower_slice_put};
