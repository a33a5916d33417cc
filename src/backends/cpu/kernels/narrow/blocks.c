/* Weights are unpacked in registers, so memory only ever sees them narrow. Each lane is a column.
 */
#include "backends/cpu/kernels/narrow/blocks.h"

#include "backends/cpu/kernels/narrow/dots.h"
#include "backends/cpu/kernels/vec_math.h"

#include <float.h>

enum { VECTORS = BLOCK_PANEL / LANES, BLOCK_WORDS = X_BLOCK / 8 };
/* One vector across leaves registers for more rows to share the unpacking. */
enum { ROUNDED_ROWS = VECTORS == 1 ? 3 * BLOCK_TILE_ROWS : BLOCK_TILE_ROWS };
/* A single row waits on memory, and the processor's own prefetcher stops at each page. */
enum { PREFETCH_WORDS = 512 };

/* ---- Reading weights ---- */

INLINE VecBits load_words(const uint32_t *from) {
    return (VecBits)vec_load((const float *)from);
}

/* Of the columns from `first` on. `at` counts the blocks of all the panels. */
INLINE Vec load_scales(const BlockWeights *w, int64_t at, int first) {
    int64_t index = at * BLOCK_PANEL + first;
    return w->half_scales ? vec_load_f16((const uint16_t *)w->scales + index)
                          : vec_load((const float *)w->scales + index);
}

INLINE VecInt load_zero_points(int bits, const BlockWeights *w, int64_t at, int first) {
    const uint8_t *from = w->zero_points + at * (BLOCK_PANEL * bits / 8) + first * bits / 32 * 4;
    VecBits offsets, words = {0}; /* in bits, from there */
    UNROLL for (int i = 0; i < LANES; i++) offsets[i] = first * bits % 32 + i * bits;
    UNROLL for (unsigned i = 0; i < (LANES * bits + 31U) / 32; i++) {
        uint32_t word;
        memcpy(&word, from + i * sizeof word, sizeof word);
        words |= (VecBits)(offsets / 32 == i) & word;
    }
    return (VecInt)(words >> offsets % 32) & ((1 << bits) - 1);
}

INLINE void store_tile(int rows, const BlockProduct *p, int64_t row, Vec sums[][VECTORS]) {
    int64_t columns = p->weights->columns;
    UNROLL for (int64_t v = 0; v < VECTORS; v++) {
        int64_t column = p->panel * BLOCK_PANEL + v * LANES;
        int64_t count = columns - column < LANES ? columns - column : LANES;
        if (count <= 0)
            break;
        Vec bias = p->bias ? vec_load_part(p->bias + column, count) : (Vec){0};
        UNROLL for (int r = 0; r < rows; r++)
            vec_store_part(p->y + (row + r) * columns + column, sums[r][v] + bias, count);
    }
}

/* Calls tile(rows, ...) with a constant number of rows. */
#define EACH_TILE(tile, p, first, ...)                                                             \
    do {                                                                                           \
        int64_t row = (first);                                                                     \
        for (; row + BLOCK_TILE_ROWS <= (p)->rows; row += BLOCK_TILE_ROWS)                         \
            tile(BLOCK_TILE_ROWS, p, row, ##__VA_ARGS__);                                          \
        for (; row < (p)->rows; row++)                                                             \
            tile(1, p, row, ##__VA_ARGS__);                                                        \
    } while (0)

/* ---- 8-bit activations ---- */

INLINE void round_block(RoundedBlock *to, const float *from) {
    Vec peaks = {0}, sums = {0};
    UNROLL for (int i = 0; i < X_BLOCK; i += LANES) peaks =
        vec_max(vec_abs(vec_load(from + i)), peaks);
    float peak = vec_largest(peaks);
    float scale = peak / INT8_MAX > FLT_MIN ? peak / INT8_MAX : FLT_MIN;
    int32_t integers[X_BLOCK];
    UNROLL for (int i = 0; i < X_BLOCK; i += LANES) {
        Vec steps = vec_round(vec_load(from + i) / scale);
        VecInt whole = vec_to_int(vec_max(steps, vec_splat(-INT8_MAX)));
        memcpy(integers + i, &whole, sizeof whole);
        sums += steps; /* which carries a NaN to the result */
    }
    UNROLL for (int i = 0; i < X_BLOCK; i += 16) {
        typedef int8_t SignedBytes __attribute__((vector_size(16)));
        int32_t __attribute__((vector_size(64))) wide;
        memcpy(&wide, integers + i, sizeof wide);
        SignedBytes x = __builtin_convertvector(wide, SignedBytes);
        x = __builtin_shufflevector(x, x, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
        memcpy(to->integers + i, &x, sizeof x);
    }
    to->scale = scale;
    to->sum = vec_sum(sums);
}

static void round_row(RoundedBlock *to, const float *from, int64_t depth) {
    assert(depth >= 0);
    for (; depth >= X_BLOCK; depth -= X_BLOCK, from += X_BLOCK)
        round_block(to++, from);
    if (depth) {
        float padded[X_BLOCK] = {0};
        round_block(to, memcpy(padded, from, (size_t)depth * sizeof *from));
    }
}

/* Each half of a lane takes 16 products of at most 15 * 127. */
INLINE void add_dots(int rows, NarrowDots dots[][VECTORS], const uint32_t *words,
                     const RoundedBlock *x, int64_t x_stride) {
    UNROLL for (int64_t quad = 0; quad < X_BLOCK / 4; quad++) {
        VecBits nibbles[VECTORS];
        UNROLL for (int64_t v = 0; v < VECTORS; v++) nibbles[v] =
            load_words(words + quad / 2 * BLOCK_PANEL + v * LANES) >> quad % 2 * 4 & 0x0f0f0f0f;
        UNROLL for (int r = 0; r < rows; r++) {
            int32_t four;
            memcpy(&four, x[r * x_stride].integers + 4 * quad, sizeof four);
            UNROLL for (int v = 0; v < VECTORS; v++) dots[r][v] =
                dots_add(dots[r][v], nibbles[v], four + (VecInt){0});
        }
    }
}

INLINE void rounded_tile(int rows, const BlockProduct *p, int64_t row) {
    const BlockWeights *w = p->weights;
    const uint32_t *words = w->words + p->panel * w->column_words * BLOCK_PANEL;
    int64_t x_stride = w->column_words / BLOCK_WORDS, at = p->panel * w->blocks, done = 0;
    const RoundedBlock *x = (const RoundedBlock *)p->x + row * x_stride, *end = x + x_stride;
    Vec sums[ROUNDED_ROWS][VECTORS];
    memset(sums, 0, rows * sizeof sums[0]);
    for (; x < end; x++, words += (int64_t)BLOCK_WORDS * BLOCK_PANEL) {
        if (rows == 1) {
            UNROLL for (int64_t i = 0; i < BLOCK_WORDS; i++)
                __builtin_prefetch(words + PREFETCH_WORDS + i * BLOCK_PANEL);
        }
        NarrowDots dots[ROUNDED_ROWS][VECTORS] = {0};
        add_dots(rows, dots, words, x, x_stride);
        UNROLL for (int v = 0; v < VECTORS; v++) {
            Vec scale = load_scales(w, at, v * LANES);
            Vec zero = vec_from_int(load_zero_points(4, w, at, v * LANES));
            UNROLL for (int r = 0; r < rows; r++) {
                const RoundedBlock *block = x + r * x_stride;
                Vec exact =
                    vec_fma(-zero, vec_splat(block->sum), vec_from_int(dots_total(dots[r][v])));
                sums[r][v] = vec_fma(exact * scale, vec_splat(block->scale), sums[r][v]);
            }
        }
        done += X_BLOCK;
        if (done == w->block) {
            done = 0;
            at++;
        }
    }
    store_tile(rows, p, row, sums);
}

static void multiply_rounded(const BlockProduct *p) {
    assert(p->panel * BLOCK_PANEL < p->weights->columns);
    assert(p->weights->bits == 4 && (p->weights->block % X_BLOCK == 0 || p->weights->blocks == 1));
    int64_t done = 0;
    for (; VECTORS == 1 && done + ROUNDED_ROWS <= p->rows; done += ROUNDED_ROWS)
        rounded_tile(ROUNDED_ROWS, p, done);
    EACH_TILE(rounded_tile, p, done);
}

/* ---- Float activations ---- */

/* Adds the first `count` weights of a word. A lone row takes turns among the tile's sums, so that
 * one addition need not wait for the last. */
INLINE void add_word(int rows, int bits, int count, Vec sums[][VECTORS], const uint32_t *words,
                     const VecInt *zero_points, const float *x, int64_t x_stride) {
    UNROLL for (int i = 0; i < 32 / bits; i++) {
        if (i == count)
            break;
        UNROLL for (int64_t v = 0; v < VECTORS; v++) {
            VecInt q = (VecInt)(load_words(words + v * LANES) >> i * bits) & ((1 << bits) - 1);
            Vec weight = vec_from_int(q - zero_points[v]);
            UNROLL for (int r = 0; r < rows; r++) {
                Vec *sum = &sums[rows == 1 ? i % BLOCK_TILE_ROWS : r][v];
                *sum = vec_accumulate(*sum, weight, vec_splat(x[r * x_stride + i]));
            }
        }
    }
}

INLINE void float_tile(int rows, const BlockProduct *p, int64_t row, int bits) {
    const BlockWeights *w = p->weights;
    const uint32_t *words = w->words + p->panel * w->column_words * BLOCK_PANEL;
    const float *x = (const float *)p->x + row * w->depth;
    int per_word = 32 / bits;
    Vec sums[BLOCK_TILE_ROWS][VECTORS] = {0};
    for (int64_t k = 0, at = p->panel * w->blocks; k < w->depth; at++) {
        int64_t end = k + w->block < w->depth ? k + w->block : w->depth;
        VecInt zero_points[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) zero_points[v] =
            load_zero_points(bits, w, at, v * LANES);
        Vec parts[BLOCK_TILE_ROWS][VECTORS] = {0};
        for (; k + per_word <= end; k += per_word, words += BLOCK_PANEL) {
            if (rows == 1)
                __builtin_prefetch(words + PREFETCH_WORDS);
            add_word(rows, bits, per_word, parts, words, zero_points, x + k, w->depth);
        }
        if (k < end)
            add_word(rows, bits, (int)(end - k), parts, words, zero_points, x + k, w->depth);
        k = end;
        UNROLL for (int v = 0; v < VECTORS; v++) {
            Vec scale = load_scales(w, at, v * LANES);
            UNROLL for (int r = 0; r < BLOCK_TILE_ROWS; r++) {
                Vec *sum = &sums[rows == 1 ? 0 : r][v];
                *sum = vec_fma(parts[r][v], scale, *sum);
            }
        }
    }
    store_tile(rows, p, row, sums);
}

static void multiply_floats(const BlockProduct *p) {
    assert(p->panel * BLOCK_PANEL < p->weights->columns);
    assert(p->weights->bits == 4 || p->weights->bits == 8);
    if (p->weights->bits == 4)
        EACH_TILE(float_tile, p, 0, 4);
    else
        EACH_TILE(float_tile, p, 0, 8);
}

const BlockKernels ISA_NAME(block_kernels) = {round_row, multiply_rounded, multiply_floats};
