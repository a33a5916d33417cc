/* In `many`, each lane is a query. Scores and outputs are therefore held transposed, the softmax
 * needs nothing across lanes, and keys and values are only ever broadcast, so neither is packed.
 *
 * Both kernels keep a running softmax: sums are relative to the largest score so far, and are
 * rescaled when a block of keys raises that. */
#include "backends/cpu/kernels/float/attention.h"

#include "backends/cpu/kernels/vec_math.h"

#include <float.h>

#define PANEL ((int64_t)2 * LANES)
enum { KEYS = 96 }; /* in a block */

/* ---- Masks ---- */

typedef enum Sight { SEES_SOME = 1, NEEDS_BIAS = 2 } Sight;

static unsigned bool_sight(const uint8_t *mask, int64_t count) {
    const uint64_t all_true = 0x0101010101010101;
    uint64_t some = 0, differs = 0, word;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        memcpy(&word, mask + i, sizeof word);
        some |= word;
        differs |= word ^ all_true;
    }
    for (; i < count; i++) {
        some |= mask[i];
        differs |= !mask[i];
    }
    return (some ? SEES_SOME : 0) | (differs ? NEEDS_BIAS : 0);
}

static unsigned float_sight(const float *mask, int64_t count, float hidden) {
    VecInt some = {0}, differs = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t part = min_int(LANES, count - i);
        Vec bias = vec_load_some(mask + i, part);
        differs |= bias != 0;
        some |= ~(vec_first(bias, part, hidden) <= hidden);
    }
    return (vec_any(some) ? SEES_SOME : 0) | (vec_any(differs) ? NEEDS_BIAS : 0);
}

/* How many of the `count` keys from `key` on are before a query's horizon. */
INLINE int64_t in_view(const Head *h, int64_t query, int64_t key, int64_t count) {
    return max_int(0, min_int(count, h->horizon + query - key));
}

/* What the mask and the horizon do to one query's view of a block. */
INLINE unsigned sight(const Head *h, int64_t query, int64_t key, int64_t count, float largest) {
    int64_t seen = in_view(h, query, key, count), at = query * h->mask_stride + key;
    unsigned result = seen < count ? NEEDS_BIAS : 0;
    if (!h->mask)
        return result | (seen ? SEES_SOME : 0);
    if (h->mask_is_bool)
        return result | bool_sight((const uint8_t *)h->mask + at, seen);
    return result | float_sight((const float *)h->mask + at, seen,
                                largest > LOWEST_ORDINARY ? HIDING : -INFINITY);
}

/* What they add to its scores. */
static void fill_bias(float *restrict bias, const Head *h, int64_t query, int64_t key,
                      int64_t count) {
    int64_t seen = in_view(h, query, key, count), at = query * h->mask_stride + key;
    if (!h->mask) {
        memset(bias, 0, KEYS * sizeof *bias);
    } else if (h->mask_is_bool) {
        uint8_t attends[KEYS] = {0};
        memcpy(attends, (const uint8_t *)h->mask + at, (size_t)seen);
        for (int i = 0; i < KEYS; i++)
            bias[i] = attends[i] ? 0 : -INFINITY;
    } else {
        memcpy(bias, (const float *)h->mask + at, (size_t)seen * sizeof *bias);
    }
    for (int64_t i = seen / LANES * LANES; i < KEYS; i += LANES)
        vec_store(bias + i, vec_first(vec_load(bias + i), seen - i, -INFINITY));
}

/* A key that is hidden, and not merely outweighed, counts for nothing even if it holds a NaN. */
INLINE Vec biased(const Head *h, Vec score, Vec bias) {
    return h->mask && !h->mask_is_bool ? score + bias : vec_select(bias == 0, score, bias);
}

/* e^(score - largest). The difference comes first, since either may be near the lowest float. */
INLINE Vec weight_of(Vec score, Vec largest) {
    return vec_exp2_flushed((score - largest) * LOG2_E);
}

/* A query that attends to nothing gives zeros. */
INLINE Vec inverse_of(Vec sum) {
    return vec_select(sum == 0, sum, 1 / sum);
}

/* ---- Many queries ---- */

typedef struct Panel {
    Vec largest[2], sum[2];
    float *q, *out; /* [width][PANEL] and [v_width][PANEL] */
    int64_t first, queries;
    bool alike; /* every query sees what the first does, as under a padding mask */
} Panel;

/* to[r] = to[r] * keep + the sum over i of a[r][i] * b[i], where rows of `to` and `b` are panels.
 * Without `keep`, `to` is only written. */
INLINE void multiply_rows(int rows, float *to, const Vec *keep, const float *a, int64_t row_stride,
                          int64_t step, const float *b, int64_t depth) {
    Vec sums[6][2];
    UNROLL for (int64_t r = 0; r < rows; r++) {
        UNROLL for (int64_t j = 0; j < 2; j++) sums[r][j] =
            keep ? vec_load(to + r * PANEL + j * LANES) * keep[j] : (Vec){0};
    }
    _Pragma("GCC unroll 2") for (const float *end = b + depth * PANEL; b < end;
                                 a += step, b += PANEL) {
        Vec low = vec_load(b), high = vec_load(b + LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            Vec factor = vec_splat(a[r * row_stride]);
            sums[r][0] = vec_fma(factor, low, sums[r][0]);
            sums[r][1] = vec_fma(factor, high, sums[r][1]);
        }
    }
    UNROLL for (int64_t r = 0; r < rows; r++) {
        UNROLL for (int64_t j = 0; j < 2; j++) vec_store(to + r * PANEL + j * LANES, sums[r][j]);
    }
}

/* Fewer than four rows leave the multipliers idle, so the last ones are shared out evenly. */
INLINE void multiply(int64_t rows, float *to, const Vec *keep, const float *a, int64_t row_stride,
                     int64_t step, const float *b, int64_t depth) {
    for (int64_t done; rows > 0; rows -= done, to += done * PANEL, a += done * row_stride) {
        done = rows % 6 == 0 || rows > 15 || rows == 11 ? 6
               : rows >= 5 && rows != 8                 ? 5
               : rows >= 4                              ? 4
                                                        : 1;
        if (done == 6)
            multiply_rows(6, to, keep, a, row_stride, step, b, depth);
        else if (done == 5)
            multiply_rows(5, to, keep, a, row_stride, step, b, depth);
        else if (done == 4)
            multiply_rows(4, to, keep, a, row_stride, step, b, depth);
        else
            multiply_rows(1, to, keep, a, row_stride, step, b, depth);
    }
}

static void score_keys(float *scores, const Head *h, const Panel *panel, int64_t key,
                       int64_t count) {
    multiply(count, scores, NULL, h->k + key * h->k_stride, h->k_stride, 1, panel->q, h->width);
}

__attribute__((nonnull)) static void add_values(const Panel *panel, const Vec *keep, const Head *h,
                                                const float *weights, int64_t key, int64_t count) {
    multiply(h->v_width, panel->out, keep, h->v + key * h->v_stride, 1, h->v_stride, weights,
             count);
}

static void add_bias(float *scores, const Head *h, const Panel *panel, int64_t key, int64_t count) {
    float bias[LANES][KEYS];
    if (panel->alike) {
        fill_bias(bias[0], h, panel->first, key, count);
        for (int64_t i = 0; i < 2 * count; i++)
            vec_store(scores + i * LANES,
                      biased(h, vec_load(scores + i * LANES), vec_splat(bias[0][i / 2])));
        return;
    }
    for (int64_t half = 0; half < panel->queries; half += LANES) {
        for (int i = 0; i < LANES; i++)
            fill_bias(bias[i], h, panel->first + min_int(half + i, panel->queries - 1), key, count);
        for (int64_t at = 0; at < count; at += LANES) {
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = vec_load(bias[i] + at);
            vec_transpose(square);
            float *to = scores + at * PANEL + half;
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store(to + i * PANEL, biased(h, vec_load(to + i * PANEL), square[i]));
        }
    }
}

/* Turns scores into weights, and gives the factor for what was summed before. */
static void weigh(float *scores, int64_t count, Panel *panel, Vec keep[2]) {
    Vec largest[2] = {panel->largest[0], panel->largest[1]}, sum[2] = {0};
    for (int64_t i = 0; i < count; i++) {
        UNROLL for (int64_t j = 0; j < 2; j++) largest[j] =
            vec_max(vec_load(scores + i * PANEL + j * LANES), largest[j]);
    }
    /* Two keys at a time, since a polynomial's steps wait on each other. */
    UNROLL for (int64_t j = 0; j < 2; j++)
        vec_store(scores + count * PANEL + j * LANES, vec_splat(-INFINITY));
    for (float *at = scores; at < scores + count * PANEL; at += 2 * PANEL) {
        Vec weights[4];
        UNROLL for (int64_t j = 0; j < 4; j++) weights[j] =
            weight_of(vec_load(at + j * LANES), largest[j % 2]);
        UNROLL for (int64_t j = 0; j < 4; j++) vec_store(at + j * LANES, weights[j]);
        UNROLL for (int j = 0; j < 2; j++) sum[j] += weights[j] + weights[j + 2];
    }
    UNROLL for (int j = 0; j < 2; j++) {
        keep[j] = weight_of(panel->largest[j], largest[j]);
        panel->largest[j] = largest[j];
        panel->sum[j] = vec_fma(panel->sum[j], keep[j], sum[j]);
    }
}

static void attend_block(const Head *h, Panel *panel, float *scores, int64_t key) {
    int64_t count =
        in_view(h, panel->first + panel->queries - 1, key, min_int(KEYS, h->keys - key));
    unsigned seen = 0;
    if (panel->alike) {
        float least = -vec_largest(-vec_min(panel->largest[0], panel->largest[1]));
        seen = sight(h, panel->first, key, count, least);
        while (seen == (SEES_SOME | NEEDS_BIAS) &&
               !(sight(h, panel->first, key + count - 1, 1, least) & SEES_SOME))
            count--;
    }
    for (int64_t i = 0; i < panel->queries && !panel->alike && seen != (SEES_SOME | NEEDS_BIAS);
         i++)
        seen |= sight(h, panel->first + i, key, count, panel->largest[i / LANES][i % LANES]);
    if (!(seen & SEES_SOME))
        return;
    score_keys(scores, h, panel, key, count);
    if (seen & NEEDS_BIAS)
        add_bias(scores, h, panel, key, count);
    Vec keep[2];
    weigh(scores, count, panel, keep);
    add_values(panel, keep, h, scores, key, count);
}

INLINE int64_t whole_vectors(int64_t count) {
    return divide_up(count, LANES) * LANES;
}

static bool see_alike(const Head *h, int64_t first, int64_t queries) {
    int64_t size = h->mask_is_bool ? 1 : sizeof(float), stride = h->mask_stride * size;
    for (int64_t i = first + 1; i < first + queries && stride; i++) {
        const char *row = (const char *)h->mask + i * stride;
        if (memcmp(row - stride, row, (size_t)(h->keys * size)) != 0)
            return false;
    }
    return h->horizon + first >= h->keys;
}

/* Lanes past the last query repeat it. */
static void open_panel(Panel *panel, const Head *h) {
    for (int64_t half = 0; half < PANEL; half += LANES) {
        for (int64_t at = 0; at < h->width; at += LANES) {
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                int64_t query = panel->first + min_int(half + i, panel->queries - 1);
                square[i] =
                    vec_load_some(h->q + query * h->q_stride + at, min_int(LANES, h->width - at));
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store(panel->q + (at + i) * PANEL + half, square[i] * h->scale);
        }
    }
    memset(panel->out, 0, (size_t)(whole_vectors(h->v_width) * PANEL) * sizeof(float));
    panel->alike = see_alike(h, panel->first, panel->queries);
    panel->largest[0] = panel->largest[1] = vec_splat(-FLT_MAX);
    panel->sum[0] = panel->sum[1] = (Vec){0};
}

static void close_panel(const Panel *panel, const Head *h) {
    for (int64_t half = 0; half < panel->queries; half += LANES) {
        Vec inverse = inverse_of(panel->sum[half / LANES]);
        float *out = h->out + (panel->first + half) * h->out_stride;
        for (int64_t at = 0; at < h->v_width; at += LANES) {
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] =
                vec_load(panel->out + (at + i) * PANEL + half) * inverse;
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) {
                if (half + i < panel->queries)
                    vec_store_part(out + i * h->out_stride + at, square[i],
                                   min_int(LANES, h->v_width - at));
            }
        }
    }
}

static size_t scratch_bytes(const Head *h) {
    int64_t rows =
        KEYS + 1 + ATTENTION_PANELS * (whole_vectors(h->width) + whole_vectors(h->v_width));
    return (size_t)(rows * PANEL) * sizeof(float);
}

static void many(const Head *h, float *scratch) {
    assert(h->queries > 0 && h->queries <= ATTENTION_PANELS * PANEL && is_aligned(scratch));
    Panel panels[ATTENTION_PANELS];
    int64_t count = divide_up(h->queries, PANEL);
    float *next = scratch + (KEYS + 1) * PANEL;
    for (int64_t i = 0; i < count; i++) {
        panels[i].first = i * PANEL;
        panels[i].queries = min_int(PANEL, h->queries - i * PANEL);
        panels[i].q = next;
        panels[i].out = next + whole_vectors(h->width) * PANEL;
        next = panels[i].out + whole_vectors(h->v_width) * PANEL;
        open_panel(&panels[i], h);
    }
    for (int64_t key = 0; key < in_view(h, h->queries - 1, 0, h->keys); key += KEYS)
        for (int64_t i = 0; i < count; i++)
            attend_block(h, &panels[i], scratch, key);
    for (int64_t i = 0; i < count; i++)
        close_panel(&panels[i], h);
}

/* ---- Few queries: the lanes run along the width ---- */

/* The scores of LANES keys, of which those past `count` repeat the last. */
INLINE Vec score_some(const Head *h, const float *q, const float *k, int64_t count) {
    Vec sums[LANES] = {0};
    for (int64_t at = 0; at < h->width; at += LANES) {
        int64_t part = min_int(LANES, h->width - at);
        Vec query = vec_load_some(q + at, part);
        UNROLL for (int i = 0; i < LANES; i++) sums[i] = vec_fma(
            query, vec_load_some(k + min_int(i, count - 1) * h->k_stride + at, part), sums[i]);
    }
    return vec_sums(sums) * h->scale;
}

/* out = out * keep + the weighted values, for `vectors` whose last has `part` lanes. */
INLINE void add_strip(int vectors, int64_t part, float *out, Vec keep, const float *v,
                      int64_t stride, const float *weights, int64_t count) {
    Vec sums[8];
    UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] = vec_load(out + j * LANES) * keep;
    for (int64_t i = 0; i < count; i++, v += stride) {
        UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] =
            vec_fma(vec_splat(weights[i]), vec_load_some(v + j * LANES, part), sums[j]);
    }
    UNROLL for (int64_t j = 0; j < vectors; j++) vec_store(out + j * LANES, sums[j]);
}

static void add_weighted(float *out, Vec keep, const Head *h, const float *weights, int64_t key,
                         int64_t count) {
    const float *v = h->v + key * h->v_stride;
    int64_t at = 0;
    for (; at + 4 * PANEL <= h->v_width; at += 4 * PANEL)
        add_strip(8, LANES, out + at, keep, v + at, h->v_stride, weights, count);
    for (; at + 2 * PANEL <= h->v_width; at += 2 * PANEL)
        add_strip(4, LANES, out + at, keep, v + at, h->v_stride, weights, count);
    for (; at < h->v_width; at += LANES)
        add_strip(1, min_int(LANES, h->v_width - at), out + at, keep, v + at, h->v_stride, weights,
                  count);
}

static void attend_one(const Head *h, int64_t query, float *out) {
    const float *q = h->q + query * h->q_stride;
    float largest = -FLT_MAX, scores[KEYS];
    Vec sums = {0};
    memset(out, 0, (size_t)whole_vectors(h->v_width) * sizeof *out);
    for (int64_t key = 0, keys = in_view(h, query, 0, h->keys); key < keys; key += KEYS) {
        int64_t count = min_int(KEYS, keys - key);
        if (!(sight(h, query, key, count, largest) & SEES_SOME))
            continue;
        fill_bias(scores, h, query, key, count);
        Vec before = vec_splat(largest), top = before;
        for (int64_t i = 0; i < count; i += LANES) {
            const float *k = h->k + (key + i) * h->k_stride;
            Vec score =
                count - i >= LANES ? score_some(h, q, k, LANES) : score_some(h, q, k, count - i);
            score = biased(h, score, vec_load(scores + i));
            vec_store(scores + i, score);
            top = vec_max(score, top);
        }
        largest = vec_largest(top);
        Vec keep = weight_of(before, vec_splat(largest));
        sums *= keep;
        for (int64_t i = 0; i < count; i += LANES) {
            Vec weight = weight_of(vec_load(scores + i), vec_splat(largest));
            vec_store(scores + i, weight);
            sums += weight;
        }
        add_weighted(out, keep, h, scores, key, count);
    }
    Vec inverse = inverse_of(vec_splat(vec_sum(sums)));
    for (int64_t at = 0; at < h->v_width; at += LANES)
        vec_store_part(h->out + query * h->out_stride + at, vec_load(out + at) * inverse,
                       min_int(LANES, h->v_width - at));
}

static void few(const Head *h, float *scratch) {
    assert(h->queries > 0 && is_aligned(scratch));
    for (int64_t query = 0; query < h->queries; query++)
        attend_one(h, query, scratch);
}

const AttentionKernels ISA_NAME(attention_kernels) = {PANEL, many, few, scratch_bytes};
