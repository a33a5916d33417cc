/* The quotient of complex numbers. */
#include "backends/cpu/lower/complex/pairs.h"
#include "backends/cpu/plan/lowering.h"

static bool accept_division(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    return (dtype == RUSH_C64 && node_is_kind(node, &op_complex, "div")) ||
           decline(reason, "no kernel for %s of %s", rush_attr_text(node, "kind"),
                   rush_dtype_name(dtype));
}

static void lower_division(Planner *p, const Node *node) {
    const Value *y = node->outputs[0];
    PairWork work = {ISA_SELECT(complex_kernels, plan_isa(p))->divide, .part_count = 4};
    for (size_t k = 0; k < 2; k++) {
        const Value *x = node->inputs[k];
        Strided where = strided_broadcast(plan_input(p, x, ANY_STRIDES), x, y->rank);
        work.parts[2 * k] = work.parts[2 * k + 1] = strided_in_floats(where, x);
        work.parts[2 * k + 1].at.offset += (int64_t)sizeof(float);
    }
    work.to = strided_in_floats(plan_output(p, y, ANY_STRIDES), y);
    plan_pairs(p, "complex_division", loop_over(y->shape, y->rank), work);
}

const Lowering lowering_complex_division = {.accept = accept_division, .lower = lower_division};
