/* One level of Strassen's method: seven products of half the size, in place of eight.
 *
 * The halves are the even and the odd rows, the even and the odd panels, and the two ends of a
 * block of the depth. The sums of rows are made once for all panels. Those of weights are made by
 * the first tile that needs them, so the file holds nothing more.
 *
 * A result is the difference of products that include its neighbours', and takes on their rounding
 * errors. Where that would cost it more than a few bits, it is computed in the plain way. */
#include "backends/cpu/kernels/float/gemm.h"
#include "backends/cpu/kernels/float/sweep.h"
#include "backends/cpu/kernels/vec_math.h"

enum { PRODUCTS = 7, PAIR = 2 * PANEL, DEPTH_UNIT = 2 * LANES };
enum { TALL = TILE_ROWS, SHORT = TILE_ROWS - 1 };

/* Below these sizes the sums cost what the eighth product would. */
enum { MIN_ROWS = 96, MIN_COLUMNS = 128, MIN_DEPTH = 128 };
/* The products are larger than their difference, and so are their rounding errors. Stretches this
 * short make up for that. */
enum { MAX_STRETCH = 192 };

/* The seven sums of a block's rows take most of L2. */
static size_t fit(GemmShape *shape, int64_t rows, int64_t columns, const Processor *processor) {
    if (rows < MIN_ROWS || columns < MIN_COLUMNS || shape->run_length < MIN_DEPTH ||
        columns % PAIR || shape->run_length % DEPTH_UNIT)
        return 0;
    shape->block_depth =
        DEPTH_UNIT * even_block(shape->run_length / DEPTH_UNIT, MAX_STRETCH / DEPTH_UNIT);
    int64_t half = shape->block_depth / 2;
    int64_t pairs = (int64_t)(processor->l2_bytes / sizeof(float[PRODUCTS])) * 3 / 4 / half;
    pairs = min_int(max_int(pairs, 4L * TALL), MAX_BLOCK_ROWS / 2 - TALL);
    shape->block_rows = 2 * pairs;
    return sizeof(float) * (half * (PANEL + 2 * PAIR) + PRODUCTS * (pairs + TALL) * (PANEL + half));
}

/* Pairs of rows, over a stretch of their depth. Short tiles come first, and at least one is. */
typedef struct PairedRows {
    const Gemm *gemm;
    const float *rows[MAX_BLOCK_ROWS];
    int64_t pairs, tiles, short_tiles, padded_pairs;
    int64_t offset, start, half; /* where the stretch begins: in a row, and in the depth */
    bool last;                   /* of the stretches */
    int64_t panel_stride;        /* in the pair of panels that is being multiplied */
    float *widened;              /* [2][2 * half][PANEL], unless they are floats already */
    float *weights;              /* [half][PANEL] */
    float *results;              /* [PRODUCTS][padded_pairs][PANEL] */
    float *operands;             /* [PRODUCTS][tiles][half / LANES][a tile's pairs][LANES] */
} PairedRows;

INLINE int64_t tile_height(const PairedRows *b, int64_t tile) {
    return tile < b->short_tiles ? SHORT : TALL;
}

/* ---- The seven products ---- */

static void sum_rows(const PairedRows *b) {
    int64_t half = b->half, stride = b->padded_pairs * half, pair = 0;
    for (int64_t tile = 0; tile < b->tiles; tile++) {
        int64_t height = tile_height(b, tile);
        float *first = b->operands + pair * half;
        for (int64_t i = 0; i < height; i++, pair++) {
            const float *even = b->rows[2 * pair] + b->offset,
                        *odd = b->rows[2 * pair + 1] + b->offset;
            float *to = first + i * LANES;
            const float *const *next = b->rows + 2 * min_int(pair + 2, b->padded_pairs - 1);
            for (int64_t k = 0; k < half; k += LANES, to += height * LANES) {
                __builtin_prefetch(next[0] + b->offset + 2 * k);
                __builtin_prefetch(next[1] + b->offset + 2 * k);
                Vec a11 = vec_load(even + k), a12 = vec_load(even + half + k);
                Vec a21 = vec_load(odd + k), a22 = vec_load(odd + half + k);
                Vec sums[PRODUCTS] = {a11 + a22, a21 + a22, a11,      a22,
                                      a11 + a12, a21 - a11, a12 - a22};
                UNROLL for (int64_t m = 0; m < PRODUCTS; m++) vec_store(to + m * stride, sums[m]);
            }
        }
    }
}

/* One of the seven, on its way down the tiles. */
typedef struct HalfProduct {
    const float *operands, *weights, *other;
    float sign; /* of `other` in the sum of weights; 0 if there is no sum */
    float *results;
    uintptr_t ahead, ahead_step, panel_bytes; /* the next pair of panels, to prefetch */
} HalfProduct;

INLINE void tile(const PairedRows *b, HalfProduct *pass, int rows, bool adds) {
    Vec sums[TALL][PANEL_VECS] = {0}, sign = vec_splat(pass->sign);
    const float *a = pass->operands, *weights = pass->weights, *other = pass->other;
    float *kept = b->weights;
    uintptr_t ahead = pass->ahead, ahead_step = pass->ahead_step, panel_bytes = pass->panel_bytes;
#ifdef HAS_ORDERED_LOOPS /* which leave no register to add weights in */
    for (int64_t i = 0; adds && i < b->half * PANEL; i += LANES)
        vec_store(kept + i, vec_fma(sign, vec_load(other + i), vec_load(weights + i)));
    weights = adds ? kept : weights;
    const LaneTile lanes = lane_tile(rows, PANEL_VECS, PANEL_VECS);
#endif
    for (const float *end = a + rows * b->half; a != end; a += (int64_t)rows * LANES) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        __builtin_prefetch((const void *)(ahead + panel_bytes), 0, 2);
        ahead += ahead_step;
#ifdef HAS_ORDERED_LOOPS
        const void *lines[TALL];
        UNROLL for (int64_t i = 0; i < rows; i++) lines[i] = a + i * LANES;
        add_four_floats(lanes, (Vec *)sums, lines, 0, weights);
        weights += LANES * PANEL;
#else
        UNROLL for (int64_t k = 0; k < LANES;
                    k++, weights += PANEL, other += PANEL, kept += PANEL) {
            Vec w[PANEL_VECS];
            UNROLL for (int64_t v = 0; v < PANEL_VECS; v++) {
                w[v] = vec_load(weights + v * LANES);
                if (adds) {
                    w[v] = vec_fma(sign, vec_load(other + v * LANES), w[v]);
                    vec_store(kept + v * LANES, w[v]);
                }
            }
            UNROLL for (int64_t i = 0; i < rows; i++) {
                Vec x = vec_splat(a[i * LANES + k]);
                UNROLL for (int v = 0; v < PANEL_VECS; v++) sums[i][v] =
                    vec_accumulate(sums[i][v], x, w[v]);
            }
        }
#endif
    }
    float *results = pass->results;
    UNROLL for (int64_t i = 0; i < rows; i++) {
        UNROLL for (int64_t v = 0; v < PANEL_VECS; v++)
            vec_store(results + i * PANEL + v * LANES, sums[i][v]);
    }
    pass->results = results + (int64_t)rows * PANEL;
    pass->operands = a;
    pass->ahead = ahead;
    if (adds)
        pass->weights = b->weights;
}

/* A function for each kind of tile, so that each has the registers to itself. */
#define TILE(name, rows, adds)                                                                     \
    static __attribute__((noinline)) void name(const PairedRows *b, HalfProduct *pass) {           \
        tile(b, pass, rows, adds);                                                                 \
    }
TILE(adding_tile, SHORT, true)
TILE(short_tile, SHORT, false)
TILE(tall_tile, TALL, false)

/* Asks for what store_results will touch of two rows. */
INLINE void prefetch_outputs(const PairedRows *b, int64_t row, int64_t column) {
    const Gemm *g = b->gemm;
    const float *residual = b->last ? g->finish.residual : NULL;
    UNROLL for (int64_t i = 0; i < 4; i++) {
        int64_t at = (row + i / 2) * g->shape->c_stride + column + i % 2 * PANEL;
        __builtin_prefetch(g->c + at, 1, 2);
        if (residual)
            __builtin_prefetch(residual + at, 0, 2);
    }
}

static void multiply_halves(const PairedRows *b, int64_t column, const float *b11,
                            const void *next) {
    const GemmShape *shape = b->gemm->shape;
    int64_t panel_floats = b->panel_stride, size = weight_formats[shape->format].size;
    const float *b21 = b11 + b->half * PANEL, *b12 = b11 + panel_floats, *b22 = b21 + panel_floats;
    const struct {
        const float *weights, *other;
        float sign;
    } terms[PRODUCTS] = {{b11, b22, 1}, {b11, b11, 0}, {b12, b22, -1}, {b21, b11, -1},
                         {b22, b22, 0}, {b11, b12, 1}, {b21, b22, 1}};
    HalfProduct pass = {.operands = b->operands,
                        .results = b->results,
                        .ahead = (uintptr_t)next,
                        .ahead_step = divide_up(size * 2 * LANES * PANEL, PRODUCTS * b->tiles),
                        .panel_bytes = size * gemm_depth(shape) * PANEL};
    for (int64_t m = 0, row = 0; m < PRODUCTS; m++) {
        pass.weights = terms[m].weights;
        pass.other = terms[m].other;
        pass.sign = terms[m].sign;
        for (int64_t i = 0; i < b->tiles; i++, row += 2) {
            if (row < b->gemm->rows)
                prefetch_outputs(b, row, column);
            if (i == 0 && pass.sign != 0)
                adding_tile(b, &pass);
            else
                (i < b->short_tiles ? short_tile : tall_tile)(b, &pass);
        }
    }
}

/* ---- From the products to the results ---- */

typedef Vec Quadrants[2][2][PANEL_VECS]; /* by row, then by panel */

/* Ratios of squares at which cancellation has cost too much. It takes about four bits from a whole
 * quadrant; more from a column of both rows, since that may be chance; and most from one result. */
#define QUADRANT_CANCELS 0x1p-12F
#define COLUMN_CANCELS 0x1p-16F
#define RESULT_CANCELS 0x1p-34F

/* False if the results are not to be trusted, or not finite. */
INLINE bool combine(Quadrants c, const float *results, int64_t stride) {
    Vec total = {0}, quadrants[2][2] = {0};
    VecInt cancelled = {0};
    UNROLL for (int64_t v = 0; v < PANEL_VECS; v++) {
        Vec m[PRODUCTS], squares[2][2];
        UNROLL for (int64_t i = 0; i < PRODUCTS; i++) m[i] =
            vec_load(results + i * stride + v * LANES);
        c[0][0][v] = (m[0] + m[3]) + (m[6] - m[4]);
        c[0][1][v] = m[2] + m[4];
        c[1][0][v] = m[1] + m[3];
        c[1][1][v] = (m[0] - m[1]) + (m[2] + m[5]);
        /* The last two can cancel only against these. */
        Vec energy = vec_fma(m[0], m[0], vec_fma(m[1], m[1], m[2] * m[2])) +
                     vec_fma(m[3], m[3], m[4] * m[4]);
        UNROLL for (int i = 0; i < 2; i++) UNROLL for (int j = 0; j < 2; j++) {
            squares[i][j] = c[i][j][v] * c[i][j][v];
            quadrants[i][j] = v ? quadrants[i][j] + squares[i][j] : squares[i][j];
        }
        Vec column =
            vec_min(vec_max(squares[0][0], squares[1][0]), vec_max(squares[0][1], squares[1][1]));
        Vec result =
            vec_min(vec_min(squares[0][0], squares[1][0]), vec_min(squares[0][1], squares[1][1]));
        cancelled |=
            vec_min(column, result * (COLUMN_CANCELS / RESULT_CANCELS)) < energy * COLUMN_CANCELS;
        total = v ? total + energy : energy;
    }
    float least = vec_sum(total) * QUADRANT_CANCELS;
    bool sound = !vec_any(cancelled);
    UNROLL for (int i = 0; i < 4; i++) sound &= vec_any(quadrants[i / 2][i % 2] > least);
    return sound;
}

#define EACH_VECTOR                                                                                \
    UNROLL for (int64_t i = 0; i < 2; i++) UNROLL for (int64_t j = 0; j < 2; j++)                  \
        UNROLL for (int64_t v = 0; v < PANEL_VECS; v++)

INLINE void multiply_plainly(Quadrants c, const PairedRows *b, int64_t row, const float *weights) {
    EACH_VECTOR c[i][j][v] = (Vec){0};
    for (int64_t k = b->offset; k < b->offset + 2 * b->half; k++, weights += PANEL)
        EACH_VECTOR c[i][j][v] =
            vec_fma(vec_splat(b->rows[row + i][k]),
                    vec_load(weights + j * b->panel_stride + v * LANES), c[i][j][v]);
}

static void store_results(const PairedRows *b, int64_t column, const float *weights) {
    const Gemm *g = b->gemm;
    const Finish finish = finish_from(g->finish, column, column);
    int64_t stride = g->shape->c_stride, rows = g->rows, result_stride = b->padded_pairs * PANEL;
    bool first = b->start == 0, last = b->last;
    float *to = g->c + column;
    for (int64_t row = 0; row < rows; row += 2) {
        /* A row without a partner is its own, and is stored twice. */
        int64_t at[2] = {row * stride, min_int(row + 1, rows - 1) * stride};
        Quadrants c;
        if (!combine(c, b->results + row / 2 * PANEL, result_stride))
            multiply_plainly(c, b, row, weights);
        if (!first)
            EACH_VECTOR c[i][j][v] += vec_load(to + at[i] + j * PANEL + v * LANES);
        else if (finish.bias)
            EACH_VECTOR c[i][j][v] += vec_load(finish.bias + j * PANEL + v * LANES);
        if (last && finish.residual)
            EACH_VECTOR c[i][j][v] += vec_load(finish.residual + at[i] + j * PANEL + v * LANES);
        if (last && finish.clamps)
            EACH_VECTOR c[i][j][v] =
                vec_clamp(c[i][j][v], vec_splat(finish.low), vec_splat(finish.high));
        EACH_VECTOR vec_store(to + at[i] + j * PANEL + v * LANES, c[i][j][v]);
    }
}

/* ---- Columns of unlike sizes ---- */

#define MAX_IMBALANCE 32.0F

/* False if the first weights of some column are far smaller than those of its partner. */
static bool are_balanced(const float *weights, int64_t panel_floats) {
    VecInt unequal = {0};
    for (int64_t j = 0; j < PANEL; j += LANES) {
        Vec even = {0}, odd = {0};
        for (int64_t k = 0; k < DEPTH_UNIT; k++) {
            even += vec_abs(vec_load(weights + k * PANEL + j));
            odd += vec_abs(vec_load(weights + panel_floats + k * PANEL + j));
        }
        unequal |= vec_min(even, odd) * MAX_IMBALANCE < vec_max(even, odd);
    }
    return !vec_any(unequal);
}

static void sweep_plainly(const PairedRows *b, int64_t column, const float *weights,
                          const void *next) {
    const Gemm *g = b->gemm;
    Finish finish = finish_from(g->finish, column, column);
    int64_t depth = 2 * b->half;
    ISA_NAME(gemm_sweep)
    (&(Sweep){.rows = b->rows,
              .row_count = g->rows,
              .columns = PANEL,
              .run_offsets = &b->offset,
              .run_length = depth,
              .depth = depth,
              .panel = weights,
              .c = g->c + column,
              .c_stride = g->shape->c_stride,
              .resumes = b->start > 0,
              .finish = b->last ? finish : (Finish){.bias = finish.bias},
              .ahead = (uintptr_t)next,
              .ahead_step = sweep_pace(g->rows, depth, depth * PANEL, g->shape->format)});
}

/* ---- Blocks ---- */

static void multiply_block(const Gemm *g) {
    const GemmShape *shape = g->shape;
    int64_t depth = gemm_depth(shape);
    PairedRows b = {.gemm = g, .pairs = divide_up(g->rows, 2), .widened = g->panel};
    b.tiles = divide_up(b.pairs + 1, TALL);
    b.padded_pairs = max_int(b.pairs, b.tiles * SHORT);
    b.short_tiles = b.tiles * TALL - b.padded_pairs;
    b.weights = b.widened + shape->block_depth * PAIR;
    b.results = b.weights + shape->block_depth / 2 * PANEL;
    b.operands = b.results + PRODUCTS * b.padded_pairs * PANEL;
    gemm_find_rows(b.rows, g, 0, g->rows);
    for (int64_t row = g->rows; row < 2 * b.padded_pairs; row++)
        b.rows[row] = b.rows[row - 1];
    for (; b.start < depth; b.start += 2 * b.half) {
        int64_t skip = b.start % shape->run_length;
        b.offset = shape->run_offsets[b.start / shape->run_length] + skip;
        b.half = min_int(shape->block_depth, shape->run_length - skip) / 2;
        b.last = b.start + 2 * b.half == depth;
        sum_rows(&b);
        for (int64_t column = 0; column < g->columns; column += PAIR) {
            PanelStretch stretch = gemm_stretch(g, b.start, 2 * b.half, column, PAIR);
            const float *weights = floats_of(&stretch, b.widened, &b.panel_stride);
            const void *next = gemm_b_plus(shape, g->b,
                                           column + PAIR < g->columns
                                               ? gemm_b_offset(shape, b.start, column + PAIR)
                                               : gemm_b_offset(shape, b.start + 2 * b.half, 0));
            if (are_balanced(weights, b.panel_stride)) {
                multiply_halves(&b, column, weights, next);
                store_results(&b, column, weights);
            } else {
                for (int64_t j = 0; j < PAIR; j += PANEL)
                    sweep_plainly(&b, column + j, weights + j / PANEL * b.panel_stride,
                                  gemm_b_plus(shape, next, j * depth));
            }
        }
    }
    finish_rows(&g->finish, g->c, shape->c_stride, g->rows, g->columns);
}

static void multiply(const Gemm *g) {
    assert(gemm_is_sound(g) && gemm_in_panels(g->shape) && g->panel);
    assert(g->columns % PAIR == 0);
    assert(g->shape->run_length % DEPTH_UNIT == 0 && g->shape->block_depth % DEPTH_UNIT == 0);
    int64_t height = 2 * even_block(divide_up(g->rows, 2), g->shape->block_rows / 2);
    for (int64_t row = 0; row < g->rows; row += height) {
        Gemm block = gemm_part(g, row, min_int(height, g->rows - row), 0, g->columns);
        multiply_block(&block);
    }
}

const GemmShortcut ISA_NAME(gemm_strassen) = {"strassen", &ISA_NAME(gemm_kernels), 2, PAIR, fit,
                                              multiply};
