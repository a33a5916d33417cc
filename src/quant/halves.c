/* A static scheme measures and rounds float32 values. So a 16-bit model is first made to compute in
 * float32, between casts at its inputs and outputs. */
#include "quant/scheme.h"

/* A state that is written in place keeps its type, or each call would cast all of it. */
static bool widen(Rewriter *r, Node *node) {
    if (node->op->flags & OP_OVERWRITES || !wide_form(r, node))
        return true;
    widen_node(r, node);
    return false;
}

/* A narrowing moves past views, until it meets the widening that undoes it. */
static bool drop_round_trip(Rewriter *r, Node *node) {
    Value *wide = NULL;
    if ((!node->op->view && node->op != &op_convert) || !dtype_is_half(node->inputs[0]->dtype) ||
        !matches(node->inputs[0], NODE(convert, ANY(&wide))) || wide->dtype != RUSH_F32)
        return true;
    Builder *b = &r->builder;
    Value *old = node->outputs[0];
    if (node->op->view) {
        wide = build_again(b, node, IN(wide));
        memcpy(wide->shape, old->shape, sizeof old->shape);
    } else if (!dtype_is_float(old->dtype)) {
        return true;
    }
    return replace(r, old, build_convert(b, wide, old->dtype));
}

Status widen_halves(void *arena, Graph *graph) {
    TRY(rewrite(arena, graph, widen, NULL));
    return rewrite(arena, graph, drop_round_trip, NULL);
}
