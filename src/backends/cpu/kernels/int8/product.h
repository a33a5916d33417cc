/* Exact products of 8-bit activations and constant signed 8-bit weights.
 *
 * A tile of rows of activations is encoded once, in whatever form suits the instruction set, and
 * then multiplied by many columns of weights. The weights have one layout for all instruction sets:
 * panels of INT8_PANEL columns, each a run of quads [INT8_PANEL][4] along the depth. */
#pragma once

#include "backends/cpu/kernels/derived.h"
#include "backends/cpu/kernels/dispatch.h"

enum {
    INT8_ROWS = 6, /* what most kernels multiply at once */
    INT8_MAX_ROWS = 8 * INT8_ROWS,
    INT8_PANEL = 16,
    INT8_QUAD_BYTES = 4 * INT8_PANEL,
    INT8_PREFETCH_BYTES = 16 * INT8_QUAD_BYTES,
    INT8_SPAN = 256,                           /* the most columns that one call multiplies */
    INT8_SUMS_STRIDE = INT8_SPAN + INT8_PANEL, /* no power of two, to spread over the cache */
    INT8_MAX_DEPTH = 65792,                    /* a deeper sum of 255 * -128 would leave 32 bits */
};

typedef struct Int8Weights {
    const int8_t *data;
    int64_t panels, quads;
    const void *facts; /* what `survey` found */
} Int8Weights;

/* The activations of one tile. The 32 bytes after each row must be readable. */
typedef struct Int8Rows {
    const void *first;
    int64_t count, depth, stride; /* in elements */
    uint8_t flip;                 /* 0x80 if they are signed, else 0 */
    const int32_t *zero_points;
    int64_t step; /* from one row's zero point to the next's */
    bool lasting; /* they stay as they are for as long as their tile is used */
} Int8Rows;

/* The weights or rows that come next, which a kernel may fetch into L2 as it multiplies. */
typedef struct Int8Ahead {
    uintptr_t at, end;
    float pace; /* in bytes for each quad of each sum */
} Int8Ahead;

/* One task's stream of tiles. It outlasts them. */
typedef struct Int8Encoder {
    const Int8Weights *weights;
    int64_t panels;    /* how many each tile will be multiplied by */
    int tiles, method; /* for the kernel to keep; they start at 0 */
    Int8Ahead ahead;
} Int8Encoder;

/* What each set's `encode` and `multiply` assert. */
static inline bool int8_rows_fit(const Int8Rows *rows, const Int8Weights *weights) {
    return rows->count > 0 && rows->count <= INT8_MAX_ROWS && rows->depth <= 4 * weights->quads;
}

static inline bool int8_span_fits(const Int8Weights *weights, int64_t first, int64_t count) {
    return first >= 0 && first + count <= weights->panels && count * INT8_PANEL <= INT8_SPAN;
}

typedef struct Int8ProductKernels {
    DerivedForm facts;
    size_t (*facts_bytes)(const Int8Weights *weights);
    void (*survey)(const Int8Weights *weights, void *facts);
    /* A multiple of 64, as a tile's address must be. */
    size_t (*tile_bytes)(const Int8Weights *weights, int64_t rows);

    void (*encode)(Int8Encoder *encoder, const Int8Rows *rows, void *tile);
    /* sums[row][column] = the sum of (activation - zero point) * weight, where column 0 begins
     * panel `first`. `sums` is aligned to 64, with rows of INT8_SUMS_STRIDE. */
    void (*multiply)(const void *tile, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *sums);
    int64_t rows; /* a tile is fastest with a multiple of this many */
} Int8ProductKernels;

ISA_DECLARE(Int8ProductKernels, int8_product_kernels);
