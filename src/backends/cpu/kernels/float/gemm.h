/* The f32 matrix product that convolutions and matmuls are made of.
 *
 * Each result is summed in order of depth, a block at a time. Tasks divide only the rows and the
 * columns, so the thread count does not change a bit of it. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/float/finish.h"
#include "backends/cpu/kernels/float/widen.h"
#include "base/counts.h"

enum { FEW_ROWS = 4, MAX_BLOCK_ROWS = 256 };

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

/* The shape of c = a @ b. A row of `a` is `run_count` runs of `run_length` neighbours, which is how
 * a convolution reads its windows where they lie. */
typedef struct GemmShape {
    Axes rows; /* of `a`; at least one */
    const int64_t *run_offsets;
    int64_t run_count, run_length;
    WeightFormat format;                 /* of `b` */
    int64_t depth_stride, column_stride; /* unless that is in panels */
    int64_t inner_taps; /* for gemm_bf16 alone: 0, or the taps of panels in Winograd's order */
    int64_t c_stride;
    int64_t block_rows, block_depth, block_columns; /* see gemm_choose_blocks */
} GemmShape;

static inline int64_t gemm_depth(const GemmShape *shape) {
    return shape->run_count * shape->run_length;
}

static inline bool gemm_in_panels(const GemmShape *shape) {
    return weight_formats[shape->format].layout == IN_PANELS;
}

/* How many elements into `b` a weight lies. In panels, the column must begin one. */
static inline int64_t gemm_b_offset(const GemmShape *shape, int64_t k, int64_t column) {
    return gemm_in_panels(shape) ? column * gemm_depth(shape) + k * PANEL
                                 : column * shape->column_stride + k * shape->depth_stride;
}

static inline const void *gemm_b_plus(const GemmShape *shape, const void *b, int64_t elements) {
    return weights_plus(b, shape->format, elements);
}

static inline bool gemm_can_dot(const GemmShape *shape) {
    return !gemm_in_panels(shape) && shape->depth_stride == 1 && shape->run_count == 1;
}

/* The room in which the weights of a block of depth are widened. */
static inline size_t gemm_panel_bytes(const GemmShape *shape) {
    return shape->format == F32_PANELS ? 0 : sizeof(float[2][PANEL]) * (size_t)shape->block_depth;
}

/* The part of a product that one task computes. `b`, `c` and `finish` begin at its corner. */
typedef struct Gemm {
    const GemmShape *shape;
    int64_t first_row, rows, columns;
    const float *a;
    const void *b;
    float *c;
    Finish finish;
    float *panel; /* gemm_panel_bytes */
} Gemm;

/* What every kernel of the product asserts. */
static inline bool gemm_is_sound(const Gemm *g) {
    const GemmShape *shape = g->shape;
    return shape->format < NO_FORMAT && shape->rows.count > 0 && shape->block_depth > 0 &&
           shape->block_rows > 0 && shape->block_rows <= MAX_BLOCK_ROWS &&
           g->columns <= shape->c_stride;
}

/* Some of its rows and, from the start of a panel, some of its columns. */
static inline Gemm gemm_part(const Gemm *g, int64_t row, int64_t rows, int64_t column,
                             int64_t columns) {
    int64_t offset = row * g->shape->c_stride + column;
    Gemm part = *g;
    part.first_row += row;
    part.rows = rows;
    part.columns = columns;
    part.b = gemm_b_plus(g->shape, g->b, gemm_b_offset(g->shape, 0, column));
    part.c += offset;
    part.finish = finish_from(g->finish, offset, column);
    return part;
}

/* Some of its weights, which are in panels. */
static inline PanelStretch gemm_stretch(const Gemm *g, int64_t k, int64_t depth, int64_t column,
                                        int64_t columns) {
    const GemmShape *shape = g->shape;
    return (PanelStretch){gemm_b_plus(shape, g->b, gemm_b_offset(shape, k, column)),
                          shape->format,
                          gemm_depth(shape) * PANEL,
                          depth,
                          columns,
                          finish_from(g->finish, 0, column).gains};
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
    /* For up to FEW_ROWS, for which a panel would not pay. Needs gemm_can_dot. */
    void (*dot)(const Gemm *gemm);
} GemmKernels;

ISA_DECLARE(GemmKernels, gemm_kernels);

/* A way to multiply by weights in panels with fewer multiplications. */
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
