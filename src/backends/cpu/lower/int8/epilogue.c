/* Folds the nodes after a quantized kernel into its roundings. */
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/int8/int8.h"
#include "ops/element.h"

static float clamp(float x, float low, float high) {
    return fminf(fmaxf(x, low), high);
}

void coding_clamp(Coding *coding, float low, float high) {
    float inverse = 1 / coding->scale;
    float lowest = clamp(fminf(low, high) * inverse, coding->low, coding->high);
    coding->high = clamp(high * inverse, coding->low, coding->high);
    coding->low = lowest;
}

/* Rounding keeps order, so a clamp gives the same before it as after. */
const Value *absorb_rounding(Planner *p, const Value *value, Coding *coding) {
    Stage stage;
    while (epilogue_next(p, value, 0, &stage) &&
           (stage.kind == STAGE_CLAMP || stage.kind == STAGE_CONVERT) && has_coding(stage.result) &&
           (!value->quant || (stage.result->dtype == value->dtype &&
                              quant_equal(stage.result->quant, value->quant)))) {
        Coding next = coding_of(stage.result);
        if (stage.kind == STAGE_CLAMP)
            coding_clamp(&next, stage.low, stage.high);
        float steps = value->quant ? 1 : 1 / next.scale;
        float low = clamp(coding->low * steps, next.low, next.high);
        next.high = clamp(coding->high * steps, next.low, next.high);
        next.low = low;
        *coding = next;
        plan_absorb(p, stage.node);
        value = stage.result;
    }
    coding->met_nan = value->quant ? plan_nan_flag(p) : NULL;
    return value;
}

/* Entry `i` of a constant with one element, or one scale, for each channel or for all. */
static double channel_value(const Value *constant, int64_t i) {
    const Quant *quant = constant->quant;
    double stored = load_real(constant->data, constant->dtype, ELEMENTS(constant) == 1 ? 0 : i);
    if (!quant)
        return stored;
    int64_t block = quant->count == 1 ? 0 : i / quant->block[0];
    return (float)(stored - quant->zero_points[block]) * quant->scales[block];
}

static void add_bias(float *biases, int64_t channels, const Value *bias) {
    for (int64_t i = 0; i < channels; i++)
        biases[i] += (float)channel_value(bias, i);
}

/* Absorbs what needs a rounding of its own: an add, or a change of scale. */
static const Value *absorb_second(Planner *p, const Value *value, int axis, Rescale *r,
                                  const Value **residual) {
    Stage stage;
    if (!epilogue_next(p, value, axis, &stage) || !has_coding(stage.result))
        return value;
    bool adds = stage.kind == STAGE_RESIDUAL && has_coding(stage.operand);
    if (!adds && stage.kind != STAGE_CLAMP && stage.kind != STAGE_CONVERT)
        return value;
    plan_absorb(p, stage.node);
    r->twice = true;
    r->second = coding_of(stage.result);
    if (stage.kind == STAGE_CLAMP)
        coding_clamp(&r->second, stage.low, stage.high);
    value = absorb_rounding(p, stage.result, &r->second);
    r->gain = r->first.scale / r->second.scale;
    if (adds) {
        *residual = stage.operand;
        r->residual = coding_of(stage.operand);
        r->residual_gain = r->residual.scale / r->second.scale;
    }
    return value;
}

/* Absorbs the gains that smooth an activation for the next layer, if it is then rounded. */
static const Value *absorb_gains(Planner *p, const Value *value, int axis, Rescale *r) {
    Stage stage;
    if (value->quant || !epilogue_next(p, value, axis, &stage) || stage.kind != STAGE_GAIN ||
        !stage.result->quant || !has_coding(stage.result))
        return value;
    float *gains = plan_allocate(p, BYTES(stage.operand) + sizeof(float[INT8_GROUP]));
    if (!gains)
        return value;
    plan_absorb(p, stage.node);
    r->gains = memcpy(gains, stage.operand->data, BYTES(stage.operand));
    return stage.result;
}

/* Absorbs the functions of a byte, or the activation of a float and the rounding after it. */
static const Value *absorb_function(Planner *p, const Value *value, int axis, Rescale *r,
                                    bool adds) {
    if (has_byte_coding(value)) {
        Entries entries;
        const Value *result = absorb_table(p, value, NULL, &entries, &(Gaps){0});
        ByteTable *table = result == value ? NULL : plan_allocate(p, sizeof *table);
        if (table)
            *table = entries.bytes;
        r->table = table;
        return result;
    }
    Stage stage;
    if (value->quant || !epilogue_next(p, value, axis, &stage) || stage.kind != STAGE_UNARY ||
        !has_coding(stage.result) || (adds && stage.result->quant))
        return value;
    plan_absorb(p, stage.node);
    r->activation = stage.function;
    r->activation_kind = node_is_kind(stage.node, &op_unary, "silu")   ? ACTIVATION_SILU
                         : node_is_kind(stage.node, &op_unary, "gelu") ? ACTIVATION_GELU
                                                                       : ACTIVATION_OTHER;
    value = adds ? stage.result : absorb_gains(p, stage.result, axis, r);
    r->activated = coding_of(value);
    return adds ? value : absorb_rounding(p, value, &r->activated);
}

Int8Output plan_int8_output(Planner *p, const Node *node, int axis, Storage order) {
    const Value *result = node->outputs[0], *residual = NULL;
    int64_t channels = result->shape[axis];
    float *scales = plan_allocate(p, 2 * (uint64_t)(channels + INT8_GROUP) * sizeof(float));
    if (!scales)
        return (Int8Output){0};
    float *biases = scales + channels + INT8_GROUP;
    if (node->inputs[2])
        add_bias(biases, channels, node->inputs[2]);

    Stage stage;
    while (epilogue_next(p, result, axis, &stage) && has_coding(stage.result) &&
           (stage.kind == STAGE_RESHAPE || (stage.kind == STAGE_BIAS && !result->quant))) {
        if (stage.kind == STAGE_BIAS)
            add_bias(biases, channels, stage.operand);
        plan_absorb(p, stage.node);
        result = stage.result;
        axis = stage.axis;
    }
    Rescale r = {.scales = scales, .biases = biases, .first = coding_of(result)};
    result = absorb_rounding(p, result, &r.first);
    result = absorb_second(p, result, axis, &r, &residual);
    result = absorb_function(p, result, axis, &r, residual != NULL);

    const Quant *weights = node->inputs[1]->quant;
    double gain = (double)coding_of(node->inputs[0]).scale / r.first.scale;
    for (int64_t i = 0; i < channels; i++) {
        scales[i] =
            (float)(gain * weights->scales[weights->count == 1 ? 0 : i / weights->block[0]]);
        biases[i] /= r.first.scale;
    }
    Ref residual_at = plan_input(p, residual, order).at;
    return (Int8Output){r, plan_output(p, result, order).at, residual_at, result->dtype};
}
