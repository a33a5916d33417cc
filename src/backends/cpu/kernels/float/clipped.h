/* A convolution of one group whose windows lie largely in the padding, as with a wide dilation on a
 * small image. Each tap is a product over only the pixels for which it falls inside. */
#pragma once

#include "backends/cpu/kernels/float/gemm.h"
#include "backends/cpu/kernels/float/geometry.h"

/* Some output pixels, counted through the batch, and some of their channels. */
typedef struct ClippedBlock {
    const Conv *conv;
    int64_t first_pixel, pixels;      /* at most MAX_BLOCK_ROWS */
    int64_t first_column, end_column; /* the first begins a panel */
    const float *x;                   /* dense and channels-last */
    const void *panels;               /* over [taps][inputs] */
    WeightFormat format;
    float *y;         /* the whole output, which is not the residual */
    int64_t y_stride; /* between pixels */
    Finish finish;
    float *scratch; /* clipped_scratch_bytes */
} ClippedBlock;

/* Two panels' sums, and then their weights for one tap. */
static inline size_t clipped_scratch_bytes(const Conv *conv) {
    return sizeof(float[2][PANEL]) * (size_t)(MAX_BLOCK_ROWS + conv->inputs);
}

typedef struct ClippedKernels {
    void (*block)(const ClippedBlock *block);
} ClippedKernels;

ISA_DECLARE(ClippedKernels, clipped_kernels);
