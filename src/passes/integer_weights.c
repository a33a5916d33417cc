/* Finds quantized weights that torchao spells as plain arithmetic on integers, before folding makes
 * floats of them. */
#include "ops/element.h"
#include "passes/passes.h"

#include <math.h>

/* ---- Products of integers, which are scaled afterwards ----
 *
 * An integer is a quantized value of scale 1, and once it is called that, the weights stay narrow
 * and the integer kernels apply. */

/* The int8 value that `x` is a cast of, or NULL. */
static Value *cast_from_int8(const Value *x) {
    const Node *cast = produced_by(x, &op_convert);
    return cast && cast->inputs[0]->dtype == RUSH_I8 ? cast->inputs[0] : NULL;
}

/* The constant int8 matrix, or its transpose, that a matmul casts for its second operand. */
static Value *integer_weights(const Node *matmul) {
    Value *weights = matmul ? cast_from_int8(matmul->inputs[1]) : NULL;
    const Node *transpose = produced_by(weights, &op_permute);
    return weights && weights->rank == 2 && (transpose ? transpose->inputs[0] : weights)->data
               ? weights
               : NULL;
}

static Value *as_quantized(Builder *b, Value *integers) {
    const int64_t whole[MAX_RANK] = {0};
    return build(b, &op_dequantize,
                 IN(integers, build_real(b, RUSH_F32, 1), build_int(b, RUSH_I32, 0)),
                 ATTRS(A_INT("min", INT8_MIN), A_INT("max", INT8_MAX),
                       A_INTS("block", whole, integers->rank)));
}

static Value *multiply(Builder *b, const Node *matmul, Value *x, Value *bias) {
    Value *weights = integer_weights(matmul);
    if (!rush_attr_int(matmul, "transpose_b"))
        weights = build_transpose(b, weights, 0, 1);
    weights = build_convert(b, as_quantized(b, weights), x->dtype);
    b->origin = matmul->origin;
    return build(b, &op_matmul, IN(x, weights, bias), ATTRS(A_INT("transpose_b", 1)));
}

/* The `x` of `x + 128` or `x * 128` in int32, or NULL. */
static Value *without_128(const Value *y, const char *kind) {
    if (!y || y->dtype != RUSH_I32 || !node_is_kind(y->producer, &op_binary, kind))
        return NULL;
    const Value *number = y->producer->inputs[1];
    bool is_128 =
        number->data && number->rank == 0 && load_real(number->data, number->dtype, 0) == 128;
    return is_128 ? y->producer->inputs[0] : NULL;
}

/* Exported on a CPU with VNNI, x @ w is uint8(x + 128) @ w - 128 * w.sum(0). This finds x. */
static Value *unshifted(const Node *matmul, const Value *excess) {
    const Node *widen = produced_by(matmul->inputs[0], &op_convert);
    const Node *narrow = widen ? produced_by(widen->inputs[0], &op_convert) : NULL;
    const Node *sum = produced_by(without_128(excess, "mul"), &op_reduce);
    if (!narrow || narrow->outputs[0]->dtype != RUSH_U8 || !node_is_kind(sum, &op_reduce, "sum") ||
        cast_from_int8(sum->inputs[0]) != integer_weights(matmul) ||
        rush_attr_int(matmul, "transpose_b"))
        return NULL;
    const rush_attr *axes = rush_attr_find(sum, "axes");
    return axes->count == 1 && axes->ints[0] == 0
               ? cast_from_int8(without_128(narrow->inputs[0], "add"))
               : NULL;
}

/* `_int_mm` sums in int32, and is then cast. */
static Value *recover_product(Builder *b, const Node *node) {
    if (node->op == &op_matmul && integer_weights(node))
        return multiply(b, node, node->inputs[0], node->inputs[2]);
    const Value *sums = node->op == &op_convert ? node->inputs[0] : NULL;
    const Node *sub =
        sums && node_is_kind(sums->producer, &op_binary, "sub") ? sums->producer : NULL;
    const Node *matmul = produced_by(sub ? sub->inputs[0] : sums, &op_matmul);
    if (!integer_weights(matmul) || matmul->inputs[2] || matmul->outputs[0]->dtype != RUSH_I32)
        return NULL;
    Value *x = sub ? unshifted(matmul, sub->inputs[1]) : cast_from_int8(matmul->inputs[0]);
    return x ? multiply(b, matmul, as_quantized(b, x), NULL) : NULL;
}

/* ---- dequantize_affine, decomposed ---- */

/* The constant that `x` is, but for a reshape; or NULL. */
static Value *reshaped_constant(Value *x) {
    x = produced_by(x, &op_reshape) ? x->producer->inputs[0] : x;
    return x && x->data ? x : NULL;
}

static bool are_scales(const Value *constant) {
    for (int64_t i = 0, count = ELEMENTS(constant); i < count; i++) {
        float scale = (float)load_real(constant->data, constant->dtype, i);
        if (!isnormal(scale) || scale < 0)
            return false;
    }
    return true;
}

/* The matrix `(q - zero_point) * scale`, computed as [N, K] or as [N, blocks, block]. */
static Value *recover_matrix(Builder *b, const Node *node) {
    const Value *y = node->outputs[0];
    const Node *mul = node->op == &op_reshape ? node->inputs[0]->producer : node;
    const Node *sub = node_is_kind(mul, &op_binary, "mul") ? mul->inputs[0]->producer : NULL;
    if (y->rank != 2 || !node_is_kind(sub, &op_binary, "sub"))
        return NULL;
    Value *q = reshaped_constant(cast_from_int8(sub->inputs[0]));
    Value *zero_points = reshaped_constant(cast_from_int8(sub->inputs[1]));
    Value *scales = reshaped_constant(mul->inputs[1]);
    const Value *blocks = sub->inputs[0];
    if (!q || !zero_points || !scales || !SAME_SHAPE(q, y) || ELEMENTS(q) == 0 || blocks->rank < 2)
        return NULL;
    Value each_block = *blocks;
    int64_t block = blocks->shape[blocks->rank - 1];
    each_block.shape[blocks->rank - 1] = 1;
    if (!SAME_SHAPE(sub->inputs[1], &each_block) || !SAME_SHAPE(mul->inputs[1], &each_block) ||
        q->shape[1] % block != 0 || !are_scales(scales))
        return NULL;
    /* With no range, type_quantization takes the one that the integers have. */
    return build(b, &op_dequantize,
                 IN(q, build_convert(b, scales, RUSH_F32), build_convert(b, zero_points, RUSH_I32)),
                 ATTRS(A_INTS("block", ((int64_t[]){1, block}), 2)));
}

bool recover_integer_weights(Rewriter *r, Node *node) {
    Builder *b = &r->builder;
    Value *y = node->output_count == 1 ? node->outputs[0] : NULL;
    if (!y || !dtype_is_float(y->dtype) || y->dtype == RUSH_F64)
        return true;
    Value *recovered = recover_product(b, node);
    recovered = recovered ? recovered : recover_matrix(b, node);
    return !recovered || replace(r, y, build_convert(b, recovered, y->dtype));
}
