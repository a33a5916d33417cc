#include "backends/cpu/kernels/float/gemm.h"

#include "backends/cpu/kernels/float/sweep.h"
#include "backends/cpu/kernels/vec_math.h"

/* ---- Reading each format ----
 *
 * The inline functions are given a constant `format`, and so are compiled for each. */

/* `count` neighbours in `b`, from index `at`, where that may be any number. */
INLINE Vec load_b(const void *b, int64_t at, int64_t count, WeightFormat format) {
    if (weight_formats[format].dtype == RUSH_F32)
        return load_lanes((const float *)b + at, count);
    if (count >= LANES)
        return load_weights(b, at, format);
    int64_t size = weight_formats[format].size;
    Vec rest = {0};
    if (count > 0)
        memcpy(&rest, (const char *)b + at * size, count * size);
    return load_weights(&rest, 0, format);
}

INLINE float load_one(const void *b, int64_t at, WeightFormat format) {
    return weight_formats[format].dtype == RUSH_F32 ? ((const float *)b)[at]
                                                    : load_b(b, at, 1, format)[0];
}

/* The panel has room for a depth that is rounded up to whole vectors. */
INLINE void pack_transposed(float *to, const void *b, int64_t across, int64_t depth,
                            int64_t columns, WeightFormat format) {
    for (int64_t k = 0; k < depth; k += LANES)
        for (int64_t j = 0; j < PANEL; j += LANES) {
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] =
                    j + i < columns ? load_b(b, (j + i) * across + k, depth - k, format) : (Vec){0};
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) {
                vec_store(to + (k + i) * PANEL + j, square[i]);
            }
        }
}

INLINE void pack_panel(float *to, const void *b, const GemmShape *shape, int64_t depth,
                       int64_t columns, WeightFormat format) {
    int64_t down = shape->depth_stride, across = shape->column_stride;
    if (down == 1)
        pack_transposed(to, b, across, depth, columns, format);
    else if (across == 1)
        for (int64_t k = 0; k < depth; k++)
            UNROLL for (int64_t j = 0; j < PANEL; j += LANES) {
                vec_store(to + k * PANEL + j, load_b(b, k * down + j, columns - j, format));
            }
    else
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < PANEL; j++)
                to[k * PANEL + j] = j < columns ? load_one(b, k * down + j * across, format) : 0;
}

/* Of a row with each of LANES columns. */
INLINE Vec dot_products(const float *a, const void *const *b, int64_t depth, WeightFormat format) {
    Vec sums[LANES] = {0};
    int64_t k = 0;
    for (; k + LANES <= depth; k += LANES)
        UNROLL for (int j = 0; j < LANES; j++) {
            sums[j] = vec_fma(vec_load(a + k), load_b(b[j], k, LANES, format), sums[j]);
        }
    if (k < depth)
        UNROLL for (int j = 0; j < LANES; j++) {
            sums[j] = vec_fma(vec_load_part(a + k, depth - k), load_b(b[j], k, depth - k, format),
                              sums[j]);
        }
    return vec_sums(sums);
}

INLINE void dot_columns(const Gemm *g, WeightFormat format) {
    const GemmShape *shape = g->shape;
    for (int64_t column = 0; column < g->columns; column += LANES) {
        int64_t count = min_int(LANES, g->columns - column);
        const void *b[LANES];
        UNROLL for (int j = 0; j < LANES; j++) {
            int64_t at = (column + min_int(j, count - 1)) * shape->column_stride;
            b[j] = (const char *)g->b + at * weight_formats[format].size;
        }
        Vec bias = g->finish.bias ? load_lanes(g->finish.bias + column, count) : (Vec){0};
        for (int64_t row = 0; row < g->rows; row++) {
            const float *a = g->a + axes_offset(&shape->rows, g->first_row + row);
            Vec sums = dot_products(a, b, shape->run_length, format);
            finish_store(&g->finish, g->c, row * shape->c_stride + column, sums + bias, count);
        }
    }
    finish_rows(&g->finish, g->c, shape->c_stride, g->rows, g->columns);
}

#define DEFINE_READER(name, ...)                                                                   \
    static void pack_##name(float *to, const void *b, const GemmShape *shape, int64_t depth,       \
                            int64_t columns) {                                                     \
        pack_panel(to, b, shape, depth, columns, name);                                            \
    }                                                                                              \
    static void dot_##name(const Gemm *g) {                                                        \
        dot_columns(g, name);                                                                      \
    }
WEIGHT_FORMATS(DEFINE_READER)

#define LIST_READER(name, dtype, Element, layout, loader)                                          \
    {(layout) == IN_PANELS ? NULL : pack_##name, (layout) == IN_PANELS ? NULL : dot_##name},
static const struct {
    void (*pack)(float *to, const void *b, const GemmShape *shape, int64_t depth, int64_t columns);
    void (*dot)(const Gemm *g);
} readers[] = {WEIGHT_FORMATS(LIST_READER)};

static void dot(const Gemm *g) {
    assert(gemm_is_sound(g) && gemm_can_dot(g->shape));
    readers[g->shape->format].dot(g);
}

/* ---- Blocks of panels ---- */

/* The weights that a sweep needs, as floats in panels. */
static void fetch_panels(Sweep *s, const Gemm *g, int64_t k, int64_t column) {
    const GemmShape *shape = g->shape;
    if (shape->format == F32_PANELS) {
        s->panel = (const float *)g->b + gemm_b_offset(shape, k, column);
        s->panel_stride = gemm_depth(shape) * PANEL;
        return;
    }
    s->panel = g->panel;
    s->panel_stride = (gemm_in_panels(shape) ? s->depth : shape->block_depth) * PANEL;
    if (gemm_in_panels(shape)) {
        PanelStretch stretch = gemm_stretch(g, k, s->depth, column, s->columns);
        ISA_NAME(widen_kernels).panels(g->panel, &stretch);
        return;
    }
    for (int64_t j = 0; j < s->columns; j += PANEL)
        readers[shape->format].pack(g->panel + j * shape->block_depth,
                                    gemm_b_plus(shape, g->b, gemm_b_offset(shape, k, column + j)),
                                    shape, s->depth, min_int(PANEL, s->columns - j));
}

/* Rows from `row`, columns from `first` to `end`. */
static void multiply_block(const Gemm *g, const float *const *rows, int64_t row, int64_t row_count,
                           int64_t first, int64_t end) {
    const GemmShape *shape = g->shape;
    bool streams = gemm_in_panels(shape);
    int64_t depth = gemm_depth(shape), k = 0, size = weight_formats[shape->format].size;
    Sweep s = {.rows = rows,
               .row_count = row_count,
               .run_offsets = shape->run_offsets,
               .run_length = shape->run_length,
               .ahead = (uintptr_t)g->panel,
               .ahead_stride = streams ? size * depth * PANEL : 0,
               .c_stride = shape->c_stride};
    do {
        s.depth = min_int(shape->block_depth, depth - k);
        s.ahead_step = streams ? sweep_pace(row_count, s.depth, s.depth * PANEL, shape->format) : 0;
        s.resumes = k > 0;
        if (s.resumes) {
            s.run_offsets = shape->run_offsets + k / shape->run_length;
            s.skip = k % shape->run_length;
        }
        bool last = k + s.depth == depth;
        for (int64_t column = first; column < end; column += SWEEP_COLUMNS) {
            int64_t offset = row * shape->c_stride + column;
            s.columns = min_int(SWEEP_COLUMNS, end - column);
            s.c = g->c + offset;
            s.finish = finish_from(g->finish, offset, column);
            if (!last)
                s.finish = (Finish){.bias = s.finish.bias};
            /* The panel after the last is often the next task's, or the next layer's. */
            int64_t after = column + SWEEP_COLUMNS;
            int64_t next = after < end ? after * depth + k * PANEL
                           : last      ? after * depth
                                       : first * depth + (k + s.depth) * PANEL;
            if (streams)
                s.ahead = (uintptr_t)g->b + size * next;
            fetch_panels(&s, g, k, column);
            ISA_NAME(gemm_sweep)(&s);
        }
        k += s.depth;
    } while (k < depth);
    finish_rows(&g->finish, g->c + row * shape->c_stride + first, shape->c_stride, row_count,
                end - first);
}

static void multiply(const Gemm *g) {
    assert(gemm_is_sound(g) && g->shape->block_columns % PANEL == 0 && !g->shape->inner_taps);
    assert(g->shape->format == F32_PANELS || g->panel);
    assert(gemm_in_panels(g->shape) || (g->shape->block_depth % LANES == 0 && !g->finish.gains));
    const GemmShape *shape = g->shape;
    const float *rows[MAX_BLOCK_ROWS];
    int64_t block =
        TILE_ROWS * even_block(divide_up(g->rows, TILE_ROWS), shape->block_rows / TILE_ROWS);
    for (int64_t row = 0; row < g->rows; row += block) {
        int64_t count = min_int(block, g->rows - row);
        gemm_find_rows(rows, g, row, count);
        for (int64_t column = 0; column < g->columns; column += shape->block_columns)
            multiply_block(g, rows, row, count, column,
                           min_int(g->columns, column + shape->block_columns));
    }
}

const GemmKernels ISA_NAME(gemm_kernels) = {TILE_ROWS, multiply, dot};
