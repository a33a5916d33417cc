/* The matmuls that read a dequantized value multiply its integers instead. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/int8/int8.h"

static const Node *next_matmul(const Planner *p, const Value *x) {
    const Node *reader;
    for (size_t i = 0; (reader = plan_reader(p, x, i)); i++)
        if (plan_lowering(p, reader) == &lowering_int8_matmul)
            break;
    return reader;
}

bool fusion_dynamic_matmul(Planner *p, const Node *node) {
    const Value *reals = node->outputs[0];
    if (node->op != &op_dequantize || !next_matmul(p, reals))
        return false;
    DynamicRows rows = plan_dynamic_rows(p, node);
    for (const Node *matmul; (matmul = next_matmul(p, reals));) {
        plan_absorb(p, matmul);
        plan_int8_matmul(p, matmul, rows);
    }
    if (plan_is_needed(p, reals))
        lowering_dynamic.lower(p, node);
    return true;
}
