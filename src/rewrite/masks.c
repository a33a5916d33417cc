#include "rewrite/masks.h"

#include "ops/ops.h"

static bool is_zero_or_one(const Value *value) {
    while (value->producer && (value->producer->op->view || value->producer->op == &op_convert) &&
           value->dtype != RUSH_BOOL && !value->quant)
        value = value->producer->inputs[0];
    return value->dtype == RUSH_BOOL;
}

/* Whether an element of this input that is far below zero leaves the node as far below, or not at
 * all, and does nothing else. */
static bool carries(const Node *node, size_t input) {
    const Op *op = node->op;
    if (node_is_kind(node, &op_binary, "mul"))
        return is_zero_or_one(node->inputs[1 - input]);
    if (node_is_kind(node, &op_binary, "sub"))
        return input == 0;
    return op->view || op == &op_convert || op == &op_select || op == &op_clamp ||
           op == &op_concat || op == &op_pad || op == &op_index || op == &op_slice_put ||
           node_is_kind(node, &op_binary, "add") || node_is_kind(node, &op_binary, "max") ||
           node_is_kind(node, &op_binary, "min");
}

static bool reads_as_mask(const Node *node, size_t input) {
    if (node->op == &op_softmax)
        return !rush_attr_int(node, "log");
    if (node->op == &op_attention)
        return input == 3;
    return node->op == &op_size || (carries(node, input) && node->outputs[0]->is_mask);
}

void tag_masks(Graph *graph) {
    for (size_t id = 0; id < graph->value_count; id++)
        graph->values[id]->is_mask = dtype_is_float(graph->values[id]->dtype);
    for (size_t i = 0; i < graph->output_count; i++)
        graph->outputs[i]->is_mask = false;
    for (size_t i = graph->node_count; i-- > 0;) {
        const Node *node = graph->nodes[i];
        for (size_t k = 0; k < node->input_count; k++)
            if (node->inputs[k] && !reads_as_mask(node, k))
                node->inputs[k]->is_mask = false;
    }
}
