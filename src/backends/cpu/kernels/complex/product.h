/* Elementwise products of complex numbers. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* The real parts and the imaginary ones, wherever each lie. */
typedef struct ComplexRow {
    const float *parts[2];
    int64_t strides[2];
} ComplexRow;

typedef struct ComplexKernels {
    /* Stores x * y as dense pairs, or with no `y`, x. Each real product is rounded. */
    void (*multiply)(float *to, const ComplexRow *x, const ComplexRow *y, int64_t count);
} ComplexKernels;

ISA_DECLARE(ComplexKernels, complex_kernels);
