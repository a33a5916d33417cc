/* A view is another name for its input's memory. */
#include "backends/cpu/plan/lowering.h"

static void lower_view(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *result = node->outputs[0];
    Strided input = plan_input(p, x, ANY_STRIDES), output = {0};
    if (strided_view(node, &input, &output)) {
        plan_define(p, result, output);
    } else if (node->op == &op_reshape && x->use_count == 1) {
        /* No other reader would share the copy, so it may be the caller's own. */
        Strided to = strided_dense(plan_output(p, result, ROW_MAJOR).at, x, ROW_MAJOR);
        plan_copy(p, to, input, x->shape, x->rank, rush_dtype_size(x->dtype));
    } else {
        input = plan_input(p, x, ROW_MAJOR);
        strided_view(node, &input, &output);
        plan_define(p, result, output);
    }
}

/* Narrower elements are as aligned as those they come from. Wider ones need a buffer of their own.
 */
static void lower_bitcast(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *result = node->outputs[0];
    size_t size = rush_dtype_size(x->dtype);
    Strided from = plan_input(p, x, ANY_STRIDES), same;
    if (strided_view(node, &from, &same)) {
        plan_define(p, result, same);
        return;
    }
    if (rush_dtype_size(result->dtype) <= size) {
        plan_define(p, result, strided_dense(plan_input(p, x, ROW_MAJOR).at, result, ROW_MAJOR));
        return;
    }
    Strided to = strided_dense(plan_output(p, result, ROW_MAJOR).at, x, ROW_MAJOR);
    plan_copy(p, to, from, x->shape, x->rank, size);
}

const Lowering lowering_bitcast = {.lower = lower_bitcast};
const Lowering lowering_view = {.lower = lower_view};
