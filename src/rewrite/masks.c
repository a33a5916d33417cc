#include "rewrite/masks.h"

#include "ops/ops.h"

static bool is_zero_or_one(const Value *value) {
    while (value->producer && (value->producer->op->view || value->producer->op == &op_convert) &&
           value->dtype != RUSH_BOOL && !value->quant)
        value = value->producer->inputs[0];
    return value->dtype == RUSH_BOOL;
}

bool carries_mask(const Node *node, size_t input) {
    return node_is_kind(node, &op_binary, "mul")
               ? is_zero_or_one(node->inputs[1 - input])
               : node->op->view || input_has(node, input, TRAIT_CARRIES_MASK);
}

static bool reads_as_mask(const Node *node, size_t input) {
    return node->op == &op_size || input_has(node, input, TRAIT_READS_MASK) ||
           (carries_mask(node, input) && node->outputs[0]->is_mask);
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
