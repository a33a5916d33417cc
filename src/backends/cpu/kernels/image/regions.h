/* One bin of a box, in an image whose channels are neighbours. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

typedef struct BinTap {
    int64_t offset;
    float weight;
} BinTap;

/* Its pixels are each of the rows with each of the columns, whose weights multiply. */
typedef struct BinTaps {
    const BinTap *rows, *columns;
    int64_t row_count, column_count;
} BinTaps;

typedef struct RegionKernels {
    void (*mean)(float *to, const float *x, int64_t channels, const BinTaps *bin, float divisor);
    /* It ignores the weights and the divisor, and passes over NaN. It is at least -FLT_MAX. */
    void (*max)(float *to, const float *x, int64_t channels, const BinTaps *bin, float divisor);
} RegionKernels;

ISA_DECLARE(RegionKernels, region_kernels);
