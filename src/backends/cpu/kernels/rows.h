/* Kernels that read whole rows or windows of floats: reductions and normalizations. */
#ifndef RUSH_BACKENDS_CPU_KERNELS_ROWS_H
#define RUSH_BACKENDS_CPU_KERNELS_ROWS_H

#include "backends/cpu/plan/loop.h"

typedef enum Fold { FOLD_SUM, FOLD_MAX, FOLD_MIN, FOLD_COUNT } Fold;

/* A grid of pixels, each with contiguous channels. */
typedef struct Window {
    int64_t rows, row_stride, columns, column_stride;
} Window;

typedef struct Normalization {
    const float *weight, *bias; /* either may be NULL */
    float epsilon;
    bool rms;
} Normalization;

typedef struct RowKernels {
    /* NaN passes through both. A window's result is divided by `divisor`. */
    double (*fold_row[FOLD_COUNT])(const float *x, int64_t count);
    void (*fold_window[FOLD_COUNT])(float *to, const float *x, int64_t channels,
                                    const Window *window, float divisor);
    void (*softmax)(float *to, const float *x, int64_t count, bool log);
    void (*layer_norm)(float *to, const float *x, int64_t count, const Normalization *n);
    /* Of dense pixels: a row of each channel's mean, then one of its summed squared deviations. */
    void (*moments)(float *to, const float *x, int64_t pixels, int64_t channels);
    /* (x - mean) * scale + shift, where `terms` has a row of channels for each of the three. */
    void (*standardize)(float *to, const float *x, int64_t pixels, int64_t channels,
                        const float *terms);
    /* Each dense pixel is the weighted sum of 1, 2 or 4 others: `count` offsets and weights each.
     */
    void (*blend)(float *to, const float *x, int64_t pixels, int64_t channels,
                  const int64_t *offsets, const float *weights, int count);
} RowKernels;

ISA_DECLARE(RowKernels, row_kernels);

/* The rows of an operand that some of its axes span, and where each one's result goes. */
typedef struct Rows {
    Loop loop; /* over the other axes */
    Strided in, out;
    int64_t count, length;
    size_t tasks;
} Rows;

/* `out` has a stride for each axis of `x`. An element takes about `cycles`. */
Rows rows_make(const Planner *p, const Value *x, unsigned inner, Strided in, Strided out,
               double cycles);

/* Of a reduce node: a bit mask, and its output's strides on the axes of its operand. */
unsigned reduced_axes(const Node *node);
Strided on_input_axes(const Node *node, unsigned axes, Strided out);

static inline void *rows_at(const Rows *rows, const Strided *side, const Worker *w, int64_t row,
                            size_t size) {
    return (char *)ref_data(w, side->at) +
           loop_offset(&rows->loop, rows->loop.rank, side->strides, row) * (int64_t)size;
}

#endif
