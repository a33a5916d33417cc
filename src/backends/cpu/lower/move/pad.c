#include "backends/cpu/plan/lowering.h"
#include "ops/element.h"

static bool has_mode(const Node *node, const char *mode) {
    return strcmp(rush_attr_text(node, "mode"), mode) == 0;
}

static bool accept_pad(const Node *node, Reason *reason) {
    const Attr *before = rush_attr_find(node, "before"), *after = rush_attr_find(node, "after");
    for (size_t i = 0; i < before->count && !has_mode(node, "constant"); i++) {
        if (!attr_known(before, i) || !attr_known(after, i) || before->ints[i] < 0 ||
            after->ints[i] < 0)
            return decline(reason, "only constant padding can crop, or have computed amounts");
        int64_t margin = max_int(before->ints[i], after->ints[i]);
        if (has_mode(node, "circular") && margin > max_int(node->inputs[0]->shape[i], 0))
            return decline(reason, "circular padding may wrap around more than once");
    }
    return accept_move(node, 2, reason);
}

/* Where the first element of a margin comes from, and which way the next ones lie. `inside` is the
 * first of `count` elements that are filled already. */
static Strided margin_source(const Node *node, Strided inside, int axis, int64_t count,
                             int64_t margin, bool after) {
    int64_t first = after ? 0 : count - margin, direction = 1;
    if (has_mode(node, "reflect")) {
        first = after ? count - 2 : margin;
        direction = -1;
    } else if (has_mode(node, "replicate")) {
        first = after ? count - 1 : 0;
        direction = 0;
    }
    inside = strided_advance(inside, axis, first, rush_dtype_size(node->outputs[0]->dtype));
    inside.strides[axis] *= direction;
    return inside;
}

static Strided pad_value(Planner *p, const Node *node) {
    const Value *result = node->outputs[0];
    if (node->inputs[1])
        return (Strided){.at = plan_input(p, node->inputs[1], ANY_STRIDES).at};
    void *zero = plan_allocate(p, rush_dtype_size(result->dtype));
    const Quant *quant = result->quant;
    if (zero && quant)
        store_int(zero, result->dtype, 0,
                  min_int(max_int(quant->zero_points[0], quant->min), quant->max));
    return (Strided){.at = plan_constant(p, zero)};
}

/* Copies what survives of the operand, then grows that region by its margins, an axis at a time. */
static void lower_pad(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *result = node->outputs[0];
    const int64_t *before = rush_attr_ints(node, "before");
    size_t size = rush_dtype_size(x->dtype);
    Strided from = plan_input(p, x, ANY_STRIDES), value = pad_value(p, node);
    Strided to = plan_output(p, result, ANY_STRIDES);
    int64_t start[MAX_RANK], shape[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        start[axis] = min_int(max_int(before[axis], 0), result->shape[axis]);
        shape[axis] =
            max_int(0, min_int(before[axis] + x->shape[axis], result->shape[axis]) - start[axis]);
        from = strided_advance(from, axis, start[axis] - before[axis], size);
        to = strided_advance(to, axis, start[axis], size);
    }
    plan_join_steps(p, "pad");
    plan_copy(p, to, from, shape, x->rank, size);
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        int64_t count = shape[axis];
        for (int after = 0; after < 2; after++) {
            shape[axis] = after ? result->shape[axis] - start[axis] - count : start[axis];
            from = has_mode(node, "constant")
                       ? value
                       : margin_source(node, to, axis, count, shape[axis], after);
            plan_copy(p, strided_advance(to, axis, after ? count : -start[axis], size), from, shape,
                      x->rank, size);
        }
        to = strided_advance(to, axis, -start[axis], size);
        shape[axis] = result->shape[axis];
    }
}

const Lowering lowering_pad = {.accept = accept_pad, .lower = lower_pad};
