/* One query on one chunk of keys. The lanes run along the width. */
#include "backends/cpu/kernels/attention/decoding.h"

#include "backends/cpu/kernels/attention/formats.h"
#include "backends/cpu/kernels/vec_math.h"

#include <float.h>

enum { LINE_BYTES = 64, STRIP = 8 };

/* Records to bring into cache, a few at a time, so that memory is busy while the arithmetic is. It
 * serves keys and values side by side faster than one after the other. */
typedef struct Fetch {
    const KeyChunk *chunk;
    int64_t next, bytes, at_a_time;
} Fetch;

INLINE Fetch fetch_of(const KeyChunk *chunk, int64_t queries) {
    return (Fetch){chunk, 0,
                   max_int(chunk->k.width * element_bytes(chunk->k.dtype),
                           chunk->v.width * element_bytes(chunk->v.dtype)),
                   divide_up(LANES, 2 * queries)};
}

INLINE void fetch_some(Fetch *f) {
    for (int64_t end = min_int(f->next + f->at_a_time, f->chunk->k.count); f->next < end; f->next++)
        for (int64_t at = 0; at < f->bytes; at += LINE_BYTES) {
            __builtin_prefetch((const char *)f->chunk->k.at[f->next] + at, 0, 2);
            __builtin_prefetch((const char *)f->chunk->v.at[f->next] + at, 0, 2);
        }
}

/* Past the last key, up to a whole vector, the scores repeat its own. */
INLINE void score_as(Dtype dtype, float *scores, const float *q, const Records *k, Fetch *fetch) {
    for (int64_t first = 0; first < k->count; first += LANES) {
        fetch_some(fetch);
        const void *keys[LANES];
        UNROLL for (int i = 0; i < LANES; i++) keys[i] = k->at[min_int(first + i, k->count - 1)];
        Vec sums[LANES] = {0};
        for (int64_t at = 0; at < k->width; at += LANES) {
            Vec query = vec_load(q + at);
            UNROLL for (int i = 0; i < LANES; i++) sums[i] =
                vec_fma(query, record_load(dtype, keys[i], at), sums[i]);
        }
        vec_store(scores + first, vec_sums(sums) * vec_load(k->scales + first));
    }
}

static void read_mask(float *bias, const Head *h, int64_t query, int64_t keys) {
    int64_t at = query * h->mask_stride;
    uint8_t shown[CHUNK_KEYS] = {0};
    if (h->mask && h->mask_is_bool)
        memcpy(shown, (const uint8_t *)h->mask + at, (size_t)keys);
    else
        memset(shown, 1, (size_t)keys);
    for (int i = 0; i < CHUNK_KEYS; i++)
        bias[i] = shown[i] ? 0 : -INFINITY;
    if (h->mask && !h->mask_is_bool)
        memcpy(bias, (const float *)h->mask + at, (size_t)keys * sizeof *bias);
}

INLINE void weigh_strip(Dtype dtype, int vectors, float *out, int64_t at, const Records *v,
                        const float *weights, Fetch *fetch) {
    Vec sums[STRIP] = {0};
    for (int64_t first = 0; first < v->count; first += LANES) {
        fetch_some(fetch);
        for (int64_t i = first, end = min_int(first + LANES, v->count); i < end; i++) {
            const char *record = (const char *)v->at[i] + at * element_bytes(dtype);
            UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] =
                vec_fma(vec_splat(weights[i]), record_load(dtype, record, j * LANES), sums[j]);
        }
    }
    UNROLL for (int64_t j = 0; j < vectors; j++) vec_store(out + at + j * LANES, sums[j]);
}

INLINE void weigh_as(Dtype dtype, float *out, const Records *v, const float *weights,
                     Fetch *fetch) {
    int64_t at = 0;
    for (; at + (int64_t)STRIP * LANES <= v->width; at += (int64_t)STRIP * LANES)
        weigh_strip(dtype, STRIP, out, at, v, weights, fetch);
    for (; at < v->width; at += LANES)
        weigh_strip(dtype, 1, out, at, v, weights, fetch);
}

static void attend(const Head *h, const KeyChunk *chunk, const KeyChunk *next, void *partials) {
    const int64_t keys = chunk->k.count;
    assert(keys > 0 && keys <= CHUNK_KEYS && h->width % LANES == 0 && h->v_width % LANES == 0);
    Fetch fetch = fetch_of(next, h->queries);
    float bias[CHUNK_KEYS], weights[CHUNK_KEYS];
    for (int64_t query = 0; query < h->queries; query++) {
        if (query == 0 || h->mask_stride)
            read_mask(bias, h, query, keys);
        FOR_RECORD_TYPE(chunk->k.dtype,
                        score_as(dtype, weights, h->q + query * h->q_stride, &chunk->k, &fetch));
        Vec top = vec_splat(-FLT_MAX), sums = {0};
        for (int64_t i = 0; i < keys; i += LANES) {
            Vec scores = vec_load(weights + i) * h->scale + vec_load(bias + i);
            vec_store(weights + i, scores);
            top = vec_max(scores, top);
        }
        Partial *partial = partial_at(partials, h, query);
        partial->largest = vec_largest(top);
        for (int64_t i = 0; i < keys; i += LANES) {
            Vec weight = vec_exp2_flushed((vec_load(weights + i) - partial->largest) * LOG2_E);
            vec_store(weights + i, weight * vec_load(chunk->v.scales + i));
            sums += weight;
        }
        partial->sum = vec_sum(sums);
        FOR_RECORD_TYPE(chunk->v.dtype, weigh_as(dtype, partial->out, &chunk->v, weights, &fetch));
    }
}

static void merge(const Head *h, void *partials, int64_t step, int64_t count) {
    assert(h->v_width % LANES == 0);
    float largest = -FLT_MAX;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, partial_at(partials, h, i * step)->largest);
    Vec sum = {0};
    memset(h->out, 0, (size_t)h->v_width * sizeof *h->out);
    for (int64_t i = 0; i < count; i++) {
        const Partial *partial = partial_at(partials, h, i * step);
        Vec share = vec_exp2_flushed(vec_splat(partial->largest - largest) * LOG2_E);
        sum += share * partial->sum;
        for (int64_t at = 0; at < h->v_width; at += LANES)
            vec_store(h->out + at,
                      vec_fma(share, vec_load(partial->out + at), vec_load(h->out + at)));
    }
    /* A query that attends to nothing gives zeros. */
    Vec inverse = vec_select(sum == 0, sum, 1 / sum);
    for (int64_t at = 0; at < h->v_width; at += LANES)
        vec_store(h->out + at, vec_load(h->out + at) * inverse);
}

const DecodingKernels ISA_NAME(decoding_kernels) = {LANES, attend, merge};
