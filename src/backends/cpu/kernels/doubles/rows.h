/* What the layers of a float64 model do to a dense row. `to` may be `x`. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

typedef enum SoftmaxForm {
    PLAIN_SOFTMAX,
    LOG_SOFTMAX,
    ATTENTION_SOFTMAX, /* a row that is all minus infinity gives zeros */
} SoftmaxForm;

/* A normalized element is (x - mean) * scale. */
typedef struct RowMoments {
    double mean, scale;
} RowMoments;

typedef struct DoubleRowKernels {
    void (*softmax)(double *to, const double *x, int64_t length, SoftmaxForm form);
    RowMoments (*measure)(const double *x, int64_t length, double epsilon, bool centered);
    /* The weight and the bias may be NULL. With a `step` of 0 each is one number, or else a row. */
    void (*normalize)(double *to, const double *x, int64_t length, RowMoments moments,
                      const double *weight, const double *bias, int64_t step);
    /* to += x, or else the larger of the two, of which a NaN is one. */
    void (*fold)(double *to, const double *x, int64_t length, bool maximum);
} DoubleRowKernels;

ISA_DECLARE(DoubleRowKernels, double_row_kernels);
