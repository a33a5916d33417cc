/* The quantized depthwise convolution multiplies pairs: the elements of an upper and a lower row. A
 * Cell holds those of one pixel's group of channels. */
#pragma once

#include "backends/cpu/kernels/int8/coding.h"

enum { DEPTHWISE_PIXELS = 7 }; /* a row is fastest in multiples of this */

typedef struct RowPair {
    const uint8_t *rows[2];
    int64_t steps[2]; /* from one pixel to the next, in bytes */
    rush_dtype dtype;
    int64_t pixels, groups;
    int64_t pitch; /* from one group's cells to the next's */
} RowPair;

/* One output row of some groups of channels. */
typedef struct Int8DepthwiseRow {
    const Cell *cells;
    const int32_t *offsets; /* for each tap, the cell that the first output reads */
    const Cell *weights; /* for each group, the int32_t that its sums start from, then its taps */
    int64_t taps, stride, pixels, groups, pitch;
    int32_t *sums; /* [pixels][groups][INT8_GROUP] */
} Int8DepthwiseRow;

typedef struct Int8DepthwiseKernels {
    /* Reads into the slack after each row. */
    void (*pair_rows)(Cell *to, const RowPair *from);
    void (*depthwise)(const Int8DepthwiseRow *row);
} Int8DepthwiseKernels;

ISA_DECLARE(Int8DepthwiseKernels, int8_depthwise_kernels);
