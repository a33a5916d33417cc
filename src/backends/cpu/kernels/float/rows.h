/* Kernels that read whole rows or windows of floats: reductions and normalizations. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

typedef enum Fold { FOLD_SUM, FOLD_MAX, FOLD_MIN, FOLD_COUNT } Fold;

/* A grid of pixels, each with contiguous channels. */
typedef struct PixelWindow {
    int64_t rows, row_stride, columns, column_stride;
} PixelWindow;

enum { LONGEST_SHORT_ROW = 128, SOFTMAX_STRIP = 128 };

/* Contiguous rows, `stride` apart, each of which is folded and then divided. */
typedef struct ShortRows {
    Fold fold;
    bool squared; /* of a sum: its terms are squares */
    int64_t length, stride;
    float divisor;
} ShortRows;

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
    double (*sum_squares)(const float *x, int64_t count);
    void (*fold_short)(float *to, const float *x, int64_t count, const ShortRows *rows);
    void (*softmax)(float *to, const float *x, int64_t count, bool log);
    /* Of at most SOFTMAX_STRIP short `rows`, which lie a stride apart. */
    void (*softmax_short)(float *to, int64_t to_stride, const float *x, int64_t stride,
                          int64_t count, int64_t rows, bool log);
    /* Of at most SOFTMAX_STRIP neighbouring `columns`, whose `count` elements lie a stride apart.
     */
    void (*softmax_across)(float *to, int64_t to_stride, const float *x, int64_t stride,
                           int64_t count, int64_t columns, bool log);
    void (*layer_norm)(float *to, const float *x, int64_t count, const Normalization *n);
    /* Of dense pixels: a row of each channel's mean, then one of its summed squared deviations. */
    void (*moments)(float *to, const float *x, int64_t pixels, int64_t channels);
    /* The same two numbers of one row, and (x - mean) * scale + shift of one row. */
    void (*row_moments)(const float *x, int64_t count, double *mean, double *spread);
    void (*standardize_row)(float *to, const float *x, int64_t count, float mean, float scale,
                            float shift);
    /* (x - mean) * scale + shift, where `terms` has a row of channels for each of the three. */
    void (*standardize)(float *to, const float *x, int64_t pixels, int64_t channels,
                        const float *terms);
} RowKernels;

ISA_DECLARE(RowKernels, row_kernels);
