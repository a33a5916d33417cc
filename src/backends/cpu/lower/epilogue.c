#include "backends/cpu/lower/epilogue.h"

#include "backends/cpu/kernels/elementwise.h"

#include <math.h>

bool is_one_number(const Value *value) {
    return value->data && !value->layout && ELEMENTS(value) == 1;
}

static bool read_bound(const Value *bound, float absent, float *result) {
    if (bound && (!is_one_number(bound) || bound->dtype != RUSH_F32))
        return false;
    *result = bound ? *(const float *)bound->data : absent;
    return !isnan(*result);
}

bool clamp_bounds(const Node *clamp, float *low, float *high) {
    return read_bound(clamp->inputs[1], -INFINITY, low) &&
           read_bound(clamp->inputs[2], INFINITY, high);
}

static bool is_per_channel(const Value *operand, const Value *value, int axis) {
    int own_axis = axis - (value->rank - operand->rank);
    return operand->data && !operand->layout && operand->dtype == RUSH_F32 && own_axis >= 0 &&
           operand->shape[own_axis] == value->shape[axis] &&
           ELEMENTS(operand) == value->shape[axis];
}

bool epilogue_next(const Planner *p, const Value *value, int axis, Stage *stage) {
    const Node *node = plan_sole_reader(p, value);
    if (!node || node->output_count != 1 || real_dtype(value) != RUSH_F32 ||
        real_dtype(node->outputs[0]) != RUSH_F32)
        return false;
    const Value *result = node->outputs[0];
    *stage = (Stage){.node = node, .result = result, .axis = axis};
    if (node->op == &op_reshape) {
        stage->kind = STAGE_RESHAPE;
        stage->axis = result->rank - 1;
        return axis == value->rank - 1 && result->rank > 0 &&
               result->shape[stage->axis] == value->shape[axis];
    }
    if (!SAME_SHAPE(result, value))
        return false;
    if (node_is_kind(node, &op_binary, "add")) {
        stage->operand = node->inputs[node->inputs[0] == value];
        stage->kind = is_per_channel(stage->operand, value, axis) ? STAGE_BIAS : STAGE_RESIDUAL;
        return stage->kind == STAGE_BIAS ||
               (SAME_SHAPE(stage->operand, value) && plan_has(p, stage->operand));
    }
    if (node_is_kind(node, &op_binary, "mul")) {
        stage->kind = STAGE_GAIN;
        stage->operand = node->inputs[node->inputs[0] == value];
        return is_per_channel(stage->operand, value, axis);
    }
    if (node->op == &op_clamp) {
        stage->kind = STAGE_CLAMP;
        return clamp_bounds(node, &stage->low, &stage->high);
    }
    if (node->op == &op_unary) {
        stage->kind = STAGE_UNARY;
        stage->function = activation_find(plan_isa(p), rush_attr_text(node, "kind"));
        return stage->function != NULL;
    }
    stage->kind = STAGE_CONVERT;
    return node->op == &op_convert;
}
