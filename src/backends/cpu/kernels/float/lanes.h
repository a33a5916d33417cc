/* How the kernels of products load and store a vector. */
#pragma once

#include "backends/cpu/kernels/float/formats.h"
#include "backends/cpu/kernels/isa.h"

enum { PANEL_VECS = PANEL / LANES };

/* The first `count` lanes, where that may be any number. */
INLINE Vec load_lanes(const float *from, int64_t count) {
    return count >= LANES ? vec_load(from) : count > 0 ? vec_load_part(from, count) : (Vec){0};
}

/* Likewise, of Finish.gains, which may be absent. */
INLINE Vec load_gains(const float *gains, int64_t column, int64_t count) {
    return gains ? load_lanes(gains + column, count) : vec_splat(1);
}

#define FORMAT_LOAD(name, dtype, Element, layout, loader)                                          \
    if (format == (name))                                                                          \
        return loader((const Element *)weights + at);

/* LANES neighbours. With a constant `format`, that is one load. */
INLINE Vec load_weights(const void *weights, int64_t at, WeightFormat format) {
    WEIGHT_FORMATS(FORMAT_LOAD)
    __builtin_unreachable();
}

INLINE void store_lanes(float *to, Vec x, int64_t count) {
    if (count >= LANES)
        vec_store(to, x);
    else if (count > 0)
        vec_store_part(to, x, count);
}
