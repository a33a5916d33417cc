/* Exact 8-bit products on AMX. Sixteen quads of a panel are a tile of weights as they lie. */
#include "backends/cpu/kernels/amx/tiles.h"
#include "backends/cpu/kernels/int8/byte_tile.h"

static int64_t step_quads(const Int8Weights *weights) {
    return min_int(weights->quads, TILE_HEIGHT);
}

/* A last step that is not whole reads the panel's last sixteen quads, so as to stay inside it.
 * The activations move to match, and zeros meet the weights that are read a second time. */
static void encode(Int8Encoder *encoder, const Int8Rows *rows, void *memory) {
    assert(int8_rows_fit(rows, encoder->weights) && is_aligned(memory));
    encode_rows(encoder, rows, memory);
    ByteTile *tile = memory;
    const int64_t quads = encoder->weights->quads, rest = quads % step_quads(encoder->weights);
    const VecInt kept =
        (VecInt){15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0} < (int32_t)rest;
    for (int64_t r = 0; rest && r < tile->rows; r++) {
        int32_t *last = (int32_t *)(tile->bytes + r * tile->stride) + quads - rest;
        ints_store(last, ints_load(last + rest - TILE_HEIGHT) & kept);
    }
}

/* The tiles load what the zero points add from the sums themselves: one row, if that serves all. */
static void start_sums(const ByteTile *tile, int64_t row, int64_t rows, const int32_t *totals,
                       int64_t columns, int32_t *sums) {
    for (int64_t r = 0; r < (tile->uniform ? 1 : rows); r++)
        for (int64_t column = 0; column < columns; column += LANES)
            ints_store(sums + r * INT8_SUMS_STRIDE + column,
                       zero_point_part(tile, row + r, totals + column));
}

static void multiply(const void *memory, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *all_sums) {
    assert(int8_span_fits(weights, first, count) && is_aligned(all_sums));
    const ByteTile *tile = memory;
    const int64_t quads = weights->quads, step = step_quads(weights), stride = tile->stride;
    const int64_t across = panel_bytes(weights), sums_stride = INT8_SUMS_STRIDE * sizeof(int32_t);
    const int64_t start_stride = tile->uniform ? 0 : sums_stride;
    for (int64_t row = 0; row < tile->rows; row += BLOCK_HEIGHT) {
        const int64_t rows = min_int(BLOCK_HEIGHT, tile->rows - row);
        const uint8_t *x = tile->bytes + row * stride;
        int32_t *sums = all_sums + row * INT8_SUMS_STRIDE;
        start_sums(tile, row, rows, (const int32_t *)weights->facts + first * INT8_PANEL,
                   count * INT8_PANEL, sums);
        tiles_configure(rows, step);
        for (int64_t panel = 0; panel < count; panel += 2, sums += 2 * INT8_PANEL) {
            const Quarters quarters = {.bottom = rows > TILE_HEIGHT, .right = panel + 1 < count};
            const int8_t *left = weights->data + (first + panel) * across;
            EACH_QUARTER(TILE_LOAD, quarters, sums, start_stride);
            for (int64_t q = 0; q < quads; q += step) {
                const int8_t *w = left + min_int(q, quads - step) * INT8_QUAD_BYTES;
                MULTIPLY_QUARTERS(tdpbusd, quarters, x + 4 * q, stride, w, w + across);
            }
            EACH_QUARTER(TILE_STORE, quarters, sums, sums_stride);
        }
    }
    TILE_RELEASE();
}

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {
    .facts = DERIVED_COLUMN_TOTALS,
    .facts_bytes = facts_bytes,
    .survey = survey,
    .tile_bytes = tile_bytes,
    .encode = encode,
    .multiply = multiply,
    .rows = BLOCK_HEIGHT,
};
