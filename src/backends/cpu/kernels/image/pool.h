/* Pooling of floats over up to three axes, a line of the output at a time. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/float/geometry.h"

/* The inputs that one output reads along one axis, and that axis's factor of its divisor. */
typedef struct PoolSpan {
    int64_t first, count, divisor;
} PoolSpan;

typedef struct PoolAxis {
    const PoolSpan *spans;
    int64_t size, outputs, stride, dilation; /* `stride` is the input's, in memory */
} PoolAxis;

typedef struct PoolShape {
    PoolAxis axes[SPATIAL];
    int64_t channels; /* which are neighbours */
    int64_t divisor;  /* unless 0, in place of those of the spans */
} PoolShape;

typedef struct PoolLine {
    const PoolShape *shape;
    const float *image;
    PoolSpan deep, down;
    int64_t first, end; /* the pixels of the line to compute */
    float *to;          /* the line, which is dense */
    int64_t *positions; /* likewise, for `locate` */
} PoolLine;

/* As in PyTorch, the first maximum wins, but the last NaN. */
typedef struct PoolKernels {
    void (*average)(const PoolLine *line);
    void (*max)(const PoolLine *line);
    void (*locate)(const PoolLine *line);
} PoolKernels;

ISA_DECLARE(PoolKernels, pool_kernels);
