#include "backends/cpu/kernels/image/filter.h"

#include "backends/cpu/kernels/float/sweep.h"

enum { STRIP = LANES == 16 ? 4 : 8 };

static void add_taps(float *sums, const float *line, int64_t length, const float *weights,
                     int64_t taps, int64_t dilation) {
    assert(length % FILTER_STRIP == 0);
    for (int64_t at = 0; at < length; at += (int64_t)STRIP * LANES) {
        Vec strip[STRIP];
        UNROLL for (int64_t v = 0; v < STRIP; v++) strip[v] = vec_load(sums + at + v * LANES);
        for (int64_t k = 0; k < taps; k++)
            UNROLL for (int64_t v = 0; v < STRIP; v++) strip[v] =
                vec_fma(vec_load(line + at + k * dilation + v * LANES),
                        vec_splat(weights[k * PANEL]), strip[v]);
        UNROLL for (int64_t v = 0; v < STRIP; v++) vec_store(sums + at + v * LANES, strip[v]);
    }
}

static void store(float *to, const float *sums, int64_t count, const Finish *finish) {
    float bias = finish->bias ? *finish->bias : 0;
    for (int64_t at = 0; at < count; at += LANES)
        finish_store(finish, to, at, load_lanes(sums + at, count - at) + bias, count - at);
    finish_rows(finish, to, count, 1, count);
}

const FilterKernels ISA_NAME(filter_kernels) = {add_taps, store};
