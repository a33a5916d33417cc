/* An embedding takes no time, but is often most of a file. */
#include "passes/block_weights.h"
#include "quant/scheme.h"
#include "quant/weights.h"

/* A small table saves little, and is as likely to hold positions or angles. */
enum { FEWEST_ELEMENTS = 1 << 20, FEWEST_COLUMNS = 32 };

bool quantize_embedding(Rewriter *r, Node *node) {
    const Value *table = node->op == &op_index ? matrix_of(node) : NULL;
    if (table && ELEMENTS(table) >= FEWEST_ELEMENTS && table->shape[1] >= FEWEST_COLUMNS &&
        is_finite_constant(table) && !keeps_float(r->user, node))
        set_operand(&node->inputs[0], quantize_weights(&r->builder, table, 0, (WeightLimits){0}));
    return true;
}
