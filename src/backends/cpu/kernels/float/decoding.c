/* One query on one chunk of keys. The lanes run along the width. */
#include "backends/cpu/kernels/float/decoding.h"

#include "backends/cpu/kernels/vec_math.h"

#include <float.h>

enum { LINE_FLOATS = 16, STRIP = 8 };

/* Rows to bring into cache, a few at a time, so that memory is busy while the arithmetic is. */
typedef struct Fetch {
    const Head *head;
    int64_t next, end, rows_at_a_time;
} Fetch;

INLINE void fetch_some(Fetch *f) {
    const Head *h = f->head;
    for (int64_t end = min_int(f->next + f->rows_at_a_time, f->end); f->next < end; f->next++) {
        for (int64_t at = 0; at < h->width; at += LINE_FLOATS)
            __builtin_prefetch(h->k + f->next * h->k_stride + at, 0, 2);
        for (int64_t at = 0; at < h->v_width; at += LINE_FLOATS)
            __builtin_prefetch(h->v + f->next * h->v_stride + at, 0, 2);
    }
}

/* Of LANES keys, of which those past `count` repeat the last. */
INLINE Vec score(const Head *h, const float *q, const float *k, int64_t count) {
    Vec sums[LANES] = {0};
    for (int64_t at = 0; at < h->width; at += LANES) {
        UNROLL for (int i = 0; i < LANES; i++) sums[i] = vec_fma(
            vec_load(q + at), vec_load(k + min_int(i, count - 1) * h->k_stride + at), sums[i]);
    }
    return vec_sums(sums) * h->scale;
}

static void read_mask(float *bias, const Head *h, int64_t query) {
    int64_t at = query * h->mask_stride;
    for (int64_t i = 0; i < h->keys; i++)
        bias[i] = !h->mask                             ? 0
                  : !h->mask_is_bool                   ? ((const float *)h->mask)[at + i]
                  : ((const uint8_t *)h->mask)[at + i] ? 0
                                                       : -INFINITY;
    for (int64_t i = h->keys; i < CHUNK_KEYS; i++)
        bias[i] = -INFINITY;
}

INLINE void weigh_values(int vectors, float *out, const Head *h, const float *v,
                         const float *weights, Fetch *fetch) {
    Vec sums[STRIP] = {0};
    for (int64_t i = 0; i < h->keys; i++, v += h->v_stride) {
        if (i % LANES == 0)
            fetch_some(fetch);
        UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] =
            vec_fma(vec_splat(weights[i]), vec_load(v + j * LANES), sums[j]);
    }
    UNROLL for (int64_t j = 0; j < vectors; j++) vec_store(out + j * LANES, sums[j]);
}

static void attend(const Head *h, void *partials, int64_t ahead) {
    assert(h->keys > 0 && h->keys <= CHUNK_KEYS && ahead <= CHUNK_KEYS);
    assert(h->width % LANES == 0 && h->v_width % LANES == 0);
    Fetch fetch = {h, CHUNK_KEYS, CHUNK_KEYS + ahead, divide_up(LANES, 2 * h->queries)};
    float bias[CHUNK_KEYS], weights[CHUNK_KEYS];
    for (int64_t query = 0; query < h->queries; query++) {
        if (query == 0 || h->mask_stride)
            read_mask(bias, h, query);
        Vec top = vec_splat(-FLT_MAX), sums = {0};
        for (int64_t i = 0; i < h->keys; i += LANES) {
            const float *q = h->q + query * h->q_stride, *k = h->k + i * h->k_stride;
            fetch_some(&fetch);
            Vec scores = h->keys - i >= LANES ? score(h, q, k, LANES) : score(h, q, k, h->keys - i);
            scores += vec_load(bias + i);
            vec_store(weights + i, scores);
            top = vec_max(scores, top);
        }
        Partial *partial = partial_at(partials, h, query);
        partial->largest = vec_largest(top);
        for (int64_t i = 0; i < h->keys; i += LANES) {
            Vec weight = vec_exp2_flushed((vec_load(weights + i) - partial->largest) * LOG2_E);
            vec_store(weights + i, weight);
            sums += weight;
        }
        partial->sum = vec_sum(sums);
        int64_t at = 0;
        for (; at + (int64_t)STRIP * LANES <= h->v_width; at += (int64_t)STRIP * LANES)
            weigh_values(STRIP, partial->out + at, h, h->v + at, weights, &fetch);
        for (; at < h->v_width; at += LANES)
            weigh_values(1, partial->out + at, h, h->v + at, weights, &fetch);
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
