#include "quant/statistics.h"

#include <math.h>

/* Another range than the one seen must cut the error by half a decibel. Clipping for less does not
 * pay, since the `cpu` kernels are faster on small integers. */
#define WORTH_MOVING 0.89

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

static bool has_seen(const Statistics *s, uint32_t first_bin, uint32_t end_bin) {
    while (first_bin < end_bin && !s->bins[first_bin])
        first_bin++;
    return first_bin < end_bin;
}

Extremes extremes_seen(const Statistics *s) {
    uint32_t past_negatives = bin_of(-INFINITY) + 1;
    return (Extremes){.nan = has_seen(s, bin_of(INFINITY) + 1, BINS / 2) ||
                             has_seen(s, past_negatives, BINS),
                      .masked = has_seen(s, bin_of(MASKED), past_negatives)};
}

Extremes extremes_of(const float *x, int64_t count) {
    Extremes found = {0};
    for (int64_t i = 0; i < count; i++) {
        found.nan |= isnan(x[i]) != 0;
        found.masked |= x[i] < MASKED;
    }
    return found;
}

/* The middle of a bin of positive numbers. */
static double bin_middle(uint32_t bin) {
    uint32_t bits = bin << BIN_SHIFT | 1U << (BIN_SHIFT - 1);
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* The elements of one sign, by magnitude. */
typedef struct Side {
    const uint64_t *bins;
    float peak;
    double tail; /* the mean by which its largest few exceed the next */
} Side;

static double magnitude_in(const Side *side, uint32_t bin) {
    return fmin(bin_middle(bin), side->peak);
}

static Side side_of(const uint64_t *bins, float end) {
    enum { FEW = 8 };
    Side side = {bins, fabsf(end), 0};
    double sum = 0, count = 0;
    for (uint32_t bin = bin_of(side.peak); bin > 0 && count <= FEW; bin--) {
        if (!bins[bin])
            continue;
        double x = magnitude_in(&side, bin);
        side.tail = (sum - count * x) / FEW;
        sum += (double)bins[bin] * x;
        count += (double)bins[bin];
    }
    return side;
}

/* The squared error to expect of as many elements again. About one of those will pass the peak, by
 * an amount that is taken to fall off exponentially. */
static double side_error(const Side *side, double limit, double step) {
    double tail = side->tail, spare = limit - side->peak, error = 0;
    if (tail > 0)
        error = 2 * tail * (spare > 0 ? tail * exp(-spare / tail) : tail - spare);
    for (uint32_t bin = bin_of(side->peak); bin > 0; bin--) {
        if (!side->bins[bin])
            continue;
        double x = magnitude_in(side, bin), beyond = x > limit ? x - limit : 0;
        double rounding = x * x < step * step / 12 ? x * x : step * step / 12;
        error += (double)side->bins[bin] * (beyond * beyond + rounding);
    }
    return error;
}

static double range_error(const Side sides[2], Range range, int steps) {
    double step = ((double)range.high - range.low) / steps;
    return side_error(&sides[0], range.high, step) + side_error(&sides[1], -range.low, step);
}

/* A hundred scores this far below their row's greatest weigh less than one step. */
float negligible_below(float peak, int steps) {
    return peak - logf(100.0F * (float)steps);
}

/* Moves each end by turns, from twice what was seen down to a sixteenth. */
Range least_error_range(const Statistics *s, int steps) {
    enum { ROUNDS = 4, TRIES = 68 };
    float negligible = negligible_below(s->lowest_peak, steps);
    if (s->scores)
        return (Range){greater(s->range.low, lesser(negligible, 0)), s->range.high};
    if (s->range.low == MASK_FLOOR)
        return s->range;
    Side sides[] = {side_of(s->bins, s->range.high), side_of(s->bins + BINS / 2, s->range.low)};
    Range best = s->range;
    double as_seen = range_error(sides, best, steps), least = as_seen;
    for (int round = 0; round < ROUNDS; round++) {
        Range range = best;
        float *end = round % 2 ? &range.low : &range.high;
        *end = 2 * (round % 2 ? s->range.low : s->range.high);
        for (int i = 0; *end != 0 && i < TRIES; i++, *end *= 0.95F) {
            double error = range_error(sides, range, steps);
            if (error < least) {
                least = error;
                best = range;
            }
        }
    }
    return least < WORTH_MOVING * as_seen ? best : s->range;
}
