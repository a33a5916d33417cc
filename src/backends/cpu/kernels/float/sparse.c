/* The matrix product for rows with many zeros, as they have after a ReLU.
 *
 * A row goes alone, so that it can skip its own zeros. It fills the registers with the sums of a
 * band of panels, and takes its weights from L1, which holds a chunk of the band's depth.
 *
 * The other terms are added in the same order as in gemm.c, and the weights are finite. So the
 * results are equal, and each block of rows can go whichever way is faster. */
#include "backends/cpu/kernels/float/gemm.h"
#include "backends/cpu/kernels/float/sweep.h"

/* A chunk has an element for each bit of a word. A band has 8 to 12 vectors where it can. */
enum { CHUNK = 64, MIN_BAND = 8 / PANEL_VECS, MAX_BAND = 12 / PANEL_VECS };
/* With fewer rows the weights' arrival is the limit. A deeper sum would round too much. */
enum { MIN_ROWS = 16, MAX_DEPTH = 8192 };
enum { ROWS_AHEAD = 2, SAMPLED_ROWS = 5 };
/* Scratch has a chunk of widened weights, then the sums, and then the words. */
enum { WIDENED_FLOATS = MAX_BAND * CHUNK * PANEL };
/* The share of elements that are not zero, above which gemm.c is faster. */
#if defined __aarch64__ /* whose cores may load a vector only half as often as they multiply */
#define MAX_DENSITY 0.4
#else
#define MAX_DENSITY (LANES == 16 ? 0.75 : 0.65)
#endif

static size_t fit(GemmShape *shape, int64_t rows, int64_t columns, const Processor *processor) {
    if (rows < MIN_ROWS || shape->run_length < CHUNK || gemm_depth(shape) > MAX_DEPTH ||
        columns % PANEL || columns < (int64_t)MIN_BAND * PANEL)
        return 0;
    int64_t panels = (int64_t)(processor->l1_bytes / sizeof(float[CHUNK][PANEL])) * 3 / 4;
    shape->block_columns = PANEL * min_int(max_int(panels, MIN_BAND), MAX_BAND);
    shape->block_depth = gemm_depth(shape);
    int64_t chunks = shape->run_count * divide_up(shape->run_length, CHUNK);
    size_t own = WIDENED_FLOATS * sizeof(float) +
                 shape->block_rows * (sizeof(float[MAX_BAND][PANEL]) + chunks * sizeof(uint64_t));
    return own > gemm_panel_bytes(shape) ? own : gemm_panel_bytes(shape);
}

/* A bit for each element of a chunk, set unless it is zero. The row ends after `count`. */
INLINE uint64_t nonzero_bits(const float *x, int64_t count) {
    uint64_t word = 0;
    if (count >= CHUNK)
        UNROLL for (int64_t i = 0; i < CHUNK; i += LANES) {
            word |= (uint64_t)vec_bits(vec_load(x + i) != 0) << i;
        }
    else
        for (int64_t i = 0; i < count; i += LANES)
            word |= (uint64_t)vec_bits(load_lanes(x + i, count - i) != 0) << i;
    return word;
}

static bool is_sparse(const GemmShape *shape, const float *const *rows, int64_t row_count) {
    int64_t found = 0;
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        const float *x = rows[share(row_count, SAMPLED_ROWS + 1, i + 1)] +
                         shape->run_offsets[shape->run_count / 2];
        for (int64_t k = 0; k < shape->run_length; k += CHUNK)
            found += __builtin_popcountll(nonzero_bits(x + k, shape->run_length - k));
    }
    return (double)found < MAX_DENSITY * SAMPLED_ROWS * (double)shape->run_length;
}

/* A chunk of a band, for a block of rows. */
typedef struct BandChunk {
    const float *const *rows;
    int64_t row_count, offset,
        length;      /* where it begins in each row, and what is left of the run */
    uint64_t *words; /* nonzero_bits of each row */
    bool marked;     /* by an earlier band */
    const float *weights;
    int64_t panel_stride;
    const char *next; /* the weights to prefetch, as they are stored */
    int64_t next_stride, next_lines;
    const float *from; /* the sums so far */
    float *to;
    int64_t from_stride, to_stride;
    const Finish *finish; /* for the last chunk */
} BandChunk;

#define EACH_VECTOR UNROLL for (int64_t v = 0; v < panels * PANEL_VECS; v++)
#define EACH_PANEL UNROLL for (int64_t p = 0; p < panels; p++)

INLINE void add_chunk(const BandChunk c, int64_t panels) {
    int64_t fetched = 0, pace = divide_up(c.next_lines, c.row_count);
    const float *residual = c.finish ? c.finish->residual : NULL;
    if (!c.marked)
        c.words[0] = nonzero_bits(c.rows[0] + c.offset, c.length);
    for (int64_t row = 0; row < c.row_count; row++) {
        int64_t at = row * c.to_stride, later = at + ROWS_AHEAD * c.to_stride;
        UNROLL for (int64_t k = 0; k < CHUNK; k += PANEL) {
            __builtin_prefetch(c.rows[row + ROWS_AHEAD + 1] + c.offset + k);
        }
        for (int64_t end = min_int(fetched + pace, c.next_lines); fetched < end; fetched++)
            EACH_PANEL __builtin_prefetch(c.next + p * c.next_stride + fetched * MEMORY_ALIGNMENT,
                                          0, 2);
        if (c.finish)
            EACH_PANEL __builtin_prefetch(c.to + later + p * PANEL);
        if (residual)
            EACH_PANEL __builtin_prefetch(residual + later + p * PANEL);
        if (!c.marked && row + 1 < c.row_count)
            c.words[row + 1] = nonzero_bits(c.rows[row + 1] + c.offset, c.length);

        Vec sums[MAX_BAND * PANEL_VECS];
        EACH_VECTOR sums[v] = vec_load(c.from + row * c.from_stride + v * LANES);
        const float *x = c.rows[row] + c.offset, *weights[MAX_BAND];
        EACH_PANEL weights[p] = c.weights + p * c.panel_stride;
        for (uint64_t word = c.words[row]; word; word &= word - 1) {
            int64_t k = __builtin_ctzll(word);
            Vec factor = vec_splat(x[k]);
            EACH_VECTOR sums[v] = vec_fma(
                factor, vec_load(weights[v / PANEL_VECS] + k * PANEL + v % PANEL_VECS * LANES),
                sums[v]);
        }
        if (c.finish && c.finish->bias)
            EACH_VECTOR sums[v] += vec_load(c.finish->bias + v * LANES);
        if (residual)
            EACH_VECTOR sums[v] += vec_load(residual + at + v * LANES);
        if (c.finish && c.finish->clamps)
            EACH_VECTOR sums[v] =
                vec_clamp(sums[v], vec_splat(c.finish->low), vec_splat(c.finish->high));
        EACH_VECTOR vec_store(c.to + at + v * LANES, sums[v]);
    }
}

static __attribute__((noinline)) void add_any_chunk(const BandChunk *chunk, int64_t panels) {
    UNROLL for (int known = 1; known <= MAX_BAND; known++) {
        if (panels == known)
            add_chunk(*chunk, known);
    }
}

static void multiply_band(const Gemm *g, const float *const *rows, int64_t column, int64_t panels) {
    static const float zeros[MAX_BAND * PANEL];
    const GemmShape *shape = g->shape;
    int64_t size = weight_formats[shape->format].size;
    float *sums = g->panel + WIDENED_FLOATS;
    Finish finish = finish_from(g->finish, column, column);
    BandChunk c = {.rows = rows,
                   .row_count = g->rows,
                   .words = (uint64_t *)(sums + g->rows * MAX_BAND * PANEL),
                   .marked = column > 0,
                   .next_stride = size * gemm_depth(shape) * PANEL,
                   .next_lines = size * CHUNK * PANEL / MEMORY_ALIGNMENT,
                   .from = zeros,
                   .to = sums,
                   .to_stride = panels * PANEL};
    for (int64_t run = 0; run < shape->run_count; run++)
        for (int64_t k = 0; k < shape->run_length; k += CHUNK) {
            c.offset = shape->run_offsets[run] + k;
            c.length = shape->run_length - k;
            PanelStretch stretch = gemm_stretch(g, run * shape->run_length + k,
                                                min_int(c.length, CHUNK), column, panels * PANEL);
            c.weights = floats_of(&stretch, g->panel, &c.panel_stride);
            c.next = weights_plus(stretch.weights, stretch.format, stretch.depth * PANEL);
            if (run + 1 == shape->run_count && c.length <= CHUNK) {
                c.next += (panels - 1) * c.next_stride;
                c.to = g->c + column;
                c.to_stride = shape->c_stride;
                c.finish = &finish;
            }
            add_any_chunk(&c, panels);
            c.words += g->rows;
            c.from = c.to;
            c.from_stride = c.to_stride;
        }
    finish_rows(&finish, g->c + column, shape->c_stride, g->rows, panels * PANEL);
}

static void multiply(const Gemm *g) {
    assert(gemm_is_sound(g) && gemm_in_panels(g->shape) && g->panel);
    assert(g->columns % PANEL == 0 && g->shape->run_length >= CHUNK);
    const float *rows[MAX_BLOCK_ROWS + ROWS_AHEAD + 1];
    int64_t height = even_block(g->rows, g->shape->block_rows), panels = g->columns / PANEL;
    size_t bands = (size_t)divide_up(panels, g->shape->block_columns / PANEL);
    for (int64_t row = 0; row < g->rows; row += height) {
        Gemm block = gemm_part(g, row, min_int(height, g->rows - row), 0, g->columns);
        gemm_find_rows(rows, &block, 0, block.rows);
        for (int64_t i = 0; i <= ROWS_AHEAD; i++)
            rows[block.rows + i] = rows[0];
        if (panels < MIN_BAND || !is_sparse(g->shape, rows, block.rows)) {
            ISA_NAME(gemm_kernels).multiply(&block);
            continue;
        }
        for (size_t i = 0; i < bands; i++) {
            int64_t first = share(panels, bands, i);
            multiply_band(&block, rows, first * PANEL, share(panels, bands, i + 1) - first);
        }
    }
}

const GemmShortcut ISA_NAME(gemm_sparse) = {
    "sparse", &ISA_NAME(gemm_kernels), TILE_ROWS, (int64_t)MIN_BAND *PANEL, fit, multiply};
