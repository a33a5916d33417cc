/* What calibration learns of one value, in memory that does not depend on how much it sees. */
#pragma once

#include "ir/graph.h"

/* It always holds 0. */
typedef struct Range {
    float low, high;
} Range;

/* A histogram's bin is the top of a float32: its sign, its exponent and four more bits. So its
 * bounds need not be known beforehand. */
enum { BIN_SHIFT = 19, BINS = 1 << (32 - BIN_SHIFT) };

typedef struct Statistics {
    Range range; /* NaN and infinity are left out */
    uint64_t bins[BINS];

    /* The rest is for each index of `axis`, unless `channels` is 0. */
    int axis;
    int64_t channels, rows;
    float *lows, *highs;
    double *sums, *squares;

    /* For the scores of a softmax along `axis`: the least of its rows' greatest elements. */
    bool scores;
    float lowest_peak;
} Statistics;

/* Anything below MASKED is taken for a mask's minus infinity. A range holds MASK_FLOOR in its
 * place, so that is what it saturates to. */
#define MASKED (-1e8F)
#define MASK_FLOOR (-256.0F)

/* NULL if memory ran out. */
Statistics *statistics_create(Arena *arena, int axis, int64_t channels);
/* `x` is row-major, with `axis` last. */
void statistics_add(Statistics *s, const float *x, int64_t rows, int64_t columns);

/* What a value holds that its range does not. */
typedef struct Extremes {
    bool nan, masked;
} Extremes;
Extremes extremes_seen(const Statistics *s);
Extremes extremes_of(const float *x, int64_t count);

Range range_of(const float *x, int64_t count);
Range range_union(Range a, Range b);
float negligible_below(float peak, int steps);
/* The range that loses least, to rounding and clipping together, when divided into `steps`. */
Range least_error_range(const Statistics *s, int steps);
