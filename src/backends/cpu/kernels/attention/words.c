/* Attention whose two products multiply pairs of 16-bit integers.
 *
 * Each query, each key, and each column of a block of values is scaled to the norm NORM. No sum can
 * then leave 32 bits (Cauchy-Schwarz), and an ordinary element keeps 12 bits. A block's weights are
 * rounded relative to its own largest, so that many small ones are not lost. */
#include "backends/cpu/kernels/attention/panels.h"
#include "backends/cpu/kernels/int8/group.h"

#define NORM 32700.0F
#define TOP_WEIGHT 6500.0F /* times NORM and the root of KEYS, it is under 2^31 */
#define LEAST_SQUARE 1e-30F

/* A block of keys and values, rounded. */
typedef struct WordBlock {
    int32_t *keys;   /* [key][pair of the width] */
    int32_t *values; /* [pair of keys][column] */
    float key_steps[KEYS], *value_steps;
    int64_t key_pairs, columns;
} WordBlock;

INLINE VecInt pair_up(Vec first, Vec second) {
    return (vec_to_int(first) & 0xffff) | (VecInt)((VecBits)vec_to_int(second) << 16);
}

/* Of vectors with these squared norms. Adds to `doubt` a NaN, unless they are in range. */
INLINE Vec step_for(Vec squares, VecInt some, Vec *doubt) {
    *doubt += (Vec)(~(squares < 1e30F) | (some & (squares < LEAST_SQUARE)));
    return vec_sqrt(vec_max(squares, vec_splat(LEAST_SQUARE))) * (1 / NORM);
}

/* In place: each two rows of the panel's queries become one of pairs. */
static void round_queries(const Head *h, const Panel *panel, Vec steps[2], Vec *doubt) {
    for (int64_t j = 0; j < 2; j++) {
        float *q = panel->q + j * LANES;
        Vec squares = {0};
        VecInt some = {0};
        for (int64_t i = 0; i < h->width; i++) {
            squares = vec_fma(vec_load(q + i * PANEL), vec_load(q + i * PANEL), squares);
            some |= vec_load(q + i * PANEL) != 0;
        }
        steps[j] = step_for(squares, some, doubt);
        Vec inverse = 1 / steps[j];
        for (int64_t i = 0; i < h->width; i += 2)
            ints_store(q + i / 2 * PANEL, pair_up(vec_load(q + i * PANEL) * inverse,
                                                  vec_load(q + (i + 1) * PANEL) * inverse));
    }
}

static void round_keys(WordBlock *b, FloatRows k, int64_t count, int64_t width, Vec *doubt) {
    typedef int16_t Words __attribute__((vector_size(2 * LANES)));
    for (int64_t first = 0; first < count; first += LANES) {
        Vec squares[LANES];
        VecInt some = {0};
        for (int64_t i = 0; i < LANES; i++) {
            const float *key = k.first + min_int(first + i, count - 1) * k.stride;
            Vec sum = {0};
            for (int64_t at = 0; at < width; at += LANES) {
                Vec x = vec_load_some(key + at, min_int(LANES, width - at));
                sum = vec_fma(x, x, sum);
            }
            squares[i] = sum;
        }
        /* Keys too small to square count only beside a query too large to. */
        Vec steps = step_for(vec_sums(squares), some, doubt), inverses = 1 / steps;
        vec_store(b->key_steps + first, steps);
        for (int64_t i = 0; i < min_int(LANES, count - first); i++) {
            const float *key = k.first + (first + i) * k.stride;
            for (int64_t at = 0; at < width; at += LANES) {
                Vec x = vec_load_some(key + at, min_int(LANES, width - at)) * inverses[i];
                Words words = __builtin_convertvector(vec_to_int(x), Words);
                memcpy(b->keys + (first + i) * b->key_pairs + at / 2, &words, sizeof words);
            }
        }
    }
}

static void round_values(WordBlock *b, FloatRows v, int64_t count, int64_t width, Vec *doubt) {
    for (int64_t at = 0; at < width; at += LANES) {
        int64_t part = min_int(LANES, width - at);
        Vec squares[2] = {0};
        VecInt some = {0};
        for (int64_t i = 0; i < count; i++) {
            Vec x = vec_load_some(v.first + i * v.stride + at, part),
                sum = vec_fma(x, x, squares[0]);
            squares[0] = squares[1];
            squares[1] = sum;
            some |= x != 0;
        }
        Vec steps = step_for(squares[0] + squares[1], some, doubt), inverse = 1 / steps;
        vec_store(b->value_steps + at, steps);
        for (int64_t i = 0; i < count; i += 2) {
            const float *x = v.first + i * v.stride + at;
            Vec second = i + 1 < count ? vec_load_some(x + v.stride, part) : (Vec){0};
            ints_store(b->values + i / 2 * b->columns + at,
                       pair_up(vec_load_some(x, part) * inverse, second * inverse));
        }
    }
}

/* to[r] = to[r] * keep + steps[r] * gain * the sum over i of a[r][i] . b[i], where rows of `to` and
 * `b` are panels. Without `keep`, `to` is only written. */
typedef struct WordProduct {
    float *to;
    const Vec *keep, *gain;
    const float *steps;
    const int32_t *a, *b;
    int64_t row_stride, step, depth;
} WordProduct;

INLINE void multiply_rows(int rows, bool keeps, const WordProduct *p, int64_t first) {
    VecInt sums[6][2];
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (VecInt){0};
    const int64_t row_stride = keeps ? 1 : p->row_stride, step = keeps ? p->step : 1;
    const int32_t *a = p->a + first * row_stride;
    _Pragma("GCC unroll 2") for (const int32_t *b = p->b, *end = b + p->depth * PANEL; b < end;
                                 a += step, b += PANEL) {
        VecInt low = ints_load(b), high = ints_load(b + LANES);
        PIN(low);
        PIN(high);
        UNROLL for (int r = 0; r < rows; r++) {
            VecInt pair = ints_splat(a + r * row_stride);
            sums[r][0] = pairs_dot(sums[r][0], pair, low);
            PIN(sums[r][0]);
            sums[r][1] = pairs_dot(sums[r][1], pair, high);
            PIN(sums[r][1]);
        }
    }
    UNROLL for (int64_t r = 0; r < rows; r++) {
        UNROLL for (int64_t j = 0; j < 2; j++) {
            float *to = p->to + (first + r) * PANEL + j * LANES;
            Vec sum = vec_from_int(sums[r][j]) * p->steps[first + r] * p->gain[j];
            vec_store(to, keeps ? vec_fma(vec_load(to), p->keep[j], sum) : sum);
        }
    }
}

INLINE void multiply(bool keeps, const WordProduct *p, int64_t rows) {
    for (int64_t first = 0, done; first < rows; first += done) {
        done = rows_at_once(rows - first);
        if (done == 6)
            multiply_rows(6, keeps, p, first);
        else if (done == 5)
            multiply_rows(5, keeps, p, first);
        else if (done == 4)
            multiply_rows(4, keeps, p, first);
        else
            multiply_rows(1, keeps, p, first);
    }
}

/* TOP_WEIGHT e^(score - largest), within half a step. */
INLINE VecInt rounded_weight(Vec score, Vec largest) {
    Vec x = vec_max(vec_splat(-30), (score - largest) * LOG2_E), shifted = x + EXPONENT_MAGIC;
    Vec y =
        POLYNOMIAL(x - (shifted - EXPONENT_MAGIC), TOP_WEIGHT * 0.0551716685F,
                   TOP_WEIGHT * 0.242611122F, TOP_WEIGHT * 0.693260986F, TOP_WEIGHT * 0.999928074F);
    return vec_to_int(y * (Vec)((VecBits)shifted << 23));
}

/* Turns scores into pairs of weights. Gives the factors for what was summed before, and for these.
 */
static void weigh(float *scores, int64_t count, Panel *panel, Vec keep[2], Vec gain[2],
                  Vec *doubt) {
    Vec top[2] = {vec_splat(-FLT_MAX), vec_splat(-FLT_MAX)};
    VecInt sums[2] = {0};
    UNROLL for (int64_t j = 0; j < 2; j++)
        vec_store(scores + count * PANEL + j * LANES, vec_splat(-INFINITY));
    for (const float *at = scores; at < scores + count * PANEL; at += 2 * PANEL) {
        UNROLL for (int64_t j = 0; j < 2; j++) top[j] =
            vec_max(vec_max(vec_load(at + j * LANES), vec_load(at + PANEL + j * LANES)), top[j]);
    }
    for (int64_t i = 0; i < count; i += 2) {
        VecInt weights[4];
        UNROLL for (int64_t j = 0; j < 4; j++) weights[j] =
            rounded_weight(vec_load(scores + i * PANEL + j * LANES), top[j % 2]);
        UNROLL for (int64_t j = 0; j < 2; j++) {
            ints_store(scores + i / 2 * PANEL + j * LANES,
                       weights[j] | (VecInt)((VecBits)weights[j + 2] << 16));
            sums[j] |= (weights[j] | weights[j + 2]) & INT32_MIN; /* which a NaN rounds to */
            sums[j] =
                (VecInt)((VecBits)sums[j] + (VecBits)((weights[j] + weights[j + 2]) & 0xffff));
        }
    }
    UNROLL for (int j = 0; j < 2; j++) {
        Vec largest = vec_max(top[j], panel->largest[j]);
        keep[j] = weight_of(panel->largest[j], largest);
        gain[j] = weight_of(top[j], largest);
        panel->largest[j] = largest;
        panel->sum[j] = vec_fma(panel->sum[j], keep[j], vec_from_int(sums[j]) * gain[j]);
        *doubt += (Vec)(sums[j] < 0);
    }
}

static void attend_block(const Head *h, Panels *p, Vec (*query_steps)[2], WordBlock *b, int64_t key,
                         int64_t keys, Vec *doubt) {
    bool rounded = false;
    for (int64_t i = 0; i < p->count; i++) {
        Panel *panel = &p->panels[i];
        bool biases;
        int64_t count = keys_seen(h, panel, key, &biases);
        if (!count)
            continue;
        if (!rounded) {
            round_keys(b, float_rows(&h->k, key, keys, h->width, p->keys), keys, h->width, doubt);
            round_values(b, float_rows(&h->v, key, keys, h->v_width, p->values), keys, h->v_width,
                         doubt);
            rounded = true;
        }
        WordProduct scores = {p->scores,    NULL,    query_steps[i],
                              b->key_steps, b->keys, (const int32_t *)panel->q,
                              b->key_pairs, 1,       divide_up(h->width, 2)};
        multiply(false, &scores, count);
        if (biases)
            add_bias(p->scores, h, panel, key, count);
        Vec keep[2], gain[2];
        weigh(p->scores, count, panel, keep, gain, doubt);
        WordProduct values = {panel->out,
                              keep,
                              gain,
                              b->value_steps,
                              b->values,
                              (const int32_t *)p->scores,
                              1,
                              b->columns,
                              divide_up(count, 2)};
        multiply(true, &values, h->v_width);
    }
}

static size_t scratch_bytes(const Head *h) {
    int64_t columns = whole_vectors(h->v_width);
    return (size_t)(panels_floats(h) + KEYS / 2 * (whole_vectors(h->width) + columns) + columns) *
           sizeof(float);
}

static bool many(const Head *h, float *scratch) {
    Panels p;
    open_panels(&p, h, scratch);
    WordBlock b = {.keys = (int32_t *)p.end,
                   .key_pairs = whole_vectors(h->width) / 2,
                   .columns = whole_vectors(h->v_width)};
    b.values = b.keys + KEYS * b.key_pairs;
    b.value_steps = (float *)b.values + KEYS / 2 * b.columns;
    Vec query_steps[ATTENTION_PANELS][2], doubt = {0};
    for (int64_t i = 0; i < p.count; i++)
        round_queries(h, &p.panels[i], query_steps[i], &doubt);
    for (int64_t key = 0, end = in_view(h, h->queries - 1, 0, h->keys); key < end; key += KEYS)
        attend_block(h, &p, query_steps, &b, key, min_int(KEYS, end - key), &doubt);
    if (vec_any(vec_is_nan(doubt)))
        return false;
    for (int64_t i = 0; i < p.count; i++)
        close_panel(&p.panels[i], h);
    return true;
}

const WordAttentionKernels ISA_NAME(word_attention_kernels) = {many, scratch_bytes};
