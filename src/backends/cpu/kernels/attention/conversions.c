/* Turns records into floats, and floats into records. */
#include "ops/caches/records.h"

#include "backends/cpu/kernels/attention/formats.h"
#include "backends/cpu/kernels/elementwise/halves.h"

INLINE void widen_as(Dtype dtype, float *to, const Records *r) {
    int64_t width = r->width, size = element_bytes(dtype);
    for (int64_t i = 0; i < r->count; i++, to += width) {
        int64_t at = 0;
        for (; at + LANES <= width; at += LANES)
            vec_store(to + at, record_load(dtype, r->at[i], at) * r->scales[i]);
        if (at < width) {
            float rest[LANES] = {0};
            memcpy(rest, (const char *)r->at[i] + at * size, (size_t)((width - at) * size));
            vec_store(to + at, record_load(dtype, rest, 0) * r->scales[i]);
        }
    }
}

static void widen(float *to, const Records *from) {
    assert(from->count <= MOST_RECORDS);
    FOR_RECORD_TYPE(from->dtype, widen_as(dtype, to, from));
}

INLINE void record_store(Dtype dtype, void *to, Vec x) {
    typedef int8_t Narrow __attribute__((vector_size(LANES)));
    if (dtype == RUSH_I8) {
        Narrow bytes =
            __builtin_convertvector(vec_to_int(vec_select(vec_is_nan(x), (Vec){0}, x)), Narrow);
        memcpy(to, &bytes, sizeof bytes);
    } else if (dtype == RUSH_F32) {
        vec_store(to, x);
    } else if (dtype == RUSH_F16) {
        vec_store_f16(to, x);
    } else {
        vec_store_bf16(to, x);
    }
}

INLINE void put_as(Dtype dtype, uint8_t *to, const float *from, int64_t width, float inverse) {
    int64_t at = 0, size = element_bytes(dtype);
    for (; at + LANES <= width; at += LANES)
        record_store(dtype, to + at * size, vec_load(from + at) * inverse);
    if (at < width) {
        float rest[LANES];
        record_store(dtype, rest, vec_load_part(from + at, width - at) * inverse);
        memcpy(to + at * size, rest, (size_t)((width - at) * size));
    }
}

static void put(const CacheShape *c, uint8_t *cache, RecordOffsets at, const float *from) {
    assert(at.elements + cache_record_bytes(c) <= cache_bytes(c));
    float scale = 1;
    if (cache_is_scaled(c)) {
        Vec peaks = {0};
        for (int64_t i = 0; i < c->width; i += LANES)
            peaks =
                vec_maximum(peaks, vec_abs(vec_load_some(from + i, min_int(LANES, c->width - i))));
        scale = cache_scale_for(c->dtype, vec_any(vec_is_nan(peaks)) ? NAN : vec_largest(peaks));
        memcpy(cache + at.scale, &scale, sizeof scale);
    }
    FOR_RECORD_TYPE(c->dtype, put_as(dtype, cache + at.elements, from, c->width, 1 / scale));
}

const RecordKernels ISA_NAME(record_kernels) = {widen, put};
