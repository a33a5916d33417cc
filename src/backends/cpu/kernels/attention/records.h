/* The keys or the values of one head, wherever and however they are stored. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ir/cache.h"

typedef struct RecordSource {
    const uint8_t *data;
    int64_t stride;          /* in floats, unless they are in a cache */
    const CacheShape *cache; /* may be NULL */
    int64_t row, head, first_slot;
} RecordSource;

enum { MOST_RECORDS = 96 };

/* Some neighbouring ones. */
typedef struct Records {
    Dtype dtype;
    int64_t count, width;
    const void *at[MOST_RECORDS];
    float scales[MOST_RECORDS];
} Records;

static inline void records_find(Records *r, const RecordSource *s, int64_t first, int64_t count,
                                int64_t width) {
    const CacheShape *c = s->cache;
    r->dtype = c ? c->dtype : RUSH_F32;
    r->count = count;
    r->width = width;
    for (int64_t i = 0; i < MOST_RECORDS; i++)
        r->scales[i] = 1;
    for (int64_t i = 0; !c && i < count; i++)
        r->at[i] = (const float *)s->data + (first + i) * s->stride;
    for (int64_t i = 0, run; c && i < count; i += run) {
        int64_t slot = s->first_slot + first + i, place = s->row, bytes = cache_record_bytes(c);
        run = min_int(count - i, CACHE_PAGE - slot % CACHE_PAGE);
        if (cache_header(s->data, 0)) {
            place = cache_place(c, s->data, s->row, slot);
            run = 1;
        }
        RecordOffsets offsets = cache_record(c, place, s->head, slot);
        for (int64_t j = 0; j < run; j++)
            r->at[i + j] = s->data + offsets.elements + j * bytes;
        if (!cache_is_scaled(c))
            continue;
        memcpy(r->scales + i, s->data + offsets.scale, (size_t)run * sizeof(float));
        /* One query takes the next head next, and would wait for its scales. */
        for (int64_t j = 0; j < run; j += 16)
            __builtin_prefetch(s->data + offsets.scale + cache_page_bytes(c) + 4 * j);
    }
}

typedef struct RecordKernels {
    /* Dense rows of floats. It may write a vector too much. */
    void (*widen)(float *to, const Records *from);
    /* As cache_put. */
    void (*put)(const CacheShape *shape, uint8_t *cache, RecordOffsets at, const float *from);
} RecordKernels;

ISA_DECLARE(RecordKernels, record_kernels);
