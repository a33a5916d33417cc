/* A rotated layer is the input times its gains, a rotation, and a product with weights in blocks.
 * Spelled out so, it keeps what rotating and calibrating gained, and its input is not rounded. */
#include "ops/element.h"
#include "ops/rotated.h"
#include "passes/block_weights.h"
#include "passes/passes.h"

#include <math.h>

/* Float16 moves a scale by a 4,000th, where it holds the largest well. */
static Value *narrow_scales(Builder *b, Value *scales) {
    float largest = 0;
    for (int64_t i = 0, count = ELEMENTS(scales); i < count; i++)
        largest = fmaxf(largest, fabsf(((const float *)scales->data)[i]));
    return largest >= 0x1p-12F && largest <= 0x1p15F
               ? build_like(b, scales, &(Value){.dtype = RUSH_F16})
               : scales;
}

static void restate(Builder *b, const Node *node, BlockMatrix *m) {
    const Value *weights = node->inputs[ROTATED_WEIGHTS];
    int64_t bits = rush_attr_int(node, "bits"), columns = rush_attr_int(node, "columns");
    int64_t depth = round_up(rush_attr_int(node, "depth"), ROTATED_BLOCK);
    *m = (BlockMatrix){.bits = bits == 4 ? 4 : 8, .block = ROTATED_BLOCK};
    if (!block_matrix_allocate(b, m, (int64_t[]){columns, depth}, RUSH_F32))
        return;
    int zero = bits == 6 ? 128 : rotated_zero(bits);
    memset((void *)m->zero_points->data, zero, BYTES(m->zero_points));
    for (int64_t row = 0; row < columns; row++) {
        uint8_t *codes = (uint8_t *)m->integers->data + row * depth;
        rotated_unpack_codes(codes, (float *)m->scales->data + row * depth / ROTATED_BLOCK,
                             (const uint8_t *)weights->data +
                                 row / ROTATED_PANEL * weights->shape[1],
                             row % ROTATED_PANEL, bits, depth);
        for (int64_t k = 0; k < depth; k++)
            codes[k] += zero - rotated_zero(bits);
    }
    m->scales = narrow_scales(b, m->scales);
}

/* The rotation of a group of this length, which is symmetric: its first `rows` and `columns`. */
static Value *rotation_matrix(Builder *b, int64_t rows, int64_t columns) {
    float *matrix = arena_data(b->arena, (size_t)(rows * columns) * sizeof *matrix);
    for (int64_t i = 0; matrix && i < rows; i++) {
        float row[ROTATED_GROUP] = {0};
        row[i] = 1;
        rotate_group(row, round_up(max_int(rows, columns), ROTATED_BLOCK));
        memcpy(matrix + i * columns, row, (size_t)columns * sizeof *row);
    }
    return build_constant(b, RUSH_F32, (int64_t[]){rows, columns}, 2, matrix);
}

/* Groups of `length` from `first` up to `end` of each row, which each become `rotated` long. */
static Value *rotate_part(Builder *b, Value *rows, int64_t first, int64_t end, int64_t length,
                          int64_t rotated) {
    Value *part = build_slice(b, rows, 1, SIZE(first), SIZE(end), SIZE(1));
    part = build_reshape(b, part, (Size[]){SIZE(-1), SIZE(length)}, 2);
    part = build(b, &op_matmul, IN(part, rotation_matrix(b, rotated, length), NULL),
                 ATTRS(A_INT("transpose_b", true)));
    return build_reshape(b, part, (Size[]){SIZE(rows->shape[0]), SIZE(-1)}, 2);
}

/* The rows come out `depth` long: with their padding on the way in, and without on the way back. */
static Value *rotate_rows(Builder *b, Value *x, int64_t depth) {
    int64_t length = x->shape[x->rank - 1],
            whole = min_int(length, depth) / ROTATED_GROUP * ROTATED_GROUP;
    Value *rows = build_reshape(b, x, (Size[]){SIZE(-1), SIZE(length)}, 2);
    Value *most = whole ? rotate_part(b, rows, 0, whole, ROTATED_GROUP, ROTATED_GROUP) : NULL;
    Value *rest =
        whole < length ? rotate_part(b, rows, whole, length, length - whole, depth - whole) : NULL;
    return most && rest ? build(b, &op_concat, IN(most, rest), ATTRS(A_INT("axis", 1)))
           : most       ? most
                        : rest;
}

static Value *build_product(Builder *b, Value *rows, const BlockMatrix *m, Value *bias) {
    return build(b, &op_block_matmul, IN(rows, m->integers, m->scales, m->zero_points, bias),
                 ATTRS(A_INT("bits", m->bits), A_INT("block", m->block)));
}

bool spell_out_rotations(Rewriter *r, Node *node) {
    bool looks_up = node->op == &op_rotated_index;
    if ((!looks_up && (node->op != &op_rotated_matmul || node->inputs[ROTATED_EXPERTS])) ||
        !takes_only_blocks(r->user) || !SHAPE_KNOWN(node->outputs[0]) ||
        ELEMENTS(node->outputs[0]) == 0)
        return true;
    Builder *b = &r->builder;
    BlockMatrix *m = memo_for(r, node->inputs[ROTATED_WEIGHTS], sizeof *m);
    if (m && !m->integers)
        restate(b, node, m);
    if (b->status)
        return true;
    Value *x = node->inputs[0], *gains = node->inputs[ROTATED_GAINS], *y, *product;
    if (looks_up) { /* It follows the product that it may be tied to. */
        Value *rows = build(
            b, &op_block_index, IN(x, m->integers, m->scales, m->zero_points),
            ATTRS(A_INT("bits", m->bits), A_INT("block", m->block), *rush_attr_find(node, "wrap")));
        y = build_binary(b, "mul", rotate_rows(b, rows, gains->shape[0]), gains);
        product = build_product(b, rows, m, NULL);
    } else {
        Value *rows = rotate_rows(b, build_binary(b, "mul", x, gains), m->integers->shape[1]);
        y = product = build_product(b, rows, m, node->inputs[ROTATED_BIAS]);
    }
    Size shape[MAX_RANK];
    sizes_of(b, node->outputs[0], shape);
    y = build_reshape(b, y, shape, node->outputs[0]->rank);
    char reason[REASON_BYTES];
    if (b->status || !placement_accepts(r->user, 0, product->producer, reason))
        return true;
    return replace(r, node->outputs[0], y);
}
