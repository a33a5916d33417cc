/* Copies of strided blocks. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* Each side has two strides, in elements of `size` bytes: between rows, and between columns. */
typedef void (*CopyBlock)(void *to, const int64_t *to_strides, const void *from,
                          const int64_t *from_strides, int64_t rows, int64_t columns, size_t size);

typedef struct CopyKernels {
    CopyBlock block;
} CopyKernels;

ISA_DECLARE(CopyKernels, copy_kernels);
