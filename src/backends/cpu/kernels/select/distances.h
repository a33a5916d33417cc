/* The distances from one point to each of some others. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

typedef struct Metric {
    float p;        /* not negative */
    bool skips_nan; /* only where p is infinite */
    int64_t depth;  /* how many coordinates a point has */
    int64_t stride; /* of the others, along the axis that is not contiguous */
} Metric;

/* Reads and writes no more than its operands have. */
typedef void DistanceRow(float *to, const float *point, const float *others, int64_t count,
                         const Metric *metric);

typedef struct DistanceKernels {
    DistanceRow *along;  /* each of the others is contiguous */
    DistanceRow *across; /* each coordinate is contiguous, across the others */
} DistanceKernels;
ISA_DECLARE(DistanceKernels, distance_kernels);
