/* The f32 matrix product that convolutions and matmuls are made of.
 *
 * Each result is summed in order of depth, a block at a time. Tasks divide only the rows and the
 * columns, so the thread count does not change a bit of it. */
#ifndef RUSH_BACKENDS_CPU_KERNELS_GEMM_H
#define RUSH_BACKENDS_CPU_KERNELS_GEMM_H

#include "backends/cpu/plan/plan.h"

/* Weights are stored in panels, [column / PANEL][depth][column % PANEL], padded with zeros. The
 * width is a cache line on every instruction set, so one file suits them all. */
enum { PANEL = 16, MAX_BLOCK_ROWS = 256 };

/* The size of the fewest equal blocks, of at most `limit`, that cover `total`. */
static inline int64_t even_block(int64_t total, int64_t limit) {
    return total ? divide_up(total, divide_up(total, max_int(limit, 1))) : 1;
}

/* Several axes counted as one, in row-major order. */
typedef struct Axes {
    int count;
    int64_t sizes[MAX_RANK], strides[MAX_RANK];
} Axes;

static inline int64_t axes_offset(const Axes *axes, int64_t index) {
    int64_t offset = 0;
    for (int i = axes->count - 1; i >= 0; index /= axes->sizes[i--])
        offset += index % axes->sizes[i] * axes->strides[i];
    return offset;
}

/* What is done to a result before it is stored, in the order of the fields. Any may be absent. */
typedef struct Finish {
    const float *bias;     /* for each column */
    const float *residual; /* laid out as the output is */
    bool clamps;
    float low, high;
    void (*function)(float *to, const float *from, int64_t count);
} Finish;

/* The finish of the part of an output that begins at `offset`, in `column`. */
static inline Finish finish_from(Finish finish, int64_t offset, int64_t column) {
    finish.bias = finish.bias ? finish.bias + column : NULL;
    finish.residual = finish.residual ? finish.residual + offset : NULL;
    return finish;
}

/* The shape of c = a @ b. A row of `a` is `run_count` runs of `run_length` neighbours, which is how
 * a convolution reads its windows where they lie. */
typedef struct GemmShape {
    Axes rows; /* of `a`; at least one */
    const int64_t *run_offsets;
    int64_t run_count, run_length;
    bool packed; /* `b` is in panels, or else has these strides: */
    int64_t depth_stride, column_stride;
    Dtype half; /* 0, or the 16-bit type of a `b` that is not packed and has a depth_stride of 1 */
    int64_t inner_taps; /* for gemm_bf16 alone: 0, or the taps of panels in Winograd's order */
    int64_t c_stride;
    int64_t block_rows, block_depth, block_columns; /* see gemm_choose_blocks */
} GemmShape;

static inline int64_t gemm_depth(const GemmShape *shape) {
    return shape->run_count * shape->run_length;
}

static inline const void *gemm_b_plus(const GemmShape *shape, const void *b, int64_t elements) {
    return (const char *)b + elements * (shape->half ? 2 : 4);
}

/* The part of a product that one task computes. `b`, `c` and `finish` begin at its corner. */
typedef struct Gemm {
    const GemmShape *shape;
    int64_t first_row, rows, columns;
    const float *a;
    const void *b;
    float *c;
    Finish finish;
    float *panel; /* room for block_depth * PANEL floats, unless `b` is packed */
} Gemm;

/* Some of its rows and, from the start of a panel, some of its columns. `b` is packed. */
static inline Gemm gemm_part(const Gemm *g, int64_t row, int64_t rows, int64_t column,
                             int64_t columns) {
    int64_t offset = row * g->shape->c_stride + column;
    Gemm part = *g;
    part.first_row += row;
    part.rows = rows;
    part.columns = columns;
    part.b = (const float *)g->b + column * gemm_depth(g->shape);
    part.c += offset;
    part.finish = finish_from(g->finish, offset, column);
    return part;
}

/* The addresses of some of its rows of `a`. */
static inline void gemm_find_rows(const float **rows, const Gemm *g, int64_t first, int64_t count) {
    const Axes *axes = &g->shape->rows;
    int64_t size = axes->sizes[axes->count - 1], stride = axes->strides[axes->count - 1];
    first += g->first_row;
    for (int64_t i = 0; i < count;) {
        const float *start = g->a + axes_offset(axes, first + i);
        int64_t line = min_int(count - i, size - (first + i) % size);
        for (int64_t j = 0; j < line; j++)
            rows[i++] = start + j * stride;
    }
}

typedef struct GemmKernels {
    int64_t tile_rows;
    void (*multiply)(const Gemm *gemm);
    /* For so few rows that packing would not pay. Needs one run, and a depth_stride of 1. */
    void (*dot)(const Gemm *gemm);
} GemmKernels;

ISA_DECLARE(GemmKernels, gemm_kernels);

/* A way to multiply by a packed `b` with fewer multiplications. */
typedef struct GemmShortcut {
    const char *name;
    const GemmKernels *rival; /* it is faster than these, but may not be than a later set's */
    int64_t rows, columns;    /* a task's corner is at a multiple of each */
    /* Sizes the blocks, and returns how many bytes Gemm.panel needs. If the shortcut would not pay,
     * changes nothing and returns 0. */
    size_t (*fit)(GemmShape *shape, int64_t rows, int64_t columns, const Processor *processor);
    void (*multiply)(const Gemm *gemm);
} GemmShortcut;

ISA_DECLARE(GemmShortcut, gemm_sparse);
ISA_DECLARE(GemmShortcut, gemm_strassen);
ISA_DECLARE(GemmShortcut, gemm_bf16); /* AMX only; it has no rival, and always fits */

#endif
