/* One output pixel of a quantized pool. */
#pragma once

#include "backends/cpu/kernels/float/rows.h"
#include "backends/cpu/kernels/int8/elementwise.h"

typedef struct Int8PoolKernels {
    /* Both read into the slack after `x`. */
    void (*max_pool)(void *y, const void *x, int64_t channels, const PixelWindow *window,
                     rush_dtype dtype);
    void (*average_pool)(void *y, const void *x, int64_t channels, const PixelWindow *window,
                         const Map *codings, float divisor);
} Int8PoolKernels;

ISA_DECLARE(Int8PoolKernels, int8_pool_kernels);
