#include "passes/block_weights.h"

#include "ops/element.h"

Value *matrix_of(const Node *node) {
    bool linear = node->op == &op_matmul && rush_attr_int(node, "transpose_b");
    bool embedding =
        node->op == &op_index && node->input_count == 2 && !rush_attr_int(node, "axis");
    Value *matrix = linear || embedding ? node->inputs[linear] : NULL;
    return matrix && matrix->rank == 2 && ELEMENTS(matrix) > 0 ? matrix : NULL;
}

static Value *blank_matrix(Builder *b, Dtype dtype, int64_t rows, int64_t columns) {
    void *data = arena_data(b->arena, (size_t)(rows * columns) * rush_dtype_size(dtype));
    return data ? build_constant(b, dtype, (int64_t[]){rows, columns}, 2, data)
                : builder_fail(b, out_of_memory());
}

bool block_matrix_allocate(Builder *b, BlockMatrix *m, const int64_t shape[2], Dtype scale_dtype) {
    int64_t blocks = (shape[1] + m->block - 1) / m->block;
    m->integers = blank_matrix(b, RUSH_U8, shape[0], shape[1]);
    m->scales = blank_matrix(b, scale_dtype, shape[0], blocks);
    m->zero_points = blank_matrix(b, RUSH_U8, shape[0], blocks);
    return !b->status;
}

static Value *as_float(Builder *b, Value *x) {
    return x ? build_convert(b, x, RUSH_F32) : NULL;
}

static Value *build_with_blocks(Builder *b, const Node *node, const BlockMatrix *m) {
    Attr bits = A_INT("bits", m->bits), block = A_INT("block", m->block);
    if (node->op == &op_index)
        return build(b, &op_block_index,
                     IN(node->inputs[1], m->integers, m->scales, m->zero_points),
                     ATTRS(bits, block, *rush_attr_find(node, "wrap")));
    Value *x = as_float(b, node->inputs[0]), *bias = as_float(b, node->inputs[2]);
    return build(b, &op_block_matmul, IN(x, m->integers, m->scales, m->zero_points, bias),
                 ATTRS(bits, block));
}

bool replace_with_blocks(Rewriter *r, Node *node, Value *result) {
    Builder *b = &r->builder;
    Value *old = node->outputs[0];
    if (old->dtype != RUSH_F32) {
        result = build(b, &op_convert, IN(result), ATTRS(A_INT("dtype", real_dtype(old))));
        result->dtype = old->dtype;
        result->quant = old->quant;
    }
    return replace(r, old, result);
}

/* ---- Weights that were quantized before they were exported ---- */

/* The 8-bit constant that a matrix is, or that a 16-bit model widens to make it. */
static const Value *quantized_source(const Value *matrix) {
    while (produced_by(matrix, &op_convert) && !matrix->quant && dtype_is_float(matrix->dtype) &&
           matrix->dtype != RUSH_F64)
        matrix = matrix->producer->inputs[0];
    return matrix->data && matrix->quant && rush_dtype_size(matrix->dtype) == 1 ? matrix : NULL;
}

/* Whether the integers and the zero points all lie within 15 of the `least` of them. */
static bool fits_4_bits(const Quant *quant, int64_t *least) {
    int64_t most = quant->max;
    *least = quant->min;
    for (size_t i = 0; i < quant->count; i++) {
        *least = quant->zero_points[i] < *least ? quant->zero_points[i] : *least;
        most = quant->zero_points[i] > most ? quant->zero_points[i] : most;
    }
    return most - *least < 16;
}

static int64_t block_along(const Value *weights, int axis) {
    int64_t block = weights->quant->block[axis];
    return block && block < weights->shape[axis] ? block : weights->shape[axis];
}

/* What the integer kernels multiply by: symmetric int8, with at most a scale for each row. */
static bool is_plain_int8(const Value *weights) {
    bool plain = weights->dtype == RUSH_I8 && block_along(weights, 1) == weights->shape[1];
    for (size_t i = 0; plain && i < weights->quant->count; i++)
        plain = weights->quant->zero_points[i] == 0;
    return plain;
}

static Dtype narrowest_exact(const Quant *quant) {
    for (size_t i = 0; i < quant->count; i++) {
        uint16_t half;
        store_real(&half, RUSH_F16, 0, quant->scales[i]);
        if (load_real(&half, RUSH_F16, 0) != quant->scales[i])
            return RUSH_F32;
    }
    return RUSH_F16;
}

static void restate(Builder *b, BlockMatrix *m, const Value *weights) {
    const Quant *quant = weights->quant;
    int64_t least;
    m->bits = fits_4_bits(quant, &least) ? 4 : 8;
    m->block = block_along(weights, 1);
    if (!block_matrix_allocate(b, m, weights->shape, narrowest_exact(quant)))
        return;
    const uint8_t *from = weights->data;
    uint8_t *integers = (uint8_t *)m->integers->data;
    for (int64_t i = 0, count = ELEMENTS(weights); i < count; i++)
        integers[i] = (uint8_t)(from[i] - least);
    int64_t blocks = m->scales->shape[1], sharing_rows = block_along(weights, 0);
    for (int64_t i = 0, count = ELEMENTS(m->scales); i < count; i++) {
        int64_t at = i / blocks / sharing_rows * blocks + i % blocks;
        store_real((void *)m->scales->data, m->scales->dtype, i, quant->scales[at]);
        store_int((void *)m->zero_points->data, RUSH_U8, i, quant->zero_points[at] - least);
    }
}

/* True of a look-up that only copies, and of a product for the int8 kernels. */
static bool is_narrow_already(const Node *node, const Value *weights) {
    if (node->op == &op_index)
        return quant_equal(node->outputs[0]->quant, weights->quant);
    int64_t least;
    return is_plain_int8(weights) &&
           (node->inputs[0]->quant || !fits_4_bits(weights->quant, &least));
}

bool keep_weights_narrow(Rewriter *r, Node *node) {
    const Value *matrix = matrix_of(node), *weights = matrix ? quantized_source(matrix) : NULL;
    if (!weights || (weights == matrix && is_narrow_already(node, weights)) ||
        (takes_only_blocks(r->user) && node->inputs[node->op == &op_index]->quant))
        return true;
    Builder *b = &r->builder;
    BlockMatrix *m = memo_for(r, weights, sizeof *m);
    if (m && !m->integers)
        restate(b, m, weights);
    Value *result = b->status ? NULL : build_with_blocks(b, node, m);
    char reason[REASON_BYTES];
    /* What such a backend refuses is better left to `cpu` narrow than widened at every call. */
    if (b->status ||
        !(takes_only_blocks(r->user) || placement_accepts(r->user, 0, result->producer, reason)))
        return true;
    return replace_with_blocks(r, node, result);
}
