#include "quant/noise.h"

#include "ops/kernel.h"
#include "quant/statistics.h"

#include <math.h>
#include <stdlib.h>

Noise noise_of(const Tensor *got, const Tensor *expected, Part part) {
    bool comparable = SAME_SHAPE(got, expected);
    int64_t count = ELEMENTS(expected), first = 0, end = count, period = count;
    if (part.end) {
        int64_t inner =
            shape_elements(expected->shape + part.axis + 1, expected->rank - part.axis - 1);
        first = part.start * inner;
        end = part.end * inner;
        period = expected->shape[part.axis] * inner;
    }
    Noise sum = {0};
    for (int64_t row = 0; row < count; row += period)
        for (int64_t i = row + first; i < row + end; i++) {
            double y = get_real(expected, i), x = comparable ? get_real(got, i) : 0;
            if (!isfinite(y) || y < MASKED)
                continue;
            double error = isfinite(x) ? x - y : y;
            sum.signal += y * y;
            sum.noise += error * error;
        }
    return sum;
}

double noise_decibels(Noise sum) {
    return sum.noise > 0 ? 10 * log10(sum.signal / sum.noise) : INFINITY;
}

static int loudest_first(const void *a, const void *b) {
    const Noise *x = a, *y = b;
    return (x->signal < y->signal) - (x->signal > y->signal);
}

Noise noise_of_calls(Noise *calls, size_t count) {
    size_t audible = 0;
    for (size_t i = 0; i < count; i++)
        audible += calls[i].signal > 0;
    if (!audible)
        return (Noise){0};
    qsort(calls, count, sizeof *calls, loudest_first);
    Noise sum = {(double)count, 0};
    for (size_t i = 0; i < count; i++)
        sum.noise += calls[i].noise / fmax(calls[i].signal, calls[audible / 2].signal);
    return sum;
}
