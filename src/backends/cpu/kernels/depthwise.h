/* The kernel for convolutions in which each channel is a group, or a group has a few channels. */
#ifndef RUSH_BACKENDS_CPU_KERNELS_DEPTHWISE_H
#define RUSH_BACKENDS_CPU_KERNELS_DEPTHWISE_H

#include "backends/cpu/lower/float/conv.h"

/* A row of the input under a row of the kernel. Rows of padding have none. */
typedef struct Line {
    const float *pixels; /* dense, and readable up to a whole PANEL of channels */
    int64_t first_tap;
} Line;

/* One row of the output. */
typedef struct DepthwiseRow {
    const Conv *conv;
    const Line *lines;
    int64_t line_count, group; /* the inputs in one: a power of two, up to PANEL */
    const float *panels;
    const float *zeros;  /* a pixel of them, up to a whole PANEL */
    const float **table; /* room for DEPTHWISE_TILE pointers for each tap */
    float *y;
    Finish finish;
    bool prefetches;
} DepthwiseRow;

enum { DEPTHWISE_TILE = 8 };

typedef struct DepthwiseKernels {
    void (*row)(const DepthwiseRow *row);
} DepthwiseKernels;

ISA_DECLARE(DepthwiseKernels, depthwise_kernels);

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

#endif
