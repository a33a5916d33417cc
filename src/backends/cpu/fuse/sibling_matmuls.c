/* The block_matmuls of one `x`, such as a token's query, key and value, are one step. They are so
 * short that waiting for the threads counts. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/blocks/blocks.h"

static bool is_sibling(const Planner *p, const Node *first, const Node *node) {
    return plan_lowering(p, node) == &lowering_block_matmul &&
           node->inputs[0] == first->inputs[0] &&
           rush_attr_int(node, "x_block") == rush_attr_int(first, "x_block") &&
           (!node->inputs[BLOCK_BIAS] || node->inputs[BLOCK_BIAS]->data);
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
    plan_block_matmuls(p, siblings, count);
    return true;
}
