/* A convolution of one channel with a stride of 1 along its lines, which the vectors follow. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/float/finish.h"

/* Lengths are multiples of this. */
enum { FILTER_STRIP = 64 };

typedef struct FilterKernels {
    /* Adds to each sums[i] the products of line[i + k * dilation] and weights[k * PANEL]. */
    void (*add_taps)(float *sums, const float *line, int64_t length, const float *weights,
                     int64_t taps, int64_t dilation);
    /* Any number of them. The bias is one float. */
    void (*store)(float *to, const float *sums, int64_t count, const Finish *finish);
} FilterKernels;

ISA_DECLARE(FilterKernels, filter_kernels);
