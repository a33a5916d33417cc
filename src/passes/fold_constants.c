#include "passes/passes.h"

/* A result may have this many elements more than its operands: enough for a mask or a table of
 * positions, and too few for a broadcast to fill the file. */
enum { MOST_GROWTH = 1 << 20, MOST_EXPANSION = 1 << 16 };

static bool foldable(const Node *node) {
    if (node->op->flags & (OP_IMPURE | OP_DYNAMIC))
        return false;
    /* Narrow weights stay narrow, for type_quantization. */
    if (node->op == &op_dequantize && rush_dtype_size(node->inputs[0]->dtype) <= 2)
        return false;
    int64_t growth = 0;
    for (size_t i = 0; i < node->attr_count; i++)
        if (node->attrs[i].sizes)
            return false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !node->inputs[i]->data)
            return false;
        growth -= node->inputs[i] ? ELEMENTS(node->inputs[i]) : 0;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (!SHAPE_KNOWN(node->outputs[i]))
            return false;
        growth += ELEMENTS(node->outputs[i]);
    }
    return growth <= (node->op->view ? MOST_EXPANSION : MOST_GROWTH);
}

bool fold_constants(Rewriter *rewriter, Node *node) {
    /* Folding settles sizes, which makes more to fold further on. */
    if (!simplify(rewriter, node) || rewriter->builder.status)
        return false;
    if (!foldable(node))
        return true;
    if (node->op == &op_reshape) {
        node->outputs[0]->data = node->inputs[0]->data;
        node->outputs[0]->producer = NULL;
        node->outputs[0]->is_size = false;
        return false;
    }
    Status status = node_fold(rewriter->builder.arena, node);
    if (rush_status_code(status) == RUSH_OUT_OF_MEMORY)
        builder_fail(&rewriter->builder, status);
    else /* a bad index, say: it may be in a branch that never runs, so it fails only if it does */
        rush_status_free(status);
    return status != NULL;
}
