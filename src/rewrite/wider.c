/* Casts around a node whose integer type a device lacks, where that is exact. */
#include "rewrite/forms.h"

/* The same real values in 16 bits. The zero point moves to the middle, as symmetric devices need.
 */
static Value in_16_bits(Builder *b, const Value *value, Dtype dtype) {
    Value type = *value;
    if (!value->quant || value->quant->count != 1 || rush_dtype_size(value->dtype) != 1)
        return type;
    static const int32_t middles[] = {0, 1 << 15};
    Quant quant = *value->quant;
    quant.zero_points = &middles[dtype == RUSH_U16];
    quant.min += quant.zero_points[0] - value->quant->zero_points[0];
    quant.max += quant.zero_points[0] - value->quant->zero_points[0];
    type.dtype = dtype;
    if (!(type.quant = arena_copy(b->arena, &quant, sizeof quant)))
        builder_fail(b, out_of_memory());
    return type;
}

Value *as_wider(Attempt *attempt) {
    static const Dtype for_quantized[] = {RUSH_I16, RUSH_U16, 0};
    static const Dtype for_plain[] = {RUSH_U8, RUSH_I16, RUSH_I32, 0};
    Builder *b = attempt->builder;
    const Node *node = attempt->node;
    size_t first = node->op == &op_select; /* a condition stays bool */
    if (node->input_count == 0 || node->output_count != 1 || node->op->view ||
        node->op == &op_convert || node->op->flags & (OP_HEAVY | OP_NO_QUANT | OP_IMPURE))
        return NULL;
    const Value *x = node->inputs[first];
    const Dtype *wider = x->quant ? for_quantized : for_plain;
    while (*wider && x->dtype != RUSH_BOOL && rush_dtype_size(*wider) <= rush_dtype_size(x->dtype))
        wider++;
    for (int i = 0; *wider && i < attempt->variant; i++)
        wider++;
    unsigned exact = TRAIT_PICKS | TRAIT_ANY_WIDTH | (x->dtype == RUSH_BOOL ? 0 : TRAIT_WRAPS);
    if (!*wider || (!x->quant && (dtype_is_float(x->dtype) || !node_has(node, exact))))
        return NULL;

    Value **inputs = arena_copy(b->arena, node->inputs, node->input_count * sizeof(Value *));
    if (!inputs)
        return builder_fail(b, out_of_memory());
    for (size_t i = first; i < node->input_count; i++) {
        if (!inputs[i] || (!x->quant && inputs[i]->dtype != x->dtype))
            continue;
        Value type = x->quant ? in_16_bits(b, inputs[i], *wider) : (Value){.dtype = *wider};
        inputs[i] = build_like(b, inputs[i], &type);
    }
    Value *y = build_again(b, node, (Inputs){inputs, node->input_count});
    if (node->outputs[0]->quant) {
        Value type = in_16_bits(b, node->outputs[0], *wider);
        y->dtype = type.dtype;
        y->quant = type.quant;
    }
    return build_like(b, y, node->outputs[0]);
}
