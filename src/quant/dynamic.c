/* `dynamic`: a linear layer's weights become int8, and each row of its input is quantized over its
 * own range as the model runs. */
#include "passes/block_weights.h"
#include "quant/scheme.h"
#include "quant/weights.h"

#include <float.h>

/* The least or greatest of each row and 0. */
static Value *extreme(Builder *b, const char *kind, Value *x) {
    Attrs attrs = ATTRS(A_TEXT("kind", kind), A_INT("axes", x->rank - 1), A_INT("keepdim", 1));
    return build_by(b, kind, build(b, &op_reduce, IN(x), attrs), 0);
}

static Value *round_rows(Builder *b, Value *x) {
    Value *low = extreme(b, "min", x), *high = extreme(b, "max", x);
    Value *scale = build_by(b, "div", build_binary(b, "sub", high, low), UINT8_MAX);
    scale = build_by(b, "max", scale, FLT_MIN);
    Value *steps = build_unary(b, "neg", build_binary(b, "div", low, scale));
    Value *zero_point = build_convert(b, build_unary(b, "round", steps), RUSH_I32);
    /* A row with NaN or infinity has such a scale, and so gives NaN instead of failing the run. */
    zero_point = build_by(b, "min", build_by(b, "max", zero_point, 0), UINT8_MAX);

    int64_t block[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        block[axis] = axis < x->rank - 1;
    Attr max = A_INT("max", UINT8_MAX), rows = A_INTS("block", block, x->rank);
    Value *integers =
        build(b, &op_quantize, IN(x, scale, zero_point), ATTRS(A_INT("dtype", RUSH_U8), max, rows));
    return build(b, &op_dequantize, IN(integers, scale, zero_point), ATTRS(max, rows));
}

static bool quantize_linear(Rewriter *r, Node *node) {
    if (node->op != &op_matmul || !matrix_of(node) || node->inputs[0]->data ||
        keeps_float(r->user, node) || cancels_an_offset(&r->builder, node))
        return true;
    Builder *b = &r->builder;
    Value *weights = quantize_rows(b, node->inputs[1]);
    if (!weights)
        return true;
    Value *x = round_rows(b, build_convert(b, node->inputs[0], RUSH_F32));
    return replace(r, node->outputs[0], build_linear_like(b, node, x, weights));
}

Status quantize_dynamic(void *user, Graph *graph) {
    Recipe *recipe = user;
    TRY(rewrite(recipe->arena, graph, balance_features, recipe));
    TRY(rewrite(recipe->arena, graph, quantize_embedding, recipe));
    return rewrite(recipe->arena, graph, quantize_linear, recipe);
}
