/* Attention in floats. */
#include "backends/cpu/kernels/attention/panels.h"

#ifdef __aarch64__
#include "backends/cpu/kernels/neon/ordered.h"
#endif

/* ---- Many queries ---- */

/* to[r] = to[r] * keep + the sum over i of a[r][i] * b[i], where rows of `to` and `b` are panels.
 * Without `keep`, `to` is only written. */
INLINE void multiply_rows(int rows, float *to, const Vec *keep, const float *a, int64_t row_stride,
                          int64_t step, const float *b, int64_t depth) {
    Vec sums[6][2];
    UNROLL for (int64_t r = 0; r < rows; r++) {
        UNROLL for (int64_t j = 0; j < 2; j++) sums[r][j] =
            keep ? vec_load(to + r * PANEL + j * LANES) * keep[j] : (Vec){0};
    }
#ifdef HAS_ORDERED_LOOPS
    enum { STEPS = 2 * COLUMN_STEPS };
    const LaneTile lanes = lane_tile(rows, 2, keep ? 4 : 2);
    const float *const last = b + (rows < LANES ? 0 : depth / STEPS * STEPS) * PANEL;
    depth -= (last - b) / PANEL;
    for (; b != last; a += STEPS * step, b += STEPS * PANEL) {
        if (keep) { /* the rows are the values' columns */
            UNROLL for (int64_t i = 0; i < STEPS; i += COLUMN_STEPS)
                add_columns(lanes, (Vec *)sums, a + i * step, step, b + i * PANEL);
        } else {
            const void *lines[6];
            UNROLL for (int r = 0; r < rows; r++) lines[r] = a + r * row_stride;
            UNROLL for (int64_t i = 0; i < STEPS; i += LANES)
                add_four_floats(lanes, (Vec *)sums, lines, lanes.offsets[i / LANES], b + i * PANEL);
        }
    }
#endif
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

INLINE void multiply(int64_t rows, float *to, const Vec *keep, const float *a, int64_t row_stride,
                     int64_t step, const float *b, int64_t depth) {
    for (int64_t done; rows > 0; rows -= done, to += done * PANEL, a += done * row_stride) {
        done = rows_at_once(rows);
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

static void score_keys(float *scores, const Head *h, const Panel *panel, FloatRows k,
                       int64_t count) {
    multiply(count, scores, NULL, k.first, k.stride, 1, panel->q, h->width);
}

__attribute__((nonnull)) static void add_values(const Panel *panel, const Vec *keep, const Head *h,
                                                const float *weights, FloatRows v, int64_t count) {
    multiply(h->v_width, panel->out, keep, v.first, 1, v.stride, weights, count);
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

static void attend_block(const Head *h, Panels *p, int64_t key, int64_t keys) {
    FloatRows k = {0}, v = {0};
    for (Panel *panel = p->panels; panel < p->panels + p->count; panel++) {
        bool biases;
        int64_t count = keys_seen(h, panel, key, &biases);
        if (!count)
            continue;
        if (!k.first) {
            k = float_rows(&h->k, key, keys, h->width, p->keys);
            v = float_rows(&h->v, key, keys, h->v_width, p->values);
        }
        score_keys(p->scores, h, panel, k, count);
        if (biases)
            add_bias(p->scores, h, panel, key, count);
        Vec keep[2];
        weigh(p->scores, count, panel, keep);
        add_values(panel, keep, h, p->scores, v, count);
    }
}

static size_t scratch_bytes(const Head *h) {
    return (size_t)panels_floats(h) * sizeof(float);
}

static void many(const Head *h, float *scratch) {
    Panels p;
    open_panels(&p, h, scratch);
    for (int64_t key = 0, end = in_view(h, h->queries - 1, 0, h->keys); key < end; key += KEYS)
        attend_block(h, &p, key, min_int(KEYS, end - key));
    for (int64_t i = 0; i < p.count; i++)
        close_panel(&p.panels[i], h);
}

/* ---- Few queries: the lanes run along the width ---- */

/* The scores of LANES keys, of which those past `count` repeat the last. */
INLINE Vec score_some(const Head *h, const float *q, const float *k, int64_t count) {
    Vec sums[LANES] = {0};
    for (int64_t at = 0; at < h->width; at += LANES) {
        int64_t part = min_int(LANES, h->width - at);
        Vec query = vec_load_some(q + at, part);
        UNROLL for (int i = 0; i < LANES; i++) sums[i] = vec_fma(
            query, vec_load_some(k + min_int(i, count - 1) * h->k.stride + at, part), sums[i]);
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
    const float *v = (const float *)h->v.data + key * h->v.stride;
    int64_t at = 0;
    for (; at + 4 * PANEL <= h->v_width; at += 4 * PANEL)
        add_strip(8, LANES, out + at, keep, v + at, h->v.stride, weights, count);
    for (; at + 2 * PANEL <= h->v_width; at += 2 * PANEL)
        add_strip(4, LANES, out + at, keep, v + at, h->v.stride, weights, count);
    for (; at < h->v_width; at += LANES)
        add_strip(1, min_int(LANES, h->v_width - at), out + at, keep, v + at, h->v.stride, weights,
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
            const float *k = (const float *)h->k.data + (key + i) * h->k.stride;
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
    assert(h->queries > 0 && !h->k.cache && !h->v.cache && is_aligned(scratch));
    for (int64_t query = 0; query < h->queries; query++)
        attend_one(h, query, scratch);
}

const AttentionKernels ISA_NAME(attention_kernels) = {PANEL, many, few, scratch_bytes};
