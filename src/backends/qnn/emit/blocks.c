/* A product with weights in blocks. The HTP keeps them at their own width, and widens them to
 * float16 as it multiplies. */
#include "emit/operators.h"

#include <math.h>

/* The HTP rounds scales to float16, which below this keeps too few bits even of the largest. */
#define LEAST_SCALE 0x1p-15

/* Rows of 4-bit numbers take two to a byte, and each starts on a new one. */
static HtpTensor packed(OnnxEmitter *e, const uint8_t *numbers, Shape shape, int64_t bits) {
    int64_t length = shape.sizes[shape.rank - 1], rows = shape_volume(shape) / length;
    int64_t bytes = shape.sizes[shape.rank - 1] = divide_up(length * bits, 8);
    void *data;
    HtpTensor tensor = constant(e, PLAIN(RUSH_U8), shape, &data);
    for (int64_t row = 0; data && numbers && row < rows; row++)
        for (int64_t k = 0; k < length; k++)
            ((uint8_t *)data)[row * bytes + k * bits / 8] |=
                (uint8_t)((numbers[row * length + k] & ((1 << bits) - 1)) << k * bits % 8);
    return tensor;
}

static const void *row_major(OnnxEmitter *e, Arena *arena, size_t input) {
    const void *data = constant_in_layout(e->node->inputs[input], NULL, arena);
    e->onnx.failed |= !data;
    return data;
}

static HtpTensor scales_of(OnnxEmitter *e, Arena *arena) {
    const rush_value *scales = e->node->inputs[BLOCK_SCALES];
    const void *stored = row_major(e, arena, BLOCK_SCALES);
    void *data;
    HtpTensor tensor = constant(e, PLAIN(RUSH_F32), shape_of(scales), &data);
    double largest = 0;
    for (int64_t i = 0, count = ELEMENTS(scales); stored && i < count; i++) {
        double scale = host->load(stored, scales->dtype, i);
        largest = fmax(largest, fabs(scale));
        if (data)
            ((float *)data)[i] = (float)scale;
    }
    if (largest > 0 && largest < LEAST_SCALE)
        refuse(e, "its weights are too small for the HTP's float16 scales");
    return tensor;
}

/* Those in the middle of the range go without saying, which spares half a bit for each weight. */
static HtpTensor zero_points_of(OnnxEmitter *e, Arena *arena, int64_t bits) {
    const rush_value *zero_points = e->node->inputs[BLOCK_ZERO_POINTS];
    const uint8_t *numbers = row_major(e, arena, BLOCK_ZERO_POINTS);
    for (int64_t i = 0, count = ELEMENTS(zero_points); numbers && i < count; i++)
        if (numbers[i] != 1 << (bits - 1))
            return packed(e, numbers, shape_of(zero_points), bits);
    return ABSENT;
}

HtpTensor emit_block_matmul(OnnxEmitter *e) {
    const rush_node *node = e->node;
    const int64_t *shape = node->inputs[BLOCK_INTEGERS]->shape;
    int64_t bits = rush_attr_int(node, "bits"), columns = shape[0], depth = shape[1];
    int64_t block = min_int(rush_attr_int(node, "block"), depth);
    for (size_t i = BLOCK_INTEGERS; i <= BLOCK_ZERO_POINTS; i++)
        if (!node->inputs[i]->data)
            return refuse(e, "the weights must be constants");
    if (rush_attr_int(node, "x_block"))
        return refuse(e, "the HTP does not round an input in blocks");
    if (block % 8 != 0 || depth % block != 0)
        return refuse(e, "the HTP needs whole blocks of weights, and a multiple of 8 in each");

    Arena arena = {0};
    const uint8_t *integers = e->onnx.discards ? NULL : row_major(e, &arena, BLOCK_INTEGERS);
    HtpTensor weights = packed(e, integers, SHAPE(columns, depth / block, block), bits);
    HtpTensor scales = scales_of(e, &arena), zero_points = zero_points_of(e, &arena, bits);
    arena_release(&arena);

    HtpTensor x = reshape(e, first_factor(e), SHAPE(1, ELEMENTS(node->inputs[0]) / depth, depth));
    HtpTensor y =
        apply(e, "com.microsoft.MatMulNBits", e->result, IN(x, weights, scales, zero_points),
              ATTRIBUTES(INT("K", depth), INT("N", columns), INT("bits", bits),
                         INT("block_size", block)));
    if (node->inputs[BLOCK_BIAS])
        y = apply(e, "Add", e->result, IN(y, operand(e, BLOCK_BIAS)), NULL);
    return reshape(e, y, shape_of(node->outputs[0]));
}
