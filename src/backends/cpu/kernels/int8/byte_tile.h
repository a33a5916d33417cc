/* What the 8-bit products share on the sets that multiply bytes as they are.
 *
 * The sum of (x - zero point) * w is that of x * w, less the zero point times the sum of w. Either
 * part may wrap around 32 bits, since the whole fits. */
#pragma once

#include "backends/cpu/kernels/int8/dot.h"
#include "backends/cpu/kernels/int8/product.h"

enum { LINE = 64 };

/* The rows are as dots_add takes them, and end in zeros. */
typedef struct ByteTile {
    const uint8_t *first; /* of `bytes`, unless the rows are read where they lie */
    int64_t rows, stride;
    Int8Ahead *ahead;
    bool uniform;                       /* all rows have one zero point */
    int32_t zero_points[INT8_MAX_ROWS]; /* flipped as the rows are */
    _Alignas(LINE) uint8_t bytes[];
} ByteTile;

INLINE int64_t panel_bytes(const Int8Weights *weights) {
    return weights->quads * INT8_QUAD_BYTES;
}

/* The first quad of the columns from `column` to the end of its panel. */
INLINE const int8_t *column_weights(const Int8Weights *weights, int64_t column) {
    return weights->data + column / INT8_PANEL * panel_bytes(weights) + column % INT8_PANEL * 4;
}

/* ---- The weights' facts: the sum of each column ---- */

static inline size_t facts_bytes(const Int8Weights *weights) {
    return (size_t)weights->panels * INT8_PANEL * sizeof(int32_t);
}

static inline void survey(const Int8Weights *weights, void *facts) {
    static const int8_t ones[8] = {1, 1, 1, 1};
    for (int64_t column = 0; column < weights->panels * INT8_PANEL; column += LANES) {
        const int8_t *w = column_weights(weights, column);
        Dots sums = dots_of((VecInt){0});
        for (int64_t q = 0; q < weights->quads; q++, w += INT8_QUAD_BYTES)
            sums = dots_add(sums, ones, ints_load(w));
        ints_store((int32_t *)facts + column, dots_total(sums));
    }
}

/* What a row's zero point adds to the sums of LANES columns, whose facts are `totals`. */
INLINE VecInt zero_point_part(const ByteTile *tile, int64_t row, const int32_t *totals) {
    return (VecInt)((VecBits)ints_load(totals) * (uint32_t)-tile->zero_points[row]);
}

/* ---- Encoding ---- */

/* Room to copy in whole pieces, and an odd number of lines, to spread the rows over the cache. */
INLINE int64_t row_stride(const Int8Weights *weights) {
    return ((4 * weights->quads + 2 * LINE - 1) / LINE | 1) * LINE;
}

static inline size_t tile_bytes(const Int8Weights *weights, int64_t rows) {
    return sizeof(ByteTile) + (size_t)(rows * row_stride(weights));
}

/* All but the bytes. Returns what flips those. */
INLINE uint8_t start_tile(ByteTile *tile, const Int8Weights *weights, const Int8Rows *rows) {
    tile->first = tile->bytes;
    tile->rows = rows->count;
    tile->stride = row_stride(weights);
    tile->uniform = rows->step == 0;
    for (int64_t r = 0; r < rows->count; r++)
        tile->zero_points[r] = rows->zero_points[r * rows->step] + rows->flip - DOT_FLIP;
    return rows->flip ^ DOT_FLIP;
}

static inline void encode_rows(Int8Encoder *encoder, const Int8Rows *rows, void *memory) {
    typedef uint8_t Piece __attribute__((vector_size(LANES == 4 ? 16 : 32), aligned(1), may_alias));
    ByteTile *tile = memory;
    const uint8_t flip = start_tile(tile, encoder->weights, rows);
    const Int8Rows in = *rows;
    const int64_t stride = tile->stride;
    for (int64_t r = 0; r < in.count; r++) {
        const uint8_t *from = (const uint8_t *)in.first + r * in.stride;
        uint8_t *to = tile->bytes + r * stride;
        for (int64_t k = 0; k < in.depth; k += (int64_t)sizeof(Piece))
            *(Piece *)(to + k) = *(const Piece *)(from + k) ^ flip;
        memset(to + in.depth, 0, 4);
    }
}
