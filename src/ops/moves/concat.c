/* Joins tensors along an axis. */
#include "ops/kernel.h"

static Status concat_infer(const Node *node, Value *out) {
    TRY(check_operands(node, 0, node->input_count, ANY_DTYPE));
    TRY(check_axis(node, node->inputs[0]));
    int joined = node_axis(node);
    set_type_of(out, node->inputs[0]);
    out->shape[joined] = UNKNOWN;
    int64_t total = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        TRY(check_shape(x, "operand", out->shape, out->rank));
        for (int axis = 0; axis < out->rank; axis++)
            if (axis != joined && out->shape[axis] == UNKNOWN)
                out->shape[axis] = x->shape[axis];
        int64_t size = x->shape[joined];
        total = total == UNKNOWN || size == UNKNOWN ? UNKNOWN : total + size;
        REQUIRE(total <= MAX_ELEMENTS, "the result is too large");
    }
    out->shape[joined] = total;
    return NULL;
}

static Status concat_reference(const Node *node, const Evaluation *e) {
    Lines to = lines_along(e->out[0], node_axis(node));
    int64_t start = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        int64_t run = e->in[i]->shape[node_axis(node)] * to.inner;
        for (int64_t row = 0; run && row < to.outer; row++)
            copy_elements(e->out[0], row * to.length * to.inner + start, e->in[i], row * run, run);
        start += run;
    }
    return NULL;
}

const Op op_concat = {
    .name = "concat",
    .flags = OP_ANY_LAYOUT,
    INPUTS(1, ANY_COUNT),
    OUTPUTS(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_PICKS | TRAIT_CARRIES_MASK | TRAIT_LIGHT | TRAIT_JOINS}),
    .infer = concat_infer,
    .reference = concat_reference,
};
