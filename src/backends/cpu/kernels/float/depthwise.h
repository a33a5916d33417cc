/* The kernel for convolutions in which each channel is a group, or a group has a few channels. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/float/finish.h"
#include "backends/cpu/kernels/float/geometry.h"

/* A row of the input under a row of the kernel. Rows of padding have none. */
typedef struct InputLine {
    const float *pixels; /* dense, and readable up to a whole PANEL of channels */
    int64_t first_tap;
} InputLine;

/* One row of the output. */
typedef struct DepthwiseRow {
    const Conv *conv;
    const InputLine *lines;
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
