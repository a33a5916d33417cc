/* Finds quantized weights that torchao spells as plain arithmetic on integers, before folding makes
 * floats of them. */
#include "ops/element.h"
#include "passes/passes.h"

#include <math.h>

/* ---- Products of integers, which are scaled afterwards ----
 *
 * An integer is a quantized value of scale 1, and once it is called that, the weights stay narrow
 * and the integer kernels apply. */

static bool is_int8(const Value *value) {
    return value->dtype == RUSH_I8;
}

static bool is_int8_matrix(const Value *value) {
    return is_int8(value) && value->rank == 2 &&
           matches(value, EITHER(CONSTANT(NULL), NODE(permute, CONSTANT(NULL))));
}

static bool is_int32(const Value *value) {
    return value->dtype == RUSH_I32;
}

static Value *as_quantized(Builder *b, Value *integers) {
    const int64_t whole[MAX_RANK] = {0};
    return build(b, &op_dequantize,
                 IN(integers, build_real(b, RUSH_F32, 1), build_int(b, RUSH_I32, 0)),
                 ATTRS(A_INT("min", INT8_MIN), A_INT("max", INT8_MAX),
                       A_INTS("block", whole, integers->rank)));
}

static Value *multiply(Builder *b, const Node *matmul, Value *x, Value *weights) {
    if (!rush_attr_int(matmul, "transpose_b"))
        weights = build_transpose(b, weights, 0, 1);
    weights = build_convert(b, as_quantized(b, weights), x->dtype);
    b->origin = matmul->origin;
    return build(b, &op_matmul, IN(x, weights, matmul->inputs[2]), ATTRS(A_INT("transpose_b", 1)));
}

static bool sums_rows(const Value *sum) {
    const Attr *axes = rush_attr_find(sum->producer, "axes");
    return axes->count == 1 && axes->ints[0] == 0;
}

static Value *recover_product(Builder *b, const Value *y) {
    Value *x = NULL, *weights = NULL, *sums = NULL, *bytes = NULL;
    const Term *w = NODE(convert, ANY_THAT(is_int8_matrix, &weights));
    if (matches(y, NODE(matmul, ANY(&x), w, IGNORED)))
        return multiply(b, y->producer, x, weights);

    /* `_int_mm` sums in int32, and is then cast. */
    const Term *integers = NODE(convert, ANY_THAT(is_int8, &x));
    if (matches(y, NODE(convert, NAMED(&sums, WHERE(is_int32, NODE(matmul, integers, w, NULL))))))
        return multiply(b, sums->producer, as_quantized(b, x), weights);

    /* Exported on a CPU with VNNI, x @ w is uint8(x + 128) @ w - 128 * w.sum(0). */
    const Term *shifted = WHERE(is_int32, BINARY("add", integers, NUMBER(128)));
    const Term *unsigned_x = NODE(convert, NAMED(&bytes, NODE(convert, shifted)));
    const Term *product = NAMED(&sums, WHERE(is_int32, NODE(matmul, unsigned_x, w, NULL)));
    const Term *excess = BINARY("mul", WHERE(sums_rows, KIND(reduce, "sum", w)), NUMBER(128));
    if (matches(y, NODE(convert, BINARY("sub", product, excess))) && bytes->dtype == RUSH_U8 &&
        !rush_attr_int(sums->producer, "transpose_b"))
        return multiply(b, sums->producer, as_quantized(b, x), weights);
    return NULL;
}

/* ---- dequantize_affine, decomposed ---- */

#define RESHAPED(name) EITHER(NODE(reshape, CONSTANT(name)), CONSTANT(name))

static bool are_scales(const Value *constant) {
    for (int64_t i = 0, count = ELEMENTS(constant); i < count; i++) {
        float scale = (float)load_real(constant->data, constant->dtype, i);
        if (!isnormal(scale) || scale < 0)
            return false;
    }
    return true;
}

/* The matrix `(q - zero_point) * scale`, computed as [N, K] or as [N, blocks, block]. */
static Value *recover_matrix(Builder *b, const Value *y) {
    Value *q = NULL, *zero_points = NULL, *scales = NULL;
    Value *blocks = NULL, *offsets = NULL, *factors = NULL; /* the same, as they are combined */
    const Term *integers = NAMED(&blocks, NODE(convert, RESHAPED(&q)));
    const Term *zeros = NAMED(&offsets, NODE(convert, RESHAPED(&zero_points)));
    const Term *reals =
        BINARY("mul", BINARY("sub", integers, zeros), NAMED(&factors, RESHAPED(&scales)));
    if (y->rank != 2 || !matches(y, EITHER(reals, NODE(reshape, reals))) || !is_int8(q) ||
        !is_int8(zero_points) || !SAME_SHAPE(q, y) || ELEMENTS(q) == 0 || blocks->rank < 2)
        return NULL;
    Value each_block = *blocks;
    int64_t block = blocks->shape[blocks->rank - 1];
    each_block.shape[blocks->rank - 1] = 1;
    if (!SAME_SHAPE(offsets, &each_block) || !SAME_SHAPE(factors, &each_block) ||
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
    Value *recovered = recover_product(b, y);
    recovered = recovered ? recovered : recover_matrix(b, y);
    return !recovered || replace(r, y, build_convert(b, recovered, y->dtype));
}
