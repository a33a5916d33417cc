#include "quant/statistics.h"

#include <math.h>

/* Clipping must cut the error by half a decibel: inputs to come may reach further, and the `cpu`
 * kernels are faster on small integers. */
#define WORTH_CLIPPING 0.89

Statistics *statistics_create(Arena *arena, int axis, int64_t channels) {
    Statistics *s = ARENA_NEW(arena, Statistics, 1);
    float *bounds = ARENA_NEW(arena, float, 2 * (size_t)channels);
    double *moments = ARENA_NEW(arena, double, 2 * (size_t)channels);
    if (!s || !bounds || !moments)
        return NULL;
    s->axis = axis;
    s->channels = channels;
    s->lows = bounds;
    s->highs = bounds + channels;
    s->sums = moments;
    s->squares = moments + channels;
    s->lowest_peak = INFINITY;
    for (int64_t i = 0; i < channels; i++) {
        s->lows[i] = INFINITY;
        s->highs[i] = -INFINITY;
    }
    return s;
}

static inline float tamed(float x) {
    float finite = x < INFINITY ? x : 0;
    return finite < MASKED ? MASK_FLOOR : finite;
}

static inline float lesser(float a, float b) {
    return a < b ? a : b;
}

static inline float greater(float a, float b) {
    return a > b ? a : b;
}

/* Loops over a constant number of lanes are what the compiler makes vectors of. */
enum { LANES = 8 };

static inline void widen_bounds(float *restrict lows, float *restrict highs,
                                const float *restrict x, int count) {
    for (int i = 0; i < count; i++) {
        lows[i] = lesser(tamed(x[i]), lows[i]);
        highs[i] = greater(tamed(x[i]), highs[i]);
    }
}

static inline void add_moments(double *restrict sums, double *restrict squares,
                               const float *restrict x, int count) {
    for (int i = 0; i < count; i++) {
        double number = x[i];
        sums[i] += number;
        squares[i] += number * number;
    }
}

Range range_union(Range a, Range b) {
    return (Range){lesser(a.low, b.low), greater(a.high, b.high)};
}

static Range range_of_bounds(const float *lows, const float *highs, int64_t count) {
    Range range = {0};
    for (int64_t i = 0; i < count; i++)
        range = range_union(range, (Range){lows[i], highs[i]});
    return range;
}

Range range_of(const float *x, int64_t count) {
    float lows[LANES] = {0}, highs[LANES] = {0};
    for (; count >= LANES; count -= LANES, x += LANES)
        widen_bounds(lows, highs, x, LANES);
    widen_bounds(lows, highs, x, (int)count);
    return range_of_bounds(lows, highs, LANES);
}

static void add_channels(Statistics *s, const float *row) {
    int64_t i = 0;
    for (; i + LANES <= s->channels; i += LANES) {
        widen_bounds(s->lows + i, s->highs + i, row + i, LANES);
        add_moments(s->sums + i, s->squares + i, row + i, LANES);
    }
    widen_bounds(s->lows + i, s->highs + i, row + i, (int)(s->channels - i));
    add_moments(s->sums + i, s->squares + i, row + i, (int)(s->channels - i));
}

/* A row that is masked throughout has no say. */
static void add_peak(Statistics *s, const float *row, int64_t columns) {
    float peak = -INFINITY;
    for (int64_t i = 0; i < columns; i++)
        peak = greater(row[i], peak);
    if (peak > MASK_FLOOR / 2)
        s->lowest_peak = lesser(peak, s->lowest_peak);
}

static uint32_t bin_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits >> BIN_SHIFT;
}

void statistics_add(Statistics *s, const float *x, int64_t rows, int64_t columns) {
    for (const float *row = x; row < x + rows * columns; row += columns) {
        if (s->channels)
            add_channels(s, row);
        if (s->scores)
            add_peak(s, row, columns);
        for (int64_t i = 0; i < columns; i++)
            s->bins[bin_of(row[i])]++;
    }
    s->rows += rows;
    s->range = s->channels ? range_of_bounds(s->lows, s->highs, s->channels)
                           : range_union(s->range, range_of(x, rows * columns));
}

/* The middle of a bin of positive numbers. */
static double bin_middle(uint32_t bin) {
    uint32_t bits = bin << BIN_SHIFT | 1U << (BIN_SHIFT - 1);
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* The squared error of the elements of one sign, whose magnitudes reach `peak`. */
static double side_error(const uint64_t *bins, float peak, float limit, double step) {
    double error = 0;
    for (uint32_t bin = bin_of(peak); bin > 0; bin--) {
        if (!bins[bin])
            continue;
        double x = fmin(bin_middle(bin), peak), beyond = fmax(x - limit, 0);
        error += (double)bins[bin] * (beyond * beyond + fmin(x * x, step * step / 12));
    }
    return error;
}

static double range_error(const Statistics *s, Range range, int steps) {
    double step = ((double)range.high - range.low) / steps;
    return side_error(s->bins, fabsf(s->range.high), range.high, step) +
           side_error(s->bins + BINS / 2, fabsf(s->range.low), -range.low, step);
}

/* Draws each end in by turns, to as little as a sixteenth. */
Range least_error_range(const Statistics *s, int steps) {
    enum { ROUNDS = 4, TRIES = 55 };
    /* A hundred scores this far below their row's greatest weigh less than one step. */
    float negligible = s->lowest_peak - logf(100.0F * (float)steps);
    if (s->scores)
        return (Range){greater(s->range.low, lesser(negligible, 0)), s->range.high};
    if (s->range.low == MASK_FLOOR)
        return s->range;
    Range best = s->range;
    double unclipped = range_error(s, best, steps), least = unclipped;
    for (int round = 0; round < ROUNDS; round++) {
        Range range = best;
        float *end = round % 2 ? &range.low : &range.high;
        *end = round % 2 ? s->range.low : s->range.high;
        for (int i = 0; *end != 0 && i < TRIES; i++, *end *= 0.95F) {
            double error = range_error(s, range, steps);
            if (error < least) {
                least = error;
                best = range;
            }
        }
    }
    return least < WORTH_CLIPPING * unclipped ? best : s->range;
}
