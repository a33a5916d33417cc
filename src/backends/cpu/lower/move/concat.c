#include "backends/cpu/plan/lowering.h"

static bool accept_concat(const Node *node, Reason *reason) {
    return accept_move(node, node->input_count, reason);
}

static void lower_concat(Planner *p, const Node *node) {
    int axis = (int)rush_attr_int(node, "axis");
    size_t size = rush_dtype_size(node->outputs[0]->dtype);
    Strided to = plan_output(p, node->outputs[0], ANY_STRIDES);
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *part = node->inputs[i];
        Strided from = plan_input(p, part, ANY_STRIDES);
        if (from.at.buffer != to.at.buffer) /* see plan_output_in_concat */
            plan_copy(p, to, from, part->shape, part->rank, size);
        to = strided_advance(to, axis, part->shape[axis], size);
    }
}

const Lowering lowering_concat = {.accept = accept_concat, .lower = lower_concat};
