/* The inner loops with which the quantizer makes the weights of ops/rotated.h. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ops/rotated.h"

/* One group of a panel. Its elements are rounded from the last to the first, and each one's error
 * is made up for by those that are left. */
typedef struct GroupFit {
    uint8_t *to;
    int64_t bits, length;
    float *weights;       /* rotated; each is replaced by its error */
    const float *targets; /* the same, plus what later groups' errors ask of them */
    int64_t weights_stride, targets_stride;
    /* NULL, or for i > j, how much of element i's error goes to element j, at [i][j]. */
    const float *feedback;
    int64_t feedback_stride;
} GroupFit;

typedef struct FittingKernels {
    void (*fit)(const GroupFit *group);
    /* to += factor * from */
    void (*add_scaled)(float *to, const float *from, float factor, int64_t count);
    /* sums += x * x, and peaks = max(peaks, |x|) */
    void (*add_squares)(double *sums, float *peaks, const float *x, int64_t count);
} FittingKernels;

ISA_DECLARE(FittingKernels, fitting_kernels);
