/* Loops that reach the processor's limits, so that those can be measured. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* Each does nothing but the work that it is named for, and returns how much of it that was. */
typedef struct PeakKernels {
    double (*multiply_floats)(int64_t rounds);
    double (*multiply_bytes)(int64_t rounds);
    double (*read)(const float *from, int64_t count); /* a multiple of PEAK_GRAIN */
} PeakKernels;

ISA_DECLARE(PeakKernels, peak_kernels);

enum { PEAK_GRAIN = 128 };
