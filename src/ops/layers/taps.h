/* What the kernels that read an image between its pixels share. */
#pragma once

#include "ops/kernel.h"
#include "ops/sample.h"

/* PyTorch works positions out in float32, unless the image is float64, and which pixel is the
 * nearest depends on that rounding. */
static inline double narrow(const Tensor *x, double value) {
    return x->dtype == RUSH_F64 ? value : (float)value;
}

/* NaN gives 0. */
static inline int64_t clamp_position(double position, int64_t most) {
    return position >= (double)most ? most : position > 0 ? (int64_t)position : 0;
}

static inline double sum_taps(const Tensor *x, int64_t plane, const Tap *taps, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += taps[i].weight * get_real(x, plane + taps[i].at);
    return sum;
}

enum { NEAREST, LINEAR, CUBIC, NEAREST_EXACT, LANCZOS };

/* The cubic convolution kernel, with `slope` at a distance of 1. */
static inline double cubic_weight(double distance, double slope) {
    double x = fabs(distance);
    if (x < 1)
        return ((slope + 2) * x - (slope + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * slope : 0;
}

/* The weight of the pixel `step` after the one at or before a position. */
static inline double neighbour_weight(int kind, int step, double fraction) {
    return kind == CUBIC ? cubic_weight(fraction - step, -0.75) : step ? fraction : 1 - fraction;
}
