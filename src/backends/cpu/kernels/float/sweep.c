#include "backends/cpu/kernels/float/sweep.h"

enum { TILE_VECS = SWEEP_COLUMNS / LANES };
typedef Vec Sums[TILE_ROWS][TILE_VECS];

/* What the tiles of a sweep share. */
typedef struct SweepState {
    Vec bias[TILE_VECS];
    uintptr_t ahead;
} SweepState;

#ifdef __wasm__

/* An engine on x86 has 15 registers, so the tile goes two vectors at a time. It adds an index to a
 * pointer anew for each load, and only constant offsets are free. */
INLINE void add_run(Sums sums, const float **a, const float **b, int count, int rows, int first,
                    const int step) {
    for (const float *end = *b + count * PANEL; *b != end; *b += step * PANEL) {
        __asm__("" : "+r"(*b));
        UNROLL for (int u = 0; u < step; u++) {
            Vec low = vec_load(*b + u * PANEL), high = vec_load(*b + u * PANEL + LANES);
            UNROLL for (int i = 0; i < rows; i++) {
                Vec x = vec_splat(a[i][u]);
                sums[i][first] = vec_fma(x, low, sums[i][first]);
                sums[i][first + 1] = vec_fma(x, high, sums[i][first + 1]);
                VEC_PIN(sums[i][first]);
                VEC_PIN(sums[i][first + 1]);
            }
        }
        UNROLL for (int i = 0; i < rows; i++) {
            a[i] += step;
            __asm__("" : "+r"(a[i]));
        }
    }
}

INLINE void add_products(Sums sums, const Sweep *s, SweepState *shared, int64_t row, int rows,
                         int vecs) {
    (void)shared;
    UNROLL for (int first = 0; first < vecs; first += 2) {
        const float *a[TILE_ROWS], *b = s->panel + first * LANES;
        const int64_t *run = s->run_offsets;
        for (int64_t left = s->depth, skip = s->skip; left > 0; run++, skip = 0) {
            int count = (int)min_int(left, s->run_length - skip);
            left -= count;
            UNROLL for (int i = 0; i < rows; i++) a[i] = s->rows[row + i] + *run + skip;
            add_run(sums, a, &b, count & ~3, rows, first, 4);
            add_run(sums, a, &b, count & 3, rows, first, 1);
        }
    }
}

#else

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

/* The products of some rows over the whole stretch. */
INLINE void add_products(Sums sums, const Sweep *s, SweepState *shared, int64_t row, int rows,
                         int vecs) {
    const float *a[TILE_ROWS], *b = s->panel;
    UNROLL for (int i = 0; i < rows; i++) {
        a[i] = s->rows[row + i];
    }
    const int64_t *run = s->run_offsets;
    uintptr_t ahead = shared->ahead, ahead_step = s->ahead_step;
#ifdef HAS_ORDERED_LOOPS
    const LaneTile lanes = lane_tile(rows, vecs, TILE_VECS);
#endif
    for (int64_t left = s->depth, skip = s->skip; left > 0; run++, skip = 0) {
        int64_t count = min_int(left, s->run_length - skip), k = *run + skip;
        left -= count;
        for (int64_t end = k + (count & ~3); k != end; k += 4, b += 4L * PANEL) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            if (vecs > PANEL_VECS)
                __builtin_prefetch((const void *)(ahead + s->ahead_stride), 0, 2);
            ahead += ahead_step;
#ifdef HAS_ORDERED_LOOPS
            add_four_floats(lanes, (Vec *)sums, (const void *const *)a, k * 4, b);
#else
            UNROLL for (int64_t u = 0; u < 4; u++) {
                accumulate(sums, a, k + u, b + u * PANEL, s->panel_stride, rows, vecs);
            }
#endif
        }
        for (int64_t end = k + (count & 3); k != end; k++, b += PANEL)
            accumulate(sums, a, k, b, s->panel_stride, rows, vecs);
    }
#ifdef HAS_ORDERED_LOOPS /* or clang keeps in the loop what only the stores need */
    UNROLL for (int i = 0; i < rows * vecs; i++) VEC_PIN(sums[i / vecs][i % vecs]);
#endif
    shared->ahead = ahead;
}

#endif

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

INLINE void tile(const Sweep *s, SweepState *shared, int64_t row, int rows, int vecs,
                 int64_t columns) {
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
    static void name##_##rows(const Sweep *s, SweepState *shared, int64_t row) {                   \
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
    assert(s->columns > 0 && s->columns <= SWEEP_COLUMNS && (s->skip < s->run_length || !s->depth));
    static void (*const tiles[TILE_ROWS][3])(const Sweep *, SweepState *,
                                             int64_t) = {EACH_HEIGHT(LIST_TILES)};
    int width = s->columns == SWEEP_COLUMNS ? 0 : s->columns <= SWEEP_COLUMNS / 2 ? 1 : 2;
    SweepState shared = {.ahead = s->ahead};
    for (int64_t v = 0; s->finish.bias && !s->resumes && v < TILE_VECS; v++)
        shared.bias[v] = load_lanes(s->finish.bias + v * LANES, s->columns - v * LANES);
    for (int64_t row = 0, rows; row < s->row_count; row += rows) {
        rows = next_height(s->row_count - row);
        tiles[rows - 1][width](s, &shared, row);
    }
}
