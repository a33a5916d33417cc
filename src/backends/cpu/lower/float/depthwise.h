/* A depthwise convolution, for the steps that run some of its rows. */
#pragma once

#include "backends/cpu/kernels/float/depthwise.h"
#include "backends/cpu/lower/float/conv.h"

/* A planned convolution. */
typedef struct Depthwise {
    Conv conv;
    const DepthwiseKernels *kernels;
    Weights weights;
    const float *zeros;
    int64_t ring_rows; /* the input keeps row i at i % ring_rows */
    bool prefetches;   /* for images that L2 cannot hold */
    Output output;
} Depthwise;

/* All of it but the output. */
Depthwise depthwise_make(Planner *p, const ConvPlan *plan);
size_t depthwise_scratch_bytes(const Conv *conv);
/* Computes some of its output_rows. `y` is the first of them. */
void depthwise_rows(const Depthwise *d, const Worker *w, const float *x, int64_t first, int64_t end,
                    float *y);
