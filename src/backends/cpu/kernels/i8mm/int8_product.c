/* Exact 8-bit products by smmla, which multiplies two rows by two columns over a depth of eight.
 *
 * Rows are encoded in pairs, eight bytes of each in turn. The weights are zipped into that form as
 * they are loaded, which costs four instructions beside 24 and lets them keep their one layout. */
#include "backends/cpu/kernels/int8/byte_tile.h"

enum { PAIRS = 6, VECS = 2 }; /* a block is 12 rows by 8 columns */

static size_t paired_tile_bytes(const Int8Weights *weights, int64_t rows) {
    return tile_bytes(weights, rows + rows % 2);
}

/* A last row that is alone is paired with itself. What lies past the depth meets zero weights. */
static void encode(Int8Encoder *encoder, const Int8Rows *rows, void *memory) {
    assert(int8_rows_fit(rows, encoder->weights) && is_aligned(memory));
    ByteTile *tile = memory;
    const uint8x16_t flip = vdupq_n_u8(start_tile(tile, encoder->weights, rows));
    const Int8Rows in = *rows;
    for (int64_t r = 0; r < in.count; r += 2) {
        const uint8_t *upper = (const uint8_t *)in.first + r * in.stride;
        const uint8_t *lower = r + 1 < in.count ? upper + in.stride : upper;
        uint8_t *to = tile->bytes + r * tile->stride;
        for (int64_t k = 0; k < in.depth; k += 16, to += 32) {
            uint64x2_t a = (uint64x2_t)(vld1q_u8(upper + k) ^ flip);
            uint64x2_t b = (uint64x2_t)(vld1q_u8(lower + k) ^ flip);
            vst1q_u8(to, (uint8x16_t)vzip1q_u64(a, b));
            vst1q_u8(to + 16, (uint8x16_t)vzip2q_u64(a, b));
        }
    }
}

#define EACH_PAIR UNROLL for (int64_t p = 0; p < pairs; p++)
#define EACH_VECTOR UNROLL for (int64_t v = 0; v < VECS; v++)

/* For each pair of rows and each vector of columns, its first two columns and its last two. */
typedef int32x4_t Squares[PAIRS][VECS][2];

INLINE void multiply_eight(Squares squares, const uint8_t *x, int64_t stride, const int8_t *w,
                           const int pairs, const bool has_second_quad) {
    int8x16_t columns[VECS][2];
    EACH_VECTOR {
        VecInt first = ints_load(w + 16 * v);
        VecInt second = has_second_quad ? ints_load(w + INT8_QUAD_BYTES + 16 * v) : (VecInt){0};
        columns[v][0] = (int8x16_t)vzip1q_s32(first, second);
        columns[v][1] = (int8x16_t)vzip2q_s32(first, second);
    }
    EACH_PAIR {
        int8x16_t rows = vld1q_s8((const int8_t *)x + 2 * p * stride);
        EACH_VECTOR {
            squares[p][v][0] = vmmlaq_s32(squares[p][v][0], rows, columns[v][0]);
            squares[p][v][1] = vmmlaq_s32(squares[p][v][1], rows, columns[v][1]);
        }
    }
}

INLINE void multiply_block(const ByteTile *tile, int64_t row, const Int8Weights *weights,
                           int64_t column, int32_t *sums, const int pairs) {
    const int64_t stride = tile->stride;
    const uint8_t *x = tile->bytes + row * stride;
    const int8_t *w = column_weights(weights, column);
    Squares squares;
    EACH_PAIR EACH_VECTOR squares[p][v][0] = squares[p][v][1] = vdupq_n_s32(0);
    for (int64_t left = weights->quads / 2; left; left--, x += 16, w += 2 * INT8_QUAD_BYTES) {
        __builtin_prefetch(w + INT8_PREFETCH_BYTES);
        __builtin_prefetch(w + INT8_PREFETCH_BYTES + INT8_QUAD_BYTES);
        multiply_eight(squares, x, stride, w, pairs, true);
    }
    if (weights->quads % 2)
        multiply_eight(squares, x, stride, w, pairs, false);

    const int32_t *totals = (const int32_t *)weights->facts + column;
    UNROLL for (int64_t r = 0; r < 2 * pairs; r++) {
        if (r == 2 * pairs - 1 && row + r == tile->rows)
            break;
        EACH_VECTOR {
            int64x2_t left = (int64x2_t)squares[r / 2][v][0];
            int64x2_t right = (int64x2_t)squares[r / 2][v][1];
            VecBits products = (VecBits)(r % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
            VecBits rest = (VecBits)zero_point_part(tile, row + r, totals + v * LANES);
            ints_store(sums + (row + r) * INT8_SUMS_STRIDE + v * LANES, (VecInt)(products + rest));
        }
    }
}

static void multiply(const void *memory, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *sums) {
    assert(int8_span_fits(weights, first, count) && is_aligned(sums));
    const ByteTile *tile = memory;
    for (int64_t done = 0; done < count * INT8_PANEL; done += VECS * LANES)
        for (int64_t row = 0; row < tile->rows; row += 2 * PAIRS) {
            const int64_t left = (tile->rows - row + 1) / 2;
            UNROLL for (int pairs = 1; pairs <= PAIRS; pairs++) {
                if (pairs == (left < PAIRS ? left : PAIRS))
                    multiply_block(tile, row, weights, first * INT8_PANEL + done, sums + done,
                                   pairs);
            }
        }
}

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {
    .facts = DERIVED_COLUMN_TOTALS,
    .facts_bytes = facts_bytes,
    .survey = survey,
    .tile_bytes = paired_tile_bytes,
    .encode = encode,
    .multiply = multiply,
    .rows = 2 * PAIRS,
};
