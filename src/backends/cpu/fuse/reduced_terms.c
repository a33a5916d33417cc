/* A reduction widens its terms, or squares them, as it reads them, so that they are never stored.
 */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/reduce/totals.h"

static bool squares_for_sum(const Planner *p, const Node *node) {
    const Node *reader = plan_sole_reader(p, node->outputs[0]);
    return node_is_kind(node, &op_binary, "mul") && node->inputs[0] == node->inputs[1] &&
           dtype_is_float(node->inputs[0]->dtype) && reader &&
           plan_lowering(p, reader) == &lowering_reduce && total_kind(reader) == TOTAL_SUM;
}

bool fusion_reduced_terms(Planner *p, const Node *node) {
    bool squared = squares_for_sum(p, node);
    if (!squared && !reduction_can_cast(p, node))
        return false;
    const Node *reader = plan_sole_reader(p, node->outputs[0]);
    plan_absorb(p, reader);
    plan_reduction(p, reader, node->inputs[0], squared);
    return true;
}
