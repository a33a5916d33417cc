/* concat of parts that are not stored as its result is. */
#include "backends/cpu/lower/int8/int8.h"

static bool concat_accept(const Node *node, Reason *reason) {
    return accept_codings(node, node->input_count, reason);
}

static void concat_lower(Planner *p, const Node *node) {
    const Value *y = node->outputs[0];
    const int axis = (int)rush_attr_int(node, "axis");
    const size_t size = rush_dtype_size(y->dtype);
    Strided to = plan_output(p, y, ANY_STRIDES);
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *part = node->inputs[i];
        if (ELEMENTS(part) == 0)
            continue;
        Strided from = plan_input(p, part, ANY_STRIDES);
        if (part->dtype != y->dtype || !quant_equal(part->quant, y->quant)) {
            Storage order = plan_order_of(p, part);
            Map map = {.a = coding_of(part), .y = coding_of(y)};
            map.y.met_nan = y->quant ? plan_nan_flag(p) : NULL;
            Ref own = plan_input(p, part, order).at;
            from = strided_dense(plan_buffer(p, (uint64_t)ELEMENTS(part) * size), part, order);
            plan_recoding(p, map, from.at, own, ELEMENTS(part));
        }
        plan_copy(p, to, from, part->shape, part->rank, size);
        to = strided_advance(to, axis, part->shape[axis], size);
    }
}

const Lowering lowering_int8_concat = {.accept = concat_accept, .lower = concat_lower};
