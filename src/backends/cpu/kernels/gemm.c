#include "backends/cpu/kernels/sweep.h"
#include "backends/cpu/kernels/vec_math.h"

/* ---- One sweep ---- */

enum { TILE_VECS = SWEEP_COLUMNS / LANES };
typedef Vec Sums[TILE_ROWS][TILE_VECS];

INLINE void accumulate(Sums sums, const float *const *a, int64_t k, const float *b,
                       int64_t panel_stride, int rows, int vecs) {
    Vec weights[TILE_VECS];
    UNROLL for (int64_t v = 0; v < vecs; v++) {
        weights[v] = vec_load(b + v / PANEL_VECS * panel_stride + v % PANEL_VECS * LANES);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        Vec x = vec_splat(a[i][k]);
        UNROLL for (int v = 0; v < vecs; v++) {
            sums[i][v] = vec_accumulate(sums[i][v], x, weights[v]);
        }
    }
}

/* What the tiles of a sweep share. */
typedef struct Shared {
    Vec bias[TILE_VECS];
    uintptr_t ahead;
} Shared;

/* The products of some rows over the whole stretch. */
INLINE void add_products(Sums sums, const Sweep *s, Shared *shared, int64_t row, int rows,
                         int vecs) {
    const float *a[TILE_ROWS], *b = s->panel;
    UNROLL for (int i = 0; i < rows; i++) {
        a[i] = s->rows[row + i];
    }
    const int64_t *run = s->run_offsets;
    uintptr_t ahead = shared->ahead, ahead_step = s->ahead_step;
    for (int64_t left = s->depth, skip = s->skip; left > 0; run++, skip = 0) {
        int64_t count = min_int(left, s->run_length - skip), k = *run + skip;
        left -= count;
        for (int64_t end = k + (count & ~3); k != end; k += 4, b += 4L * PANEL) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            if (vecs > PANEL_VECS)
                __builtin_prefetch((const float *)ahead + s->panel_stride, 0, 2);
            ahead += ahead_step;
            UNROLL for (int64_t u = 0; u < 4; u++) {
                accumulate(sums, a, k + u, b + u * PANEL, s->panel_stride, rows, vecs);
            }
        }
        for (int64_t end = k + (count & 3); k != end; k++, b += PANEL)
            accumulate(sums, a, k, b, s->panel_stride, rows, vecs);
    }
    shared->ahead = ahead;
}

/* Runs a statement on each `sum` of a tile: vector `v` of its row, with `count` lanes, at c[at]. */
#define EACH_SUM(statement)                                                                        \
    UNROLL for (int64_t i = 0; i < rows; i++) {                                                    \
        UNROLL for (int64_t v = 0; v < vecs; v++) {                                                \
            __attribute__((unused)) int64_t at = (row + i) * stride + v * LANES,                   \
                                            count = columns - v * LANES;                           \
            Vec sum = sums[i][v];                                                                  \
            statement;                                                                             \
            sums[i][v] = sum;                                                                      \
        }                                                                                          \
    }

INLINE void tile(const Sweep *s, Shared *shared, int64_t row, int rows, int vecs, int64_t columns) {
    Sums sums = {0};
    int64_t stride = s->c_stride;
    if (s->finish.residual) {
        UNROLL for (int64_t i = 0; i < rows; i++) {
            __builtin_prefetch(s->finish.residual + (row + i) * stride);
        }
    }

    add_products(sums, s, shared, row, rows, vecs);

    /* Addresses are cheaper to work out again than to keep on the stack through the loop. */
    __asm__("" : "+r"(s));
    stride = s->c_stride;
    const Finish finish = s->finish;
    float *c = s->c;
    if (s->resumes)
        EACH_SUM(sum += load_lanes(c + at, count));
    if (!s->resumes) /* last, or a large one would round every term */
        EACH_SUM(sum += shared->bias[v]);
    if (finish.residual)
        EACH_SUM(sum += load_lanes(finish.residual + at, count));
    if (finish.clamps)
        EACH_SUM(sum = vec_clamp(sum, vec_splat(finish.low), vec_splat(finish.high)));
    EACH_SUM(store_lanes(c + at, sum, count));
}

/* A function for each shape of tile, so that each has the registers to itself. */
#define TILE(name, rows, vecs, columns)                                                            \
    static void name##_##rows(const Sweep *s, Shared *shared, int64_t row) {                       \
        tile(s, shared, row, rows, vecs, columns);                                                 \
    }
#define DEFINE_TILES(rows)                                                                         \
    TILE(whole, rows, TILE_VECS, SWEEP_COLUMNS)                                                    \
    TILE(half, rows, TILE_VECS / 2, s->columns)                                                    \
    TILE(ragged, rows, TILE_VECS, s->columns)
#define LIST_TILES(rows) {whole_##rows, half_##rows, ragged_##rows},
#if TILE_ROWS == 3
#define EACH_HEIGHT(X) X(1) X(2) X(3)
#elif TILE_ROWS == 6
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#else
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#endif

EACH_HEIGHT(DEFINE_TILES)

/* The last three tiles share their rows evenly, since a low one waits on its few sums. */
static int64_t next_height(int64_t left) {
    if (left <= 2 * TILE_ROWS)
        return left <= TILE_ROWS ? left : left / 2;
    return min_int(left / 3, TILE_ROWS);
}

void ISA_NAME(gemm_sweep)(const Sweep *s) {
    static void (*const tiles[TILE_ROWS][3])(const Sweep *, Shared *,
                                             int64_t) = {EACH_HEIGHT(LIST_TILES)};
    int width = s->columns == SWEEP_COLUMNS ? 0 : s->columns <= SWEEP_COLUMNS / 2 ? 1 : 2;
    Shared shared = {.ahead = s->ahead};
    for (int64_t v = 0; s->finish.bias && !s->resumes && v < TILE_VECS; v++)
        shared.bias[v] = load_lanes(s->finish.bias + v * LANES, s->columns - v * LANES);
    for (int64_t row = 0, rows; row < s->row_count; row += rows) {
        rows = next_height(s->row_count - row);
        tiles[rows - 1][width](s, &shared, row);
    }
}

/* ---- Operands that are not in panels ---- */

/* `count` neighbours in `b`, from index `at`. */
INLINE Vec load_b(const void *b, int64_t at, int64_t count, Dtype half) {
    if (!half)
        return load_lanes((const float *)b + at, count);
    const uint16_t *from = (const uint16_t *)b + at;
    uint16_t rest[LANES] = {0};
    if (count < LANES)
        from = memcpy(rest, from, count * sizeof *from);
    return half == RUSH_F16 ? vec_load_f16(from) : vec_load_bf16(from);
}

/* Calls an inline function with its last argument a constant, and so compiles it for each type. */
#define FOR_B_TYPE(half, function, ...)                                                            \
    ((half) == RUSH_F16    ? function(__VA_ARGS__, RUSH_F16)                                       \
     : (half) == RUSH_BF16 ? function(__VA_ARGS__, RUSH_BF16)                                      \
                           : function(__VA_ARGS__, 0))

/* The panel has room for a depth that is rounded up to whole vectors. */
INLINE void pack_transposed(float *to, const void *b, int64_t across, int64_t depth,
                            int64_t columns, Dtype half) {
    for (int64_t k = 0; k < depth; k += LANES)
        for (int64_t j = 0; j < PANEL; j += LANES) {
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] =
                    j + i < columns ? load_b(b, (j + i) * across + k, depth - k, half) : (Vec){0};
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) {
                vec_store(to + (k + i) * PANEL + j, square[i]);
            }
        }
}

static void pack_panel(float *to, const void *b, const GemmShape *shape, int64_t depth,
                       int64_t columns) {
    int64_t down = shape->depth_stride, across = shape->column_stride;
    if (down == 1)
        FOR_B_TYPE(shape->half, pack_transposed, to, b, across, depth, columns);
    else if (across == 1)
        for (int64_t k = 0; k < depth; k++)
            UNROLL for (int64_t j = 0; j < PANEL; j += LANES) {
                vec_store(to + k * PANEL + j, load_b(b, k * down + j, columns - j, 0));
            }
    else
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < PANEL; j++)
                to[k * PANEL + j] = j < columns ? ((const float *)b)[k * down + j * across] : 0;
}

/* Of a row with each of LANES columns. */
INLINE Vec dot_products(const float *a, const void *const *b, int64_t depth, Dtype half) {
    Vec sums[LANES] = {0};
    int64_t k = 0;
    for (; k + LANES <= depth; k += LANES)
        UNROLL for (int j = 0; j < LANES; j++) {
            sums[j] = vec_fma(vec_load(a + k), load_b(b[j], k, LANES, half), sums[j]);
        }
    if (k < depth)
        UNROLL for (int j = 0; j < LANES; j++) {
            sums[j] =
                vec_fma(vec_load_part(a + k, depth - k), load_b(b[j], k, depth - k, half), sums[j]);
        }
    vec_transpose(sums);
    UNROLL for (int j = 1; j < LANES; j++) {
        sums[0] += sums[j];
    }
    return sums[0];
}

static void dot(const Gemm *g) {
    const GemmShape *shape = g->shape;
    for (int64_t column = 0; column < g->columns; column += LANES) {
        int64_t count = min_int(LANES, g->columns - column);
        const void *b[LANES];
        UNROLL for (int j = 0; j < LANES; j++) {
            b[j] =
                gemm_b_plus(shape, g->b, (column + min_int(j, count - 1)) * shape->column_stride);
        }
        Vec bias = g->finish.bias ? load_lanes(g->finish.bias + column, count) : (Vec){0};
        for (int64_t row = 0; row < g->rows; row++) {
            const float *a = g->a + axes_offset(&shape->rows, g->first_row + row);
            Vec sums = FOR_B_TYPE(shape->half, dot_products, a, b, shape->run_length);
            finish_store(&g->finish, g->c, row * shape->c_stride + column, sums + bias, count);
        }
    }
    finish_rows(&g->finish, g->c, shape->c_stride, g->rows, g->columns);
}

/* ---- Blocks of panels ---- */

/* Rows from `row`, columns from `first` to `end`. */
static void multiply_block(const Gemm *g, const float *const *rows, int64_t row, int64_t row_count,
                           int64_t first, int64_t end) {
    const GemmShape *shape = g->shape;
    int64_t depth = gemm_depth(shape), k = 0, width = shape->packed ? SWEEP_COLUMNS : PANEL;
    Sweep s = {.rows = rows,
               .row_count = row_count,
               .run_offsets = shape->run_offsets,
               .run_length = shape->run_length,
               .panel = g->panel,
               .panel_stride = depth * PANEL,
               .ahead = (uintptr_t)g->panel,
               .c_stride = shape->c_stride};
    do {
        s.depth = min_int(shape->block_depth, depth - k);
        s.ahead_step = shape->packed ? sweep_pace(row_count, s.depth, s.depth * PANEL) : 0;
        s.resumes = k > 0;
        if (s.resumes) {
            s.run_offsets = shape->run_offsets + k / shape->run_length;
            s.skip = k % shape->run_length;
        }
        bool last = k + s.depth == depth;
        for (int64_t column = first; column < end; column += width) {
            int64_t offset = row * shape->c_stride + column;
            s.columns = min_int(width, end - column);
            s.c = g->c + offset;
            s.finish = finish_from(g->finish, offset, column);
            if (!last)
                s.finish = (Finish){.bias = s.finish.bias};
            if (shape->packed) {
                /* The panel after the last is often the next task's, or the next layer's. */
                int64_t next = column + width < end ? (column + width) * depth + k * PANEL
                               : last               ? (column + width) * depth
                                                    : first * depth + (k + s.depth) * PANEL;
                s.panel = (const float *)g->b + column * depth + k * PANEL;
                s.ahead = (uintptr_t)g->b + sizeof(float) * next;
            } else {
                pack_panel(g->panel,
                           gemm_b_plus(shape, g->b,
                                       k * shape->depth_stride + column * shape->column_stride),
                           shape, s.depth, s.columns);
            }
            ISA_NAME(gemm_sweep)(&s);
        }
        k += s.depth;
    } while (k < depth);
    finish_rows(&g->finish, g->c + row * shape->c_stride + first, shape->c_stride, row_count,
                end - first);
}

static void multiply(const Gemm *g) {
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
