/* Products with 4- and 8-bit weights that have a scale and a zero point for each block. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ops/blocks.h"

/* A tile is this many rows of the result, by a panel of its columns. */
enum { BLOCK_TILE_ROWS = 4 };

/* A word holds the next 32 / bits weights of one column, from its low end. */
typedef struct BlockWeights {
    const uint32_t *words;      /* [panel][word][column] */
    const void *scales;         /* [panel][block][column] */
    const uint8_t *zero_points; /* likewise, of `bits` each */
    int64_t columns, depth, block, blocks;
    int64_t column_words; /* enough for a whole number of X_BLOCK */
    int bits;
    bool half_scales;
} BlockWeights;

/* X_BLOCK neighbours of a row, in 8 bits. Of each eight the even ones come first, so that four
 * meet the low halves of a word's bytes, and four the high. */
typedef struct RoundedBlock {
    int8_t integers[X_BLOCK];
    float scale, sum;
} RoundedBlock;

/* y = x @ w' + bias, for one panel. The rows of `x` and of `y` are dense. */
typedef struct BlockProduct {
    const BlockWeights *weights;
    int64_t panel, rows;
    const void *x;
    const float *bias; /* may be NULL */
    float *y;
} BlockProduct;

typedef struct BlockKernels {
    void (*round_row)(RoundedBlock *to, const float *from, int64_t depth);
    void (*multiply_rounded)(const BlockProduct *product); /* 4-bit weights only */
    void (*multiply_floats)(const BlockProduct *product);
} BlockKernels;

ISA_DECLARE(BlockKernels, block_kernels);
