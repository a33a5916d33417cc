/* Operators on matrices of rotated narrow integers. */
#include "ops/rotated.h"

#include "ops/blocks.h"
#include "ops/kernel.h"

#include <float.h>

void rotate_group(float *x, int64_t length) {
    for (int64_t size = ROTATED_GROUP; size >= ROTATED_BLOCK; size /= 2) {
        if (!(length & size))
            continue;
        for (int64_t distance = 1; distance < size; distance *= 2)
            for (int64_t first = 0; first < size; first += 2 * distance)
                for (float *a = x + first; a < x + first + distance; a++) {
                    float sum = a[0] + a[distance];
                    a[distance] = a[0] - a[distance];
                    a[0] = sum;
                }
        for (int64_t i = 0; i < size; i++)
            *x++ *= 1 / sqrtf((float)size);
    }
}

/* Element k of a block is in byte k % 4 of a word, with those of its quad. */
static int code_at(const uint8_t *block, int64_t row, int64_t bits, int k) {
    enum { WORD_BYTES = 4 * ROTATED_PANEL };
    const uint8_t *bytes = block + 4 * row + k % 4;
    int64_t quad = k / 4;
    int low = bytes[quad / 2 * WORD_BYTES] >> quad % 2 * 4 & 15;
    if (bits == 6)
        return low | (bytes[(4 + quad / 4) * WORD_BYTES] >> quad % 4 * 2 & 3) << 4;
    return bits == 4 ? low : low | (bytes[(4 + quad / 2) * WORD_BYTES] >> quad % 2 * 4 & 15) << 4;
}

void rotated_unpack_codes(uint8_t *codes, float *scales, const uint8_t *panel, int64_t row,
                          int64_t bits, int64_t depth) {
    for (int64_t k = 0; k < depth; k += ROTATED_BLOCK) {
        const uint8_t *group = panel + rotated_bytes(bits, k / ROTATED_GROUP * ROTATED_GROUP);
        int64_t block = k % ROTATED_GROUP / ROTATED_BLOCK;
        unsigned multipliers = group[ROTATED_SCALE_BYTES + 4 * row + block / 2];
        *scales++ = (float)load_real(group, RUSH_BF16, row) *
                    (float)rotated_multiplier(multipliers >> block % 2 * 4 & 15);
        for (int i = 0; i < ROTATED_BLOCK; i++)
            *codes++ = (uint8_t)code_at(
                group + ROTATED_HEADER_BYTES + block * rotated_block_bytes(bits), row, bits, i);
    }
}

/* A group of a row, still rotated. */
static void unpack_group(float *to, const uint8_t *group, int64_t row, int64_t bits,
                         int64_t length) {
    uint16_t half;
    uint32_t multipliers;
    memcpy(&half, group + 2 * row, sizeof half);
    memcpy(&multipliers, group + ROTATED_SCALE_BYTES + 4 * row, sizeof multipliers);
    float scale = (float)load_real(&half, RUSH_BF16, 0);
    const uint8_t *block = group + ROTATED_HEADER_BYTES;
    for (; length > 0;
         length -= ROTATED_BLOCK, multipliers >>= 4, block += rotated_block_bytes(bits))
        for (int k = 0; k < ROTATED_BLOCK; k++)
            *to++ = (float)((code_at(block, row, bits, k) - rotated_zero(bits)) *
                            rotated_multiplier(multipliers & 15)) *
                    scale;
}

void rotated_unpack_row(float *to, const uint8_t *panel, int64_t row, int64_t bits, int64_t depth) {
    for (int64_t k = 0; k < depth; k += ROTATED_GROUP) {
        unpack_group(to + k, panel + rotated_bytes(bits, k), row, bits, rotated_length(depth, k));
        rotate_group(to + k, rotated_length(depth, k));
    }
}

/* The weights have a row for each panel, of each matrix in turn. */
static Status check_weights(const Node *node, int64_t matrices) {
    const Value *weights = node->inputs[ROTATED_WEIGHTS], *gains = node->inputs[ROTATED_GAINS];
    int64_t bits = rush_attr_int(node, "bits"), columns = rush_attr_int(node, "columns");
    int64_t depth = rush_attr_int(node, "depth");
    REQUIRE(bits == 4 || bits == 6 || bits == 8, "weights have 4, 6 or 8 bits, not %" PRId64, bits);
    REQUIRE(matrices > 0 && columns > 0 && depth > 0 &&
                shape_elements((int64_t[]){matrices, columns, depth}, 3) <= MAX_ELEMENTS,
            "the weights are empty, or too many");
    TRY(check_dtype(weights, 1 << RUSH_U8));
    TRY(check_dtype(gains, 1 << RUSH_F32));
    TRY(check_shape(gains, "gains", &depth, 1));
    return check_shape(
        weights, "weights",
        (int64_t[]){matrices * divide_up(columns, ROTATED_PANEL), rotated_bytes(bits, depth)}, 2);
}

static Status matmul_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *bias = node->inputs[ROTATED_BIAS];
    const Value *experts = node->inputs[ROTATED_EXPERTS];
    int64_t columns = rush_attr_int(node, "columns");
    TRY(check_weights(node, experts ? rush_attr_int(node, "matrices") : 1));
    TRY(check_dtype(x, 1 << RUSH_F32));
    TRY(bias ? check_dtype(bias, 1 << RUSH_F32) : NULL);
    TRY(experts ? check_dtype(experts, INDICES) : NULL);
    REQUIRE(x->rank >= 1 && sizes_agree(x->shape[x->rank - 1], rush_attr_int(node, "depth")),
            "%s cannot be multiplied by rows of %" PRId64, SHAPE_TEXT(x),
            rush_attr_int(node, "depth"));
    TRY(check_shape(experts, "experts", x->shape, x->rank - 1));
    set_type_of(out, x);
    out->shape[out->rank - 1] = columns;
    return check_shape(bias, "bias", &columns, 1);
}

Status rotated_check_experts(const int64_t *experts, int64_t count, int64_t matrices) {
    for (int64_t i = 0; i < count; i++)
        TRY(check_row_index(experts[i], matrices, false));
    return NULL;
}

/* In place, to 8 bits. What is not finite makes it all NaN. */
static void round_group(float *x, int64_t length) {
    float peak = 0;
    for (int64_t i = 0; i < length; i++)
        peak = isnan(peak) || fabsf(x[i]) <= peak ? peak : fabsf(x[i]);
    float scale = isfinite(peak) ? fmaxf(peak / INT8_MAX, FLT_MIN) : NAN;
    for (int64_t i = 0; i < length; i++)
        x[i] = rintf(x[i] * (1 / scale)) * scale;
}

static Status matmul_reference(const Node *node, const Evaluation *e) {
    const Tensor *weights = e->in[ROTATED_WEIGHTS], *bias = e->in[ROTATED_BIAS], *y = e->out[0];
    const int64_t *experts = e->in[ROTATED_EXPERTS] ? e->in[ROTATED_EXPERTS]->data : NULL;
    const float *gains = e->in[ROTATED_GAINS]->data;
    int64_t bits = rush_attr_int(node, "bits"), columns = rush_attr_int(node, "columns");
    int64_t depth = rush_attr_int(node, "depth"), padded = round_up(depth, ROTATED_BLOCK);
    int64_t rows = ELEMENTS(y) / columns, panels = divide_up(columns, ROTATED_PANEL);
    TRY(experts ? rotated_check_experts(experts, rows, weights->shape[0] / panels) : NULL);
    float *x = ARENA_NEW(e->arena, float, rows *padded), *w = ARENA_NEW(e->arena, float, padded);
    if (!x || !w)
        return out_of_memory();
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t k = 0; k < depth; k++)
            x[i * padded + k] = (float)get_real(e->in[0], i * depth + k) * gains[k];
        for (int64_t k = 0; k < depth; k += ROTATED_GROUP) {
            rotate_group(x + i * padded + k, rotated_length(depth, k));
            round_group(x + i * padded + k, rotated_length(depth, k));
        }
    }
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++) {
            int64_t panel = (experts ? experts[i] * panels : 0) + j / ROTATED_PANEL;
            const uint8_t *bytes = (const uint8_t *)weights->data + panel * weights->shape[1];
            bool unpacked = i > 0 && (!experts || experts[i] == experts[i - 1]);
            for (int64_t k = 0; !unpacked && k < depth; k += ROTATED_GROUP)
                unpack_group(w + k, bytes + rotated_bytes(bits, k), j % ROTATED_PANEL, bits,
                             rotated_length(depth, k));
            double sum = bias ? get_real(bias, j) : 0;
            for (int64_t k = 0; k < padded; k++)
                sum += (double)x[i * padded + k] * w[k];
            put_real(y, i * columns + j, sum);
        }
    return NULL;
}

static int matmul_cut_axis(const Node *node, size_t input, int axis) {
    if (axis == node->outputs[0]->rank - 1)
        return CUT_IMPOSSIBLE;
    return input == 0 || input == ROTATED_EXPERTS ? axis : CUT_NOTHING;
}

const Op op_rotated_matmul = {
    .name = "rotated_matmul",
    .flags = OP_HEAVY | OP_NO_QUANT,
    ARITY(5, 1),
    .optional_inputs = 1 << ROTATED_BIAS | 1 << ROTATED_EXPERTS,
    .attrs = ATTR_SPECS({"bits", ATTR_INT}, {"columns", ATTR_INT}, {"depth", ATTR_INT},
                        {"matrices", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_DEQUANTIZES | TRAIT_ROUNDS_TO_BYTES}),
    .infer = matmul_infer,
    .reference = matmul_reference,
    .cut_axis = matmul_cut_axis,
    .multiplies = matrix_multiplies,
};

static Status index_infer(const Node *node, Value *out) {
    const Value *indices = node->inputs[0];
    TRY(check_weights(node, 1));
    TRY(check_dtype(indices, INDICES));
    REQUIRE(indices->rank < MAX_RANK, "a tensor has at most %d axes", MAX_RANK);
    set_type(out, RUSH_F32, indices->shape, indices->rank);
    out->shape[out->rank++] = rush_attr_int(node, "depth");
    return NULL;
}

static Status index_reference(const Node *node, const Evaluation *e) {
    const Tensor *weights = e->in[ROTATED_WEIGHTS];
    const float *gains = e->in[ROTATED_GAINS]->data;
    int64_t size = rush_attr_int(node, "columns"), depth = rush_attr_int(node, "depth");
    float *row = ARENA_NEW(e->arena, float, round_up(depth, ROTATED_BLOCK));
    if (!row)
        return out_of_memory();
    for (int64_t i = 0, count = ELEMENTS(e->in[0]); i < count; i++) {
        int64_t index = get_int(e->in[0], i);
        TRY(check_row_index(index, size, rush_attr_int(node, "wrap")));
        index += index < 0 ? size : 0;
        rotated_unpack_row(
            row, (const uint8_t *)weights->data + index / ROTATED_PANEL * weights->shape[1],
            index % ROTATED_PANEL, rush_attr_int(node, "bits"), depth);
        for (int64_t k = 0; k < depth; k++)
            put_real(e->out[0], i * depth + k, row[k] * gains[k]);
    }
    return NULL;
}

const Op op_rotated_index = {
    .name = "rotated_index",
    .flags = OP_NO_QUANT,
    ARITY(3, 1),
    .attrs = ATTR_SPECS({"bits", ATTR_INT}, {"columns", ATTR_INT}, {"depth", ATTR_INT},
                        {"wrap", ATTR_INT}),
    .traits = TRAITS({TRAIT_DEQUANTIZES | TRAIT_LOOKS_UP, .inputs = 1 << ROTATED_WEIGHTS}),
    .infer = index_infer,
    .reference = index_reference,
};
