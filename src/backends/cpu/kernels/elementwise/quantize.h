/* quantize and dequantize, with a scale and a zero point for each element. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* The type of the scales, and that of their products. See op_quantize. */
typedef enum Scaling { FLOAT_SCALES, DOUBLE_SCALES, ONE_DOUBLE_SCALE } Scaling;

typedef struct QuantizeForm {
    Scaling scaling;
    bool real_zeros; /* they have the scales' type, and are added before rounding; else int32 */
    float min, max;
} QuantizeForm;

/* Only `reals` ends at `count`. The other rows go on to a multiple of 16 elements. */
typedef struct QuantizeKernels {
    /* False if it met a NaN that a finite scale would have rounded. */
    bool (*quantize)(const QuantizeForm *form, int32_t *integers, const float *reals,
                     const void *scales, const void *zeros, int64_t count);
    void (*dequantize)(float *reals, const int32_t *integers, const float *scales,
                       const int32_t *zeros, int64_t count);
} QuantizeKernels;

ISA_DECLARE(QuantizeKernels, quantize_kernels);
