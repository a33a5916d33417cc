/* Operators on a matrix of narrow integers that has a scale and a zero point for each block. */
#include "ops/blocks.h"

#include "ops/kernel.h"

#include <float.h>

static Status check_matrix(const Node *node) {
    const Value *q = node->inputs[BLOCK_INTEGERS];
    int64_t bits = rush_attr_int(node, "bits"), block = rush_attr_int(node, "block");
    REQUIRE(bits == 4 || bits == 8, "weights have 4 or 8 bits, not %" PRId64, bits);
    REQUIRE(block > 0 && block <= MAX_ELEMENTS, "a block cannot have %" PRId64 " weights", block);
    REQUIRE(q->rank == 2, "the weights are %s, not a matrix", SHAPE_TEXT(q));
    TRY(check_dtype(q, 1 << RUSH_U8));
    TRY(check_dtype(node->inputs[BLOCK_SCALES], 1 << RUSH_F16 | 1 << RUSH_F32));
    TRY(check_dtype(node->inputs[BLOCK_ZERO_POINTS], 1 << RUSH_U8));
    int64_t blocks[] = {q->shape[0], quant_block_count(&block, &q->shape[1], 1)};
    TRY(check_shape(node->inputs[BLOCK_SCALES], "scale", blocks, 2));
    return check_shape(node->inputs[BLOCK_ZERO_POINTS], "zero point", blocks, 2);
}

static void dequantize_row(const Node *node, const Evaluation *e, int64_t row, double *to) {
    const Tensor *scales = e->in[BLOCK_SCALES];
    int64_t depth = e->in[BLOCK_INTEGERS]->shape[1], block = rush_attr_int(node, "block");
    const uint8_t *q = e->in[BLOCK_INTEGERS]->data, *zero_points = e->in[BLOCK_ZERO_POINTS]->data;
    int mask = (1 << rush_attr_int(node, "bits")) - 1;
    for (int64_t first = 0, at = row * scales->shape[1]; first < depth; first += block, at++) {
        float scale = (float)get_real(scales, at);
        for (int64_t k = first; k < min_int(first + block, depth); k++)
            to[k] = (float)((q[row * depth + k] & mask) - (zero_points[at] & mask)) * scale;
    }
}

static Status block_matmul_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *q = node->inputs[BLOCK_INTEGERS];
    const Value *bias = node->inputs[BLOCK_BIAS];
    int64_t x_block = rush_attr_int(node, "x_block");
    TRY(check_matrix(node));
    TRY(check_dtype(x, 1 << RUSH_F32));
    TRY(bias ? check_dtype(bias, 1 << RUSH_F32) : NULL);
    REQUIRE(x_block >= 0 && x_block <= MAX_ELEMENTS, "a block cannot have %" PRId64 " elements",
            x_block);
    REQUIRE(x->rank >= 1 && sizes_agree(x->shape[x->rank - 1], q->shape[1]),
            "%s cannot be multiplied by the transpose of %s", SHAPE_TEXT(x), SHAPE_TEXT(q));
    set_type_of(out, x);
    out->shape[out->rank - 1] = q->shape[0];
    return check_shape(bias, "bias", q->shape, 1);
}

static void round_block(double *x, int64_t count) {
    float peak = 0;
    for (int64_t i = 0; i < count; i++)
        peak = fmaxf(peak, fabsf((float)x[i]));
    float scale = fmaxf(peak / INT8_MAX, FLT_MIN);
    for (int64_t i = 0; i < count; i++)
        x[i] = (double)rintf((float)x[i] / scale) * scale;
}

static Status block_matmul_reference(const Node *node, const Evaluation *e) {
    const Tensor *q = e->in[BLOCK_INTEGERS], *bias = e->in[BLOCK_BIAS], *y = e->out[0];
    int64_t rows = shape_elements(y->shape, y->rank - 1), columns = q->shape[0];
    int64_t depth = q->shape[1], x_block = rush_attr_int(node, "x_block");
    double *x = widen(e->arena, e->in[0]), *weights = ARENA_NEW(e->arena, double, depth);
    if (!x || !weights)
        return out_of_memory();
    for (int64_t i = 0; x_block && i < rows; i++)
        for (int64_t k = 0; k < depth; k += x_block)
            round_block(x + i * depth + k, min_int(x_block, depth - k));
    for (int64_t j = 0; j < columns; j++) {
        dequantize_row(node, e, j, weights);
        for (int64_t i = 0; i < rows; i++)
            put_real(y, i * columns + j,
                     dot_product(x + i * depth, weights, depth) + (bias ? get_real(bias, j) : 0));
    }
    return NULL;
}

const Op op_block_matmul = {
    .name = "block_matmul",
    .flags = OP_HEAVY | OP_NO_QUANT,
    ARITY(5, 1),
    .optional_inputs = 1 << BLOCK_BIAS,
    .attrs = ATTR_SPECS({"bits", ATTR_INT}, {"block", ATTR_INT}, {"x_block", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_DEQUANTIZES}, {TRAIT_ROUNDS_TO_BYTES, .with = "x_block"}),
    .infer = block_matmul_infer,
    .reference = block_matmul_reference,
    .multiplies = matrix_multiplies,
};

static Status block_index_infer(const Node *node, Value *out) {
    const Value *indices = node->inputs[0];
    TRY(check_matrix(node));
    TRY(check_dtype(indices, INDICES));
    REQUIRE(indices->rank < MAX_RANK, "a tensor has at most %d axes", MAX_RANK);
    set_type(out, RUSH_F32, indices->shape, indices->rank);
    out->shape[out->rank++] = node->inputs[BLOCK_INTEGERS]->shape[1];
    return NULL;
}

static Status block_index_reference(const Node *node, const Evaluation *e) {
    int64_t size = e->in[BLOCK_INTEGERS]->shape[0], depth = e->in[BLOCK_INTEGERS]->shape[1];
    double *row = ARENA_NEW(e->arena, double, depth);
    if (!row)
        return out_of_memory();
    for (int64_t i = 0, count = ELEMENTS(e->in[0]); i < count; i++) {
        int64_t index = get_int(e->in[0], i);
        TRY(check_row_index(index, size, rush_attr_int(node, "wrap")));
        dequantize_row(node, e, index < 0 ? index + size : index, row);
        for (int64_t k = 0; k < depth; k++)
            put_real(e->out[0], i * depth + k, row[k]);
    }
    return NULL;
}

Status check_row_index(int64_t index, int64_t size, bool wrap) {
    REQUIRE(index >= (wrap ? -size : 0) && index < size,
            "index %" PRId64 " is out of range for axis 0, of size %" PRId64, index, size);
    return NULL;
}

const Op op_block_index = {
    .name = "block_index",
    .flags = OP_NO_QUANT,
    ARITY(4, 1),
    .attrs = ATTR_SPECS({"bits", ATTR_INT}, {"block", ATTR_INT}, {"wrap", ATTR_INT}),
    .traits = TRAITS({TRAIT_DEQUANTIZES | TRAIT_LOOKS_UP, .inputs = ~1U}),
    .infer = block_index_infer,
    .reference = block_index_reference,
};
