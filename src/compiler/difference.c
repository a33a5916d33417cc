#include "compiler/difference.h"

#include "base/table.h"
#include "ops/element.h"
#include "quant/statistics.h"

#include <float.h>
#include <math.h>

/* A tensor's elements in one row, with a complex one as two. */
typedef struct Numbers {
    const void *data;
    Dtype dtype;
    int64_t count, parts;
} Numbers;

static Numbers numbers_of(const Tensor *x) {
    Dtype dtype = dtype_part(x->dtype);
    int64_t parts = dtype == x->dtype ? 1 : 2;
    return (Numbers){x->data, dtype, parts * ELEMENTS(x), parts};
}

static double number_at(Numbers numbers, int64_t i) {
    return load_real(numbers.data, numbers.dtype, i);
}

static double distance(double got, double expected) {
    if (got == expected || (isnan(got) && isnan(expected)))
        return 0;
    return isnan(got) || isnan(expected) ? INFINITY : fabs(got - expected);
}

/* With no `sizes`, an error is a plain distance. */
static Difference find_worst(const Tensor *got, const Tensor *expected, const double *sizes,
                             double slack) {
    Numbers xs = numbers_of(got), ys = numbers_of(expected);
    bool integers = !dtype_is_float(xs.dtype) && !dtype_is_float(ys.dtype);
    int64_t worst = 0;
    Difference d = {0};
    for (int64_t i = 0; i < xs.count; i++) {
        double x = number_at(xs, i), y = number_at(ys, i), error = distance(x, y) - slack;
        /* Large integers that differ can round to the same double. */
        if (integers && error == 0)
            error = load_int(xs.data, xs.dtype, i) != load_int(ys.data, ys.dtype, i);
        if (sizes && error > 0)
            error /= sizes[i];
        if (isfinite(y))
            d.largest = fmax(d.largest, fabs(y));
        if (error > d.error) {
            d.error = error;
            d.got = x;
            d.expected = y;
            worst = i / xs.parts;
        }
    }
    for (int axis = got->rank; worst && axis-- > 0; worst /= got->shape[axis])
        d.at[axis] = worst % got->shape[axis];
    return d;
}

Difference difference_of(const Tensor *got, const Tensor *expected) {
    return find_worst(got, expected, NULL, 0);
}

const void *jittered(Arena *arena, const Tensor *x, Jitter jitter) {
    Numbers numbers = numbers_of(x);
    if (jitter.share == 0 || !dtype_is_float(numbers.dtype))
        return x->data;
    void *moved = arena_data(arena, BYTES(x));
    for (int64_t i = 0; moved && i < numbers.count; i++) {
        double draw = (double)(int64_t)hash_bytes(jitter.seed, &i, sizeof i) * 0x1p-63;
        store_real(moved, numbers.dtype, i, number_at(numbers, i) * (1 + draw * jitter.share));
    }
    return moved;
}

/* An outlier is over this many times the lower quartile: for a bell curve, ten deviations. */
#define OUTLIER 32

/* The largest magnitude, or the bound past which an element is an outlier if that is less. Zeros
 * and masks say nothing of a tensor's scale. */
static double background_of(Numbers numbers, double modest) {
    enum { LOWEST = DBL_MIN_EXP - DBL_MANT_DIG };
    int64_t octaves[DBL_MAX_EXP - LOWEST] = {0}, count = 0;
    double largest = 0;
    for (int64_t i = 0; i < numbers.count; i++) {
        double y = number_at(numbers, i);
        if (!isfinite(y) || y == 0)
            continue;
        largest = fmax(largest, fabs(y));
        if (y >= MASKED) {
            octaves[ilogb(y) - LOWEST]++;
            count++;
        }
    }
    int octave = 0;
    for (int64_t below = octaves[0]; 4 * below < count; below += octaves[octave])
        octave++;
    return fmin(largest, fmax(modest, ldexp(OUTLIER, octave + LOWEST + 1)));
}

/* One draw may happen to cancel too, so there are several. A run that the moved inputs make fail,
 * as by an index out of range, excuses nothing. */
static void allow_for_terms(const Tensor *got, const Tensor *expected, const Tolerance *t,
                            Arena *arena, double *sizes, Difference *d) {
    enum { DRAWS = 8 };
    Numbers still = numbers_of(got), moved = still;
    Status status = t->recompute(t->user, arena, (Jitter){0}, &still.data);
    for (uint64_t seed = 0; !status && seed < DRAWS && d->error > t->share; seed++) {
        Arena draw = {0};
        status = t->recompute(t->user, &draw, (Jitter){t->share, seed}, &moved.data);
        for (int64_t i = 0; !status && i < still.count; i++) {
            double terms = distance(number_at(moved, i), number_at(still, i)) / t->share;
            sizes[i] = fmax(sizes[i], fmin(terms, d->largest));
        }
        arena_release(&draw);
        *d = find_worst(got, expected, sizes, t->slack);
    }
    rush_status_free(status);
}

Status share_of_difference(const Tensor *got, const Tensor *expected, const Tolerance *tolerance,
                           Difference *d) {
    Numbers ys = numbers_of(expected);
    Arena arena = {0};
    double *sizes = ARENA_NEW(&arena, double, (size_t)ys.count);
    if (!sizes)
        return out_of_memory();
    double background = background_of(ys, tolerance->modest);
    for (int64_t i = 0; i < ys.count; i++) {
        double y = number_at(ys, i);
        sizes[i] = isfinite(y) ? fmax(fabs(y), background) : background;
    }
    *d = find_worst(got, expected, sizes, tolerance->slack);
    bool may_be_excused = fabs(d->got - d->expected) <= tolerance->share * d->largest;
    if (d->error > tolerance->share && may_be_excused && tolerance->recompute)
        allow_for_terms(got, expected, tolerance, &arena, sizes, d);
    arena_release(&arena);
    return NULL;
}
