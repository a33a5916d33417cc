#include "backends/cpu/lower/lowerings.h"

/* A node is quantized if any operand or output is. */
enum { PLAIN_NODES = 1, QUANTIZED_NODES = 2, ALL_NODES = 3 };

#define ROW(op, takes, name) {&op_##op, takes##_NODES, &lowering_##name},
static const struct {
    const Op *op;
    unsigned takes;
    const Lowering *lowering;
} rows[] = {LOWERINGS(ROW)};

#define NAME(op, takes, name) #op,
const char *const lowered_ops[] = {LOWERINGS(NAME) NULL};

static bool is_quantized(const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->quant)
            return true;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->quant)
            return true;
    return false;
}

const Lowering *lowering_find(const Node *node, Reason *reason) {
    bool quantized = is_quantized(node);
    decline(reason, "no kernel for %s%s", quantized ? "quantized " : "", node->op_name);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const Lowering *lowering = rows[i].lowering;
        if (rows[i].op == node->op && rows[i].takes & (quantized ? QUANTIZED_NODES : PLAIN_NODES) &&
            (!lowering->accept || lowering->accept(node, reason)))
            return lowering;
    }
    return NULL;
}
