/* The row operations of which factorizations are made, on matrices of doubles. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* A view, whose strides may be negative. */
typedef struct DoubleMatrix {
    double *data;
    int64_t rows, columns, down, across;
} DoubleMatrix;

typedef struct EliminationKernels {
    /* to += factor * a b, where `to` and `b` have contiguous rows, and `to` overlaps neither. Terms
     * are added in order and each is rounded, so that equal rows cancel exactly. */
    void (*add_product)(const DoubleMatrix *to, double factor, const DoubleMatrix *a,
                        const DoubleMatrix *b);
    void (*divide)(double *x, int64_t count, double divisor);
    /* (x, y) = (c x + s y, c y - s x) */
    void (*rotate)(double *x, double *y, int64_t count, double c, double s);
    /* m -= tau m v v', where `m` has contiguous rows and does not overlap `v`. */
    void (*reflect_rows)(const DoubleMatrix *m, const double *v, double tau);
    /* m -= tau v v' m, where `m` has three contiguous rows, and `v` is a 1 and then `tail`. */
    void (*reflect_three)(const DoubleMatrix *m, const double *tail, double tau);
} EliminationKernels;

ISA_DECLARE(EliminationKernels, elimination_kernels);
