#include "rewrite/angles.h"

#include "ops/ops.h"
#include "rewrite/match.h"

/* Whether its floats follow from integers and constants alone. */
static bool is_counted(const Node *node, const bool *counted) {
    if (node->output_count != 1 || node->outputs[0]->dtype != RUSH_F32 || !node->input_count)
        return false;
    const Value *x = node->inputs[0];
    if (node->op == &op_convert && !x->quant && dtype_is_integer(x->dtype))
        return true;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->data && !counted[node->inputs[i]->id])
            return false;
    return true;
}

bool *find_angles(Arena *arena, const Graph *graph) {
    bool *counted = ARENA_NEW(arena, bool, graph->value_count);
    bool *angles = counted ? ARENA_NEW(arena, bool, graph->value_count) : NULL;
    for (size_t i = 0; angles && i < graph->node_count; i++)
        if (is_counted(graph->nodes[i], counted))
            counted[graph->nodes[i]->outputs[0]->id] = true;
    for (size_t i = graph->node_count; angles && i-- > 0;) {
        const Node *node = graph->nodes[i];
        if (!node->output_count || !counted[node->outputs[0]->id])
            continue;
        bool *own = &angles[node->outputs[0]->id];
        *own |= node_is_kind(node, &op_unary, "sin") || node_is_kind(node, &op_unary, "cos");
        for (size_t k = 0; *own && k < node->input_count; k++)
            if (node->inputs[k] && counted[node->inputs[k]->id])
                angles[node->inputs[k]->id] = true;
    }
    return angles;
}
