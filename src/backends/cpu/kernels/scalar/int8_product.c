/* Portable 8-bit products. Floats are what every processor multiplies fast, and they hold a sum of
 * up to INT8_FLOAT_TERMS exactly. A tile is its rows less their zero points. */
#include "backends/cpu/kernels/int8/elementwise.h"
#include "backends/cpu/kernels/int8/wide.h"
#include "backends/cpu/kernels/isa.h"

typedef struct FloatTile {
    int64_t rows, depth;
    float values[];
} FloatTile;

static size_t facts_bytes(const Int8Weights *weights) {
    (void)weights;
    return 0;
}

static void survey(const Int8Weights *weights, void *facts) {
    (void)weights;
    (void)facts;
}

static size_t tile_bytes(const Int8Weights *weights, int64_t rows) {
    return align_up(sizeof(FloatTile) + (size_t)(weights->quads * 4 * rows) * sizeof(float), 64);
}

static void encode(Int8Encoder *encoder, const Int8Rows *rows, void *memory) {
    assert(int8_rows_fit(rows, encoder->weights) && is_aligned(memory));
    (void)encoder;
    FloatTile *tile = memory;
    *tile = (FloatTile){rows->count, rows->depth};
    for (int64_t r = 0; r < rows->count; r++) {
        Map widen = {
            .a = {rows->flip ? RUSH_I8 : RUSH_U8, rows->zero_points[r * rows->step], 1, 0, 0, NULL},
            .y = FLOAT_CODING};
        ISA_NAME(int8_elementwise_kernels)
            .map(&widen, tile->values + r * rows->depth,
                 (const uint8_t *)rows->first + r * rows->stride, NULL, rows->depth);
    }
}

/* Adds the terms from `k` on, of the rows from `first` on. */
static void add_piece(const FloatTile *tile, int64_t first, int64_t k, Int8Weights weights,
                      int64_t panel, int32_t *sums) {
    Int8Rows rows = {.first = tile->values + first * tile->depth + k,
                     .count = min_int(INT8_ROWS, tile->rows - first),
                     .depth = min_int(INT8_FLOAT_TERMS, tile->depth - k),
                     .stride = tile->depth};
    float piece[INT8_ROWS][INT8_SUMS_STRIDE];
    weights.data += k * INT8_PANEL;
    ISA_NAME(wide_product_kernels).multiply_floats(&rows, &weights, panel, 1, (float *)piece);
    for (int64_t r = 0; r < rows.count; r++, sums += INT8_SUMS_STRIDE)
        for (int n = 0; n < INT8_PANEL; n++)
            sums[n] += (int32_t)piece[r][n];
}

static void multiply(const void *memory, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *sums) {
    assert(int8_span_fits(weights, first, count) && is_aligned(sums));
    const FloatTile *tile = memory;
    for (int64_t r = 0; r < tile->rows; r++)
        memset(sums + r * INT8_SUMS_STRIDE, 0, (size_t)count * INT8_PANEL * sizeof *sums);
    for (int64_t r = 0; r < tile->rows; r += INT8_ROWS)
        for (int64_t k = 0; k < tile->depth; k += INT8_FLOAT_TERMS)
            for (int64_t p = 0; p < count; p++)
                add_piece(tile, r, k, *weights, first + p,
                          sums + r * INT8_SUMS_STRIDE + p * INT8_PANEL);
}

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {
    DERIVED_NOTHING, facts_bytes, survey, tile_bytes, encode, multiply, INT8_ROWS};
