/* What the kernels that read an image between its pixels share. */
#ifndef RUSH_OPS_TAPS_H
#define RUSH_OPS_TAPS_H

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

#endif
