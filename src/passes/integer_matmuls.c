/* torchao spells an int8 linear layer as a product of plain integers, which it scales afterwards.
 * An integer is a quantized value of scale 1, and once it is called that, the weights stay narrow
 * and the integer kernels apply. */
#include "passes/passes.h"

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

bool recover_integer_matmuls(Rewriter *r, Node *node) {
    Builder *b = &r->builder;
    Value *y = node->output_count ? node->outputs[0] : NULL;
    if (!y || !dtype_is_float(y->dtype) || y->dtype == RUSH_F64)
        return true;
    if (node->op == &op_matmul && integer_weights(node))
        return replace(r, y, multiply(b, node, node->inputs[0], node->inputs[2]));

    /* `_int_mm` sums in int32, and is then cast. */
    const Node *matmul = node->op == &op_convert ? produced_by(node->inputs[0], &op_matmul) : NULL;
    Value *x = integer_weights(matmul) ? cast_from_int8(matmul->inputs[0]) : NULL;
    if (!x || matmul->inputs[2] || matmul->outputs[0]->dtype != RUSH_I32)
        return true;
    return replace(r, y, build_convert(b, multiply(b, matmul, as_quantized(b, x), NULL), y->dtype));
}
