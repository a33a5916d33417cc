/* An NPU rounds attention's scores and weights too, so they have to be values that calibration
 * can see. */
#include "quant/scheme.h"

/* Repeats each head of `x` for the query heads that share it. */
static Value *repeat_heads(Builder *b, Value *x, Value *query) {
    if (x->shape[1] == query->shape[1])
        return x;
    Size shape[MAX_RANK], heads = size_of(b, query, 1);
    sizes_of(b, x, shape);
    Size group = size_binary(b, "div_floor", heads, shape[1]);
    x = build_expand(b, build_unsqueeze(b, x, 2),
                     (Size[]){shape[0], shape[1], group, shape[2], shape[3]}, 5);
    return build_reshape(b, x, (Size[]){shape[0], heads, shape[2], shape[3]}, 4);
}

static Value *positions(Builder *b, Value *x) {
    return build(b, &op_iota, NO_INPUTS, ATTRS(attr_size(b, "count", size_of(b, x, 2))));
}

static Value *add_mask(Builder *b, Value *scores, Value *mask) {
    if (mask->dtype == RUSH_BOOL)
        mask = build(b, &op_select,
                     IN(mask, build_real(b, RUSH_F32, 0), build_real(b, RUSH_F32, MASK_FLOOR)),
                     NO_ATTRS);
    return build_binary(b, "add", scores, mask);
}

static bool spell_out(Rewriter *r, Node *node) {
    if (node->op != &op_attention || node->outputs[0]->dtype != RUSH_F32 ||
        keeps_float(r->user, node))
        return true;
    Builder *b = &r->builder;
    Value *q = node->inputs[0], *mask = node->inputs[3];
    Value *k = repeat_heads(b, node->inputs[1], q), *v = repeat_heads(b, node->inputs[2], q);
    q = build_binary(b, "mul", q, build_real(b, RUSH_F32, rush_attr_real(node, "scale")));
    Value *scores = build(b, &op_matmul, IN(q, k, NULL), ATTRS(A_INT("transpose_b", 1)));
    if (mask)
        scores = add_mask(b, scores, mask);
    if (rush_attr_int(node, "causal")) {
        Value *rows = build_unsqueeze(b, positions(b, q), 1);
        scores = add_mask(b, scores, build_binary(b, "le", positions(b, k), rows));
    }
    Value *weights = build(b, &op_softmax, IN(scores), ATTRS(A_INT("axis", 3)));
    return replace(r, node->outputs[0], build(b, &op_matmul, IN(weights, v, NULL), NO_ATTRS));
}

Status spell_out_attention(const Recipe *recipe, Graph *graph) {
    TRY(rewrite(recipe->arena, graph, spell_out, (void *)recipe));
    TRY(rewrite(recipe->arena, graph, fold_constants, NULL));
    return rewrite(recipe->arena, graph, merge_twins, NULL);
}
