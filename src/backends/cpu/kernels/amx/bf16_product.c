/* The matrix product with both operands rounded to bfloat16, and the sums in floats.
 *
 * A block of rows and then two panels at a time are converted in scratch, so the file keeps the
 * weights as every other processor reads them. */
#include "backends/cpu/kernels/amx/tiles.h"
#include "backends/cpu/kernels/float/gemm.h"
#include "backends/cpu/kernels/float/sweep.h"

enum {
    STEP = TILE_BYTES / 2,         /* the depth of a tile */
    MAX_DEPTH = 12 * STEP,         /* two converted panels take half of L1 */
    ROW_STRIDE = MAX_DEPTH + STEP, /* room to convert whole steps, and an odd number of lines */
    WIDTH = 2 * PANEL,
};

typedef uint16_t Halves __attribute__((vector_size(TILE_BYTES), aligned(2), may_alias));

typedef struct RoundedOperands {
    float sums[BLOCK_HEIGHT][WIDTH];
    Halves panels[2][MAX_DEPTH / 2]; /* each column has two neighbours in depth side by side */
    uint16_t rows[][ROW_STRIDE];
} RoundedOperands;

static size_t fit(GemmShape *shape, int64_t rows, int64_t columns, const Processor *processor) {
    (void)columns, (void)processor;
    shape->block_depth = STEP * even_block(divide_up(gemm_depth(shape), STEP), MAX_DEPTH / STEP);
    shape->block_rows = min_int(BLOCK_HEIGHT * divide_up(rows, BLOCK_HEIGHT), MAX_BLOCK_ROWS);
    return sizeof(RoundedOperands) + (size_t)shape->block_rows * sizeof(uint16_t[ROW_STRIDE]);
}

/* The first half is from `low`. */
INLINE Halves to_bf16(Vec low, Vec high) {
    return (Halves)_mm512_cvtne2ps_pbh(high, low);
}

/* The terms from `k` on, and then zeros. */
static void convert_row(uint16_t *to, const float *row, const GemmShape *shape, int64_t k,
                        int64_t depth) {
    for (int64_t run = k / shape->run_length, skip = k % shape->run_length; depth;
         run++, skip = 0) {
        const float *from = row + shape->run_offsets[run] + skip;
        int64_t count = min_int(depth, shape->run_length - skip);
        for (int64_t i = 0; i < count; i += STEP)
            *(Halves *)(to + i) = to_bf16(load_lanes(from + i, count - i),
                                          load_lanes(from + i + LANES, count - i - LANES));
        to += count;
        depth -= count;
    }
    *(Halves *)to = (Halves){0};
}

/* Likewise. Where taps are innermost, the channels are even, so no pair straddles two taps. */
INLINE void convert_panel_of(Halves *to, const Gemm *g, int64_t column, int64_t k, int64_t depth,
                             WeightFormat format) {
    const GemmShape *shape = g->shape;
    const void *panel = weights_plus(g->b, format, column * gemm_depth(shape));
    const int64_t taps = max_int(shape->inner_taps, 1), channels = gemm_depth(shape) / taps;
    int64_t tap = k / channels, channel = k % channels, pair = 0;
    for (; 2 * pair < depth; pair++, channel += 2) {
        if (channel == channels)
            tap++, channel = 0;
        int64_t at = (channel * taps + tap) * PANEL;
        Halves x = to_bf16(load_weights(panel, at, format),
                           2 * pair + 1 < depth ? load_weights(panel, at + taps * PANEL, format)
                                                : (Vec){0});
        to[pair] =
            __builtin_shufflevector(x, x, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8,
                                    24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
    for (; pair % TILE_HEIGHT; pair++)
        to[pair] = (Halves){0};
}

static void convert_panel(Halves *to, const Gemm *g, int64_t column, int64_t k, int64_t depth) {
    UNROLL for (WeightFormat format = 0; format < NO_FORMAT; format++) {
        if (weight_formats[format].layout == IN_PANELS && format == g->shape->format)
            convert_panel_of(to, g, column, k, depth, format);
    }
}

/* Adds one block of depth to a part of the product that the tiles hold. Its rows begin at `row` in
 * scratch. Those that it lacks are multiplied too, and not stored. */
static void add_square(const Gemm *part, int64_t row, int64_t k, int64_t depth) {
    static const float zeros[WIDTH];
    RoundedOperands *s = (RoundedOperands *)part->panel;
    const Quarters quarters = {.bottom = part->rows > TILE_HEIGHT, .right = part->columns > PANEL};
    EACH_QUARTER(TILE_LOAD, quarters, zeros, 0);
    for (int64_t i = 0; i < depth; i += STEP)
        MULTIPLY_QUARTERS(tdpbf16ps, quarters, s->rows[row] + i, sizeof s->rows[0],
                          s->panels[0] + i / 2, s->panels[1] + i / 2);
    EACH_QUARTER(TILE_STORE, quarters, s->sums, sizeof s->sums[0]);

    const Finish finish = k + depth == gemm_depth(part->shape) ? part->finish : (Finish){0};
    const int64_t rows = part->rows, columns = part->columns, stride = part->shape->c_stride;
    const float *before = k ? part->c : part->finish.bias ? part->finish.bias : zeros;
    float *c = part->c;
    for (int64_t r = 0; r < rows; r++, before += k ? stride : 0)
        for (int64_t j = 0; j < columns; j += LANES)
            finish_store(&finish, c, r * stride + j,
                         vec_fma(vec_load(s->sums[r] + j),
                                 load_gains(part->finish.gains, j, columns - j),
                                 load_lanes(before + j, columns - j)),
                         columns - j);
}

static void multiply_block(const Gemm *g) {
    const GemmShape *shape = g->shape;
    RoundedOperands *s = (RoundedOperands *)g->panel;
    const float *rows[MAX_BLOCK_ROWS];
    gemm_find_rows(rows, g, 0, g->rows);
    tiles_configure(BLOCK_HEIGHT, TILE_HEIGHT);
    for (int64_t k = 0, all = gemm_depth(shape); k < all; k += shape->block_depth) {
        const int64_t depth = min_int(shape->block_depth, all - k);
        for (int64_t r = 0; r < g->rows; r++)
            convert_row(s->rows[r], rows[r], shape, k, depth);
        for (int64_t column = 0; column < g->columns; column += WIDTH) {
            const int64_t columns = min_int(WIDTH, g->columns - column);
            for (int64_t j = 0; j < columns; j += PANEL)
                convert_panel(s->panels[j / PANEL], g, column + j, k, depth);
            for (int64_t r = 0; r < g->rows; r += BLOCK_HEIGHT) {
                Gemm part = gemm_part(g, r, min_int(BLOCK_HEIGHT, g->rows - r), column, columns);
                add_square(&part, r, k, depth);
            }
        }
    }
    TILE_RELEASE();
    finish_rows(&g->finish, g->c, shape->c_stride, g->rows, g->columns);
}

static void multiply(const Gemm *g) {
    assert(gemm_is_sound(g) && gemm_in_panels(g->shape) && g->panel);
    assert(g->shape->block_depth <= MAX_DEPTH && g->shape->block_rows >= BLOCK_HEIGHT);
    const int64_t block = BLOCK_HEIGHT * even_block(divide_up(g->rows, BLOCK_HEIGHT),
                                                    g->shape->block_rows / BLOCK_HEIGHT);
    for (int64_t row = 0; row < g->rows; row += block) {
        Gemm part = gemm_part(g, row, min_int(block, g->rows - row), 0, g->columns);
        multiply_block(&part);
    }
}

const GemmShortcut ISA_NAME(gemm_bf16) = {
    .name = "bf16_product",
    .rows = BLOCK_HEIGHT,
    .columns = WIDTH,
    .fit = fit,
    .multiply = multiply,
};
