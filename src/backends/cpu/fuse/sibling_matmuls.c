/* The products of one `x` with narrow weights, such as a token's query, key and value, are one
 * step. They round it once, and are so short that waiting for the threads counts. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/blocks/rotated.h"

static bool is_sibling(const Planner *p, const Node *first, const Node *node) {
    if (plan_lowering(p, node) != plan_lowering(p, first) || node->inputs[0] != first->inputs[0])
        return false;
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->data)
            return false;
    if (node->op == &op_block_matmul)
        return rush_attr_int(node, "x_block") == rush_attr_int(first, "x_block");
    return node->inputs[ROTATED_GAINS]->data == first->inputs[ROTATED_GAINS]->data &&
           !node->inputs[ROTATED_EXPERTS] && !first->inputs[ROTATED_EXPERTS];
}

bool fusion_sibling_matmuls(Planner *p, const Node *node) {
    const Node *siblings[MOST_SIBLINGS] = {node}, *reader;
    size_t count = 1;
    for (size_t passed = 0;
         count < MOST_SIBLINGS && (reader = plan_reader(p, node->inputs[0], passed));) {
        if (is_sibling(p, node, reader))
            plan_absorb(p, siblings[count++] = reader);
        else
            passed++;
    }
    if (count == 1)
        return false;
    (node->op == &op_block_matmul ? plan_block_matmuls : plan_rotated_matmuls)(p, siblings, count);
    return true;
}
