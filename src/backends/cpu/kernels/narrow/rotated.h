/* Products with the weights of ops/rotated.h. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ops/rotated.h"

/* A group of a row of `x`, rotated and rounded. */
typedef struct RoundedGroup {
    struct {
        int8_t integers[ROTATED_BLOCK];
        /* What its sums start from, which takes the weights' zero off them: for 4 bits, and for the
         * two halves of a block of 6. */
        int32_t starts[3];
    } blocks[ROTATED_GROUP / ROTATED_BLOCK];
    float scale;
} RoundedGroup;

/* A product reads as many rows as make a multiple of the first. */
enum { ROTATED_ROW_SLACK = 12, MOST_ROTATED_ROWS = 8 * ROTATED_ROW_SLACK };

/* A few rows wait on memory, which serves several streams faster than one. */
enum { FEW_ROTATED_ROWS = 4, MOST_STREAMS = 4 };

/* y = x @ w' + bias, for one panel, and for each that is a multiple of `apart` columns after it. */
typedef struct RotatedProduct {
    const uint8_t *panel;
    int64_t bits, depth;
    int64_t columns, apart; /* the first count to the end of the matrix */
    const RoundedGroup *x;  /* [group][row] */
    int64_t rows, x_stride;
    const float *bias; /* may be NULL */
    float *y;
    int64_t y_stride;
    const int64_t *places; /* of the rows in `y`; NULL if they are in order */
} RotatedProduct;

typedef struct RotatedKernels {
    /* As rotate_group. */
    void (*rotate)(float *x, int64_t length);
    /* Of `count` elements, times their gains. */
    void (*round)(RoundedGroup *to, const float *x, const float *gains, int64_t count);
    /* Of at most MOST_ROTATED_ROWS. A row's result is the same whatever rows are beside it. */
    void (*multiply)(const RotatedProduct *product);
} RotatedKernels;

ISA_DECLARE(RotatedKernels, rotated_kernels);
