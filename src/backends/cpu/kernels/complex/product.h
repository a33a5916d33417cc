/* Elementwise products and quotients of complex numbers. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* The real parts and the imaginary ones, wherever each lie. */
typedef struct ComplexRow {
    const float *parts[2];
    int64_t strides[2];
} ComplexRow;

/* Stores dense pairs. */
typedef void (*ComplexFunction)(float *to, const ComplexRow *operands, int64_t count);

typedef struct ComplexKernels {
    ComplexFunction join;             /* of one operand */
    ComplexFunction multiply, divide; /* of two. Each real product is rounded */
} ComplexKernels;

ISA_DECLARE(ComplexKernels, complex_kernels);
