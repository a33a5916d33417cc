#include "passes/passes.h"

#include <math.h>

/* A conv or matmul whose f32 result only the node in hand reads. */
typedef struct Layer {
    Node *node;
    int axis; /* of its channels, in its result */
    int64_t channels;
} Layer;

static bool find_layer(const Value *x, Layer *layer) {
    Node *node = x->producer;
    if (!node || x->use_count != 1 || x->dtype != RUSH_F32 ||
        (node->op != &op_conv && node->op != &op_conv_transpose && node->op != &op_matmul))
        return false;
    int axis = node->op == &op_matmul ? x->rank - 1 : 1;
    *layer = (Layer){node, axis, x->shape[axis]};
    const Value *bias = node->inputs[2];
    return layer->channels > 0 && (!bias || (bias->data && !bias->quant));
}

/* Finite, and with one element for each channel or one for all. */
static bool is_per_channel(const Value *constant, const Layer *layer) {
    int missing = layer->node->outputs[0]->rank - constant->rank;
    if (!constant->data || constant->quant || missing < 0)
        return false;
    for (int axis = 0; axis < constant->rank; axis++)
        if (constant->shape[axis] != 1 &&
            (axis + missing != layer->axis || constant->shape[axis] != layer->channels))
            return false;
    for (int64_t i = 0; i < ELEMENTS(constant); i++)
        if (!isfinite(((const float *)constant->data)[i]))
            return false;
    return true;
}

static float of_channel(const Value *constant, int64_t channel) {
    return constant ? ((const float *)constant->data)[ELEMENTS(constant) > 1 ? channel : 0] : 0;
}

static bool can_scale(const Layer *layer) {
    const Node *node = layer->node;
    const Value *weight = node->inputs[1];
    /* A weight that several layers share would have to be stored once for each. */
    return weight->data && !weight->quant && weight->use_count == 1 &&
           (node->op != &op_matmul || (weight->rank == 2 && rush_attr_int(node, "transpose_b")));
}

static void scale_weight(Builder *b, const Layer *layer, const Value *scale) {
    Node *node = layer->node;
    const Value *weight = node->inputs[1];
    const float *from = weight->data;
    float *to = arena_data(b->arena, BYTES(weight));
    /* Weights are [channel, ...], or for conv_transpose [group, input, channel in group, ...]. */
    bool transposed = node->op == &op_conv_transpose;
    int leading = transposed ? 2 : 1;
    int64_t runs = shape_elements(weight->shape, leading);
    int64_t length = shape_elements(weight->shape + leading, weight->rank - leading);
    for (int64_t run = 0; to && run < runs; run++) {
        int64_t channel = run;
        if (transposed) {
            int64_t group = run / (runs / rush_attr_int(node, "groups"));
            channel = group * weight->shape[1] + run % weight->shape[1];
        }
        float factor = of_channel(scale, channel);
        for (int64_t i = run * length; i < (run + 1) * length; i++)
            to[i] = from[i] * factor;
    }
    arena_page_out(b->arena, from, BYTES(weight));
    set_operand(&node->inputs[1], build_constant(b, RUSH_F32, weight->shape, weight->rank, to));
}

static void change_bias(Builder *b, const Layer *layer, const Value *constant, bool multiply) {
    Value **slot = &layer->node->inputs[2];
    float *bias = ARENA_NEW(b->arena, float, layer->channels);
    for (int64_t i = 0; bias && i < layer->channels; i++)
        bias[i] = multiply ? of_channel(*slot, i) * of_channel(constant, i)
                           : of_channel(*slot, i) + of_channel(constant, i);
    set_operand(slot, build_constant(b, RUSH_F32, &layer->channels, 1, bias));
}

bool fold_affine(Rewriter *r, Node *node) {
    bool multiply = node_is_kind(node, &op_binary, "mul");
    if ((!multiply && !node_is_kind(node, &op_binary, "add")) || node->outputs[0]->quant)
        return true;
    bool constant_first = node->inputs[0]->data;
    Value *x = node->inputs[constant_first], *constant = node->inputs[!constant_first];
    Layer layer;
    if (!find_layer(x, &layer) || !is_per_channel(constant, &layer) ||
        (multiply && !can_scale(&layer)))
        return true;
    if (multiply)
        scale_weight(&r->builder, &layer, constant);
    if (!multiply || layer.node->inputs[2])
        change_bias(&r->builder, &layer, constant, multiply);
    return replace(r, node->outputs[0], x);
}
