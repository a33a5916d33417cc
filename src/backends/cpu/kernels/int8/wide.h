/* Products of 8-bit weights and wider activations: floats, or 16-bit integers a byte at a time. */
#pragma once

#include "backends/cpu/kernels/int8/product.h"

/* A float holds the sum of this many products of 255 * 128 exactly. */
enum { INT8_FLOAT_TERMS = 512 };

typedef struct WideProductKernels {
    /* As Int8ProductKernels.multiply, for rows of floats. */
    void (*multiply_floats)(const Int8Rows *x, const Int8Weights *weights, int64_t first,
                            int64_t count, float *sums);
    /* low = 256 * high + low, as floats. Both have rows of INT8_SUMS_STRIDE. */
    void (*join_sums)(void *low, const int32_t *high, int64_t rows, int64_t columns);
    void (*split_words)(uint8_t *low, uint8_t *high, const uint16_t *x, int64_t count);
} WideProductKernels;

ISA_DECLARE(WideProductKernels, wide_product_kernels);
