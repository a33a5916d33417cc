/* Kernels that read whole rows or windows of floats: reductions and normalizations. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

typedef enum Fold { FOLD_SUM, FOLD_MAX, FOLD_MIN, FOLD_COUNT } Fold;

/* A grid of pixels, each with contiguous channels. */
typedef struct PixelWindow {
    int64_t rows, row_stride, columns, column_stride;
} PixelWindow;

typedef struct Normalization {
    const float *weight, *bias; /* either may be NULL */
    float epsilon;
    bool rms;
} Normalization;

typedef struct RowKernels {
    /* NaN passes through both. A window's result is divided by `divisor`. */
    double (*fold_row[FOLD_COUNT])(const float *x, int64_t count);
    void (*fold_window[FOLD_COUNT])(float *to, const float *x, int64_t channels,
                                    const PixelWindow *window, float divisor);
    void (*softmax)(float *to, const float *x, int64_t count, bool log);
    void (*layer_norm)(float *to, const float *x, int64_t count, const Normalization *n);
    /* Of dense pixels: a row of each channel's mean, then one of its summed squared deviations. */
    void (*moments)(float *to, const float *x, int64_t pixels, int64_t channels);
    /* (x - mean) * scale + shift, where `terms` has a row of channels for each of the three. */
    void (*standardize)(float *to, const float *x, int64_t pixels, int64_t channels,
                        const float *terms);
} RowKernels;

ISA_DECLARE(RowKernels, row_kernels);
