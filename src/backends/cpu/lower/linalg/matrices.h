/* What the factorizations share. */
#pragma once

#include "backends/cpu/kernels/doubles/elimination.h"
#include "base/counts.h"
#include "ops/linalg/band.h"

#include <math.h>
#include <string.h>

/* All are row-major. The results, and the scratch, start with anything in them. */
typedef struct Factoring {
    const EliminationKernels *kernels;
    DoubleMatrix in[3], out[3];
    double *scratch; /* as much as factors.h says */
    bool option;     /* the reverse order, the upper triangle, or that vectors are wanted */
} Factoring;

enum {
    FEW_COLUMNS = 4,
    PANEL_COLUMNS = 16, /* or rows, that are finished before the rest are brought up to date */
};

static inline double *entry(DoubleMatrix m, int64_t row, int64_t column) {
    return m.data + row * m.down + column * m.across;
}

static inline DoubleMatrix submatrix(DoubleMatrix m, int64_t row, int64_t column, int64_t rows,
                                     int64_t columns) {
    return (DoubleMatrix){rows && columns ? entry(m, row, column) : m.data, rows, columns, m.down,
                          m.across};
}

/* From one element to the last row and column. */
static inline DoubleMatrix trailing(DoubleMatrix m, int64_t row, int64_t column) {
    return submatrix(m, row, column, m.rows - row, m.columns - column);
}

static inline DoubleMatrix flipped(DoubleMatrix m) {
    return (DoubleMatrix){m.data, m.columns, m.rows, m.across, m.down};
}

/* These two take matrices whose rows follow each other. */
static inline void copy_whole(DoubleMatrix to, DoubleMatrix from) {
    if (to.rows && to.columns)
        memcpy(to.data, from.data, (size_t)(to.rows * to.columns) * sizeof(double));
}

static inline void set_diagonal(DoubleMatrix m, double value) {
    if (m.rows)
        memset(m.data, 0, (size_t)(m.rows * m.columns) * sizeof(double));
    for (int64_t i = 0; i < m.rows; i++)
        *entry(m, i, i) = value;
}

static inline void trade_doubles(double *a, double *b) {
    double kept = *a;
    *a = *b;
    *b = kept;
}

static inline void exchange_rows(DoubleMatrix m, int64_t row, int64_t other) {
    for (int64_t j = 0; row != other && j < m.columns; j++)
        trade_doubles(entry(m, row, j), entry(m, other, j));
}

/* As the kernel, which a few columns are not worth. */
static inline void add_product(const Factoring *f, DoubleMatrix to, double factor, DoubleMatrix a,
                               DoubleMatrix b) {
    if (to.columns > FEW_COLUMNS) {
        if (to.rows && a.columns)
            f->kernels->add_product(&to, factor, &a, &b);
        return;
    }
    for (int64_t i = 0; i < to.rows; i++) {
        for (int64_t j = 0; j < to.columns; j++) {
            double sum = *entry(to, i, j);
            for (int64_t k = 0; k < a.columns; k++)
                sum += factor * *entry(a, i, k) * *entry(b, k, j);
            *entry(to, i, j) = sum;
        }
    }
}

/* The root of the sum of a column's squares, none of which overflows. */
static inline double length_of(DoubleMatrix x) {
    double scale = 0, sum = 0;
    for (int64_t i = 0; i < x.rows; i++)
        scale = fabs(*entry(x, i, 0)) > scale ? fabs(*entry(x, i, 0)) : scale;
    if (scale == 0 || isinf(scale))
        scale = 1;
    for (int64_t i = 0; i < x.rows; i++) {
        double ratio = *entry(x, i, 0) / scale;
        sum += ratio * ratio;
    }
    return sqrt(sum) * scale;
}

/* Householder's reflector, as LAPACK has it, is I - tau v v', where v is a 1 and then a tail. This
 * finds the one that clears a column below its first element. It leaves the result in that element
 * and the tail below it, and returns tau. */
static inline double make_real_reflector(DoubleMatrix x) {
    double first = *x.data, length = length_of(trailing(x, 1, 0));
    if (length == 0)
        return 0;
    if (fabs(first) + length < BAND_FAINT) {
        for (int64_t i = 0; i < x.rows; i++)
            *entry(x, i, 0) *= BAND_LIFT;
        double tau = make_real_reflector(x);
        *x.data /= BAND_LIFT;
        return tau;
    }
    double result = -copysign(hypot(first, length), first);
    for (int64_t i = 1; i < x.rows; i++)
        *entry(x, i, 0) /= first - result;
    *x.data = result;
    return (result - first) / result;
}

/* m -= tau v v' m. It uses the first row of the scratch. */
static inline void reflect(const Factoring *f, DoubleMatrix m, DoubleMatrix tail, double tau) {
    if (tau == 0 || m.columns == 0)
        return;
    DoubleMatrix sums = {f->scratch, 1, m.columns, m.columns, 1};
    memcpy(sums.data, m.data, (size_t)m.columns * sizeof(double));
    add_product(f, sums, 1, flipped(tail), trailing(m, 1, 0));
    for (int64_t j = 0; j < m.columns; j++) {
        sums.data[j] *= tau;
        m.data[j] -= sums.data[j];
    }
    add_product(f, trailing(m, 1, 0), -1, tail, sums);
}
