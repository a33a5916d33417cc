#include "quant/noise.h"

#include "ops/element.h"
#include "quant/statistics.h"

#include <math.h>
#include <stdlib.h>

static double element(const Tensor *tensor, int64_t i) {
    return tensor->dtype == RUSH_F32 ? ((const float *)tensor->data)[i]
                                     : load_real(tensor->data, tensor->dtype, i);
}

void noise_add(Noise *sum, const Tensor *got, const Tensor *expected) {
    bool comparable = SAME_SHAPE(got, expected);
    for (int64_t i = 0, count = ELEMENTS(expected); i < count; i++) {
        double y = element(expected, i), x = comparable ? element(got, i) : 0;
        if (!isfinite(y) || y < MASKED)
            continue;
        double error = isfinite(x) ? x - y : y;
        sum->signal += y * y;
        sum->noise += error * error;
    }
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
