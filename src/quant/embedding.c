/* An embedding takes no time, but is often most of a file. */
#include "passes/block_weights.h"
#include "quant/scheme.h"
#include "quant/weights.h"

enum { FEWEST_COLUMNS = 32 };

bool quantize_embedding(Rewriter *r, Node *node) {
    const Value *table = node->op == &op_index ? matrix_of(node) : NULL;
    if (!table || ELEMENTS(table) < LARGE_TABLE || table->shape[1] < FEWEST_COLUMNS ||
        keeps_float(r->user, node))
        return true;
    Builder *b = &r->builder;
    Value *integers = quantize_rows(b, table), *old = node->outputs[0];
    if (!integers)
        return true;
    if (table->dtype == RUSH_F32) { /* a static scheme knows the result by its identity */
        set_operand(&node->inputs[0], integers);
        return true;
    }
    Value *rows = build_again(b, node, IN(integers, node->inputs[1]));
    return replace(r, old, build_convert(b, rows, old->dtype));
}
