/* Exact 8-bit products in 16 bits, which is the widest product that WebAssembly sums. Its relaxed
 * product of bytes is exact only for 7 bits.
 *
 * A vector holds a quad of each of two columns, so each sum lies in two neighbouring lanes. A tile
 * is its rows less their zero points, in blocks of ROWS whose quads take turns. */
#include "backends/cpu/kernels/int8/product.h"
#include "backends/cpu/kernels/isa.h"

/* With the operands, the sums fill the registers that an engine has on x86. */
enum { ROWS = 4, COLUMNS = 4, QUAD = 4 * sizeof(int16_t) };

typedef struct WordTile {
    int64_t rows;
    _Alignas(64) uint8_t blocks[];
} WordTile;

static size_t facts_bytes(const Int8Weights *weights) {
    (void)weights;
    return 0;
}

static void survey(const Int8Weights *weights, void *facts) {
    (void)weights, (void)facts;
}

/* Rows are encoded two quads at a time. */
static size_t block_bytes(const Int8Weights *weights) {
    return (size_t)round_up(weights->quads, 2) * ROWS * QUAD;
}

static size_t tile_bytes(const Int8Weights *weights, int64_t rows) {
    return sizeof(WordTile) + (size_t)divide_up(rows, ROWS) * block_bytes(weights);
}

/* What follows a row's last activation meets weights of zero. */
static void encode(Int8Encoder *encoder, const Int8Rows *rows, void *memory) {
    assert(int8_rows_fit(rows, encoder->weights) && is_aligned(memory));
    WordTile *tile = memory;
    tile->rows = rows->count;
    const v128_t flip = wasm_i16x8_splat(rows->flip);
    for (int r = 0; r < rows->count; r++) {
        const uint8_t *from = (const uint8_t *)rows->first + r * rows->stride;
        uint8_t *to = tile->blocks + r / ROWS * block_bytes(encoder->weights) + r % ROWS * QUAD;
        v128_t zero_point =
            wasm_i16x8_splat((int16_t)(rows->zero_points[r * rows->step] + rows->flip));
        for (const uint8_t *end = from + rows->depth; from < end;
             from += 8, to += 2 * ROWS * QUAD) {
            v128_t x = wasm_i16x8_sub(wasm_u16x8_load8x8(from) ^ flip, zero_point);
            wasm_v128_store64_lane(to, x, 0);
            wasm_v128_store64_lane(to + ROWS * QUAD, x, 1);
        }
    }
}

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)

INLINE void add_quad(VecInt lanes[][2], const uint8_t *x, const int8_t *w, const int rows) {
    v128_t left = wasm_i16x8_load8x8(w), right = wasm_i16x8_load8x8(w + 8);
    EACH_ROW {
        v128_t quad = wasm_v128_load64_splat(x + r * QUAD);
        lanes[r][0] += wasm_i32x4_dot_i16x8(quad, left);
        lanes[r][1] += wasm_i32x4_dot_i16x8(quad, right);
    }
}

INLINE void multiply_block(const uint8_t *x, const int8_t *w, int quads, int32_t *sums,
                           const int rows) {
    VecInt lanes[ROWS][2] = {0};
    for (const uint8_t *end = x + quads * ROWS * QUAD; x != end;
         x += ROWS * QUAD, w += INT8_QUAD_BYTES) {
        __asm__("" : "+r"(x), "+r"(w)); /* or the loads lose their constant offsets */
        add_quad(lanes, x, w, rows);
    }
    EACH_ROW ints_store(sums + r * INT8_SUMS_STRIDE,
                        __builtin_shufflevector(lanes[r][0], lanes[r][1], 0, 2, 4, 6) +
                            __builtin_shufflevector(lanes[r][0], lanes[r][1], 1, 3, 5, 7));
}

static void multiply(const void *memory, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *sums) {
    assert(int8_span_fits(weights, first, count) && is_aligned(sums));
    const WordTile *tile = memory;
    const int quads = (int)weights->quads, height = (int)tile->rows;
    const int8_t *panels = weights->data + first * quads * INT8_QUAD_BYTES;
    for (int column = 0; column < (int)count * INT8_PANEL; column += COLUMNS) {
        const int8_t *w =
            panels + column / INT8_PANEL * quads * INT8_QUAD_BYTES + column % INT8_PANEL * 4;
        const uint8_t *x = tile->blocks;
        for (int row = 0; row < height; row += ROWS, x += block_bytes(weights)) {
            int32_t *to = sums + row * INT8_SUMS_STRIDE + column;
            UNROLL for (int rows = ROWS; rows > 0; rows--) {
                if (rows == ROWS ? height - row >= ROWS : height - row == rows)
                    multiply_block(x, w, quads, to, rows);
            }
        }
    }
}

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {
    DERIVED_NOTHING, facts_bytes, survey, tile_bytes, encode, multiply, 3 * ROWS};
