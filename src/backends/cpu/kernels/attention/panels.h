/* What the kernels of many queries share. Each lane is a query. Scores and outputs are therefore
 * held transposed, the softmax needs nothing across lanes, and keys and values are only ever
 * broadcast.
 *
 * Every kernel keeps a running softmax: sums are relative to the largest score so far, and are
 * rescaled when a block of keys raises that. */
#pragma once

#include "backends/cpu/kernels/attention/attention.h"
#include "backends/cpu/kernels/vec_math.h"

#include <float.h>

#define PANEL ((int64_t)2 * LANES)
enum { KEYS = MOST_RECORDS }; /* in a block */

/* ---- Masks ---- */

typedef enum Sight { SEES_SOME = 1, NEEDS_BIAS = 2 } Sight;

static inline unsigned bool_sight(const uint8_t *mask, int64_t count) {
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

static inline unsigned float_sight(const float *mask, int64_t count, float hidden) {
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
static inline void fill_bias(float *restrict bias, const Head *h, int64_t query, int64_t key,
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

/* ---- Panels ---- */

typedef struct Panel {
    Vec largest[2], sum[2];
    float *q, *out; /* [width][PANEL] and [v_width][PANEL] */
    int64_t first, queries;
    bool alike; /* every query sees what the first does, as under a padding mask */
} Panel;

static inline void add_bias(float *scores, const Head *h, const Panel *panel, int64_t key,
                            int64_t count) {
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

/* How many keys of the block from `key` on the panel needs, and whether they need add_bias. */
static inline int64_t keys_seen(const Head *h, const Panel *panel, int64_t key, bool *biases) {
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
    *biases = seen & NEEDS_BIAS;
    return seen & SEES_SOME ? count : 0;
}

/* Fewer than four rows leave the multipliers idle, so the last ones are shared out evenly. */
INLINE int rows_at_once(int64_t rows) {
    return rows % 6 == 0 || rows > 15 || rows == 11 ? 6
           : rows >= 5 && rows != 8                 ? 5
           : rows >= 4                              ? 4
                                                    : 1;
}

INLINE int64_t whole_vectors(int64_t count) {
    return divide_up(count, LANES) * LANES;
}

static inline bool see_alike(const Head *h, int64_t first, int64_t queries) {
    int64_t size = h->mask_is_bool ? 1 : sizeof(float), stride = h->mask_stride * size;
    for (int64_t i = first + 1; i < first + queries && stride; i++) {
        const char *row = (const char *)h->mask + i * stride;
        if (memcmp(row - stride, row, (size_t)(h->keys * size)) != 0)
            return false;
    }
    return h->horizon + first >= h->keys;
}

/* Lanes past the last query repeat it. */
static inline void open_panel(Panel *panel, const Head *h) {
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

static inline void close_panel(const Panel *panel, const Head *h) {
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

/* ---- Blocks ---- */

/* Some keys or values as floats: where they lie, or widened from a cache. */
typedef struct FloatRows {
    const float *first;
    int64_t stride;
} FloatRows;

static inline FloatRows float_rows(const RecordSource *source, int64_t key, int64_t count,
                                   int64_t width, float *room) {
    if (!source->cache)
        return (FloatRows){(const float *)source->data + key * source->stride, source->stride};
    Records records;
    records_find(&records, source, key, count, width);
    ISA_NAME(record_kernels).widen(room, &records);
    return (FloatRows){room, width};
}

/* The scratch begins with a block's scores, its widened keys and values, and the panels. */
typedef struct Panels {
    Panel panels[ATTENTION_PANELS];
    int64_t count;
    float *scores, *keys, *values, *end;
} Panels;

static inline int64_t panels_floats(const Head *h) {
    int64_t widths = whole_vectors(h->width) + whole_vectors(h->v_width);
    return (KEYS + 1 + ATTENTION_PANELS * widths) * PANEL + KEYS * widths + 2 * PANEL;
}

static inline void open_panels(Panels *p, const Head *h, float *scratch) {
    assert(h->queries > 0 && h->queries <= ATTENTION_PANELS * PANEL && is_aligned(scratch));
    p->count = divide_up(h->queries, PANEL);
    p->scores = scratch;
    p->keys = p->scores + (KEYS + 1) * PANEL;
    p->values = p->keys + KEYS * whole_vectors(h->width) + PANEL;
    p->end = p->values + KEYS * whole_vectors(h->v_width) + PANEL;
    for (int64_t i = 0; i < p->count; i++) {
        Panel *panel = &p->panels[i];
        panel->first = i * PANEL;
        panel->queries = min_int(PANEL, h->queries - i * PANEL);
        panel->q = p->end;
        panel->out = panel->q + whole_vectors(h->width) * PANEL;
        p->end = panel->out + whole_vectors(h->v_width) * PANEL;
        open_panel(panel, h);
    }
}
