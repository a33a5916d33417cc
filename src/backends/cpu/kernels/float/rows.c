#include "backends/cpu/kernels/float/rows.h"

#include "backends/cpu/kernels/vec_math.h"

/* Accumulators that work side by side, and how many terms one takes before it is emptied into a
 * total, which keeps the rounding error of a long sum small. */
enum { WIDTH = 4, RUN = 64 };

INLINE float identity(Fold fold) {
    return fold == FOLD_SUM ? 0 : fold == FOLD_MAX ? -INFINITY : INFINITY;
}

INLINE Vec combine(Fold fold, Vec total, Vec x) {
    return fold == FOLD_SUM   ? total + x
           : fold == FOLD_MAX ? vec_maximum(x, total)
                              : vec_minimum(x, total);
}

/* What a row's fold does to each element first. */
typedef enum FoldTerm { PLAIN, SQUARED_DISTANCE, EXP_DISTANCE } FoldTerm;

INLINE Vec term_of(FoldTerm term, Vec x, float center) {
    Vec distance = x - center;
    return term == PLAIN          ? x
           : term == EXP_DISTANCE ? vec_exp_raised(distance)
                                  : distance * distance;
}

/* EXP_DISTANCE also leaves the terms in `to`. */
INLINE double fold_terms(Fold fold, FoldTerm term, float *to, const float *x, int64_t count,
                         float center) {
    double sum = 0;
    Vec extreme = vec_splat(identity(fold));
    for (int64_t i = 0; i < count;) {
        int64_t end = min_int(count, i + (int64_t)RUN * WIDTH * LANES);
        Vec parts[WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j++) parts[j] = vec_splat(identity(fold));
        for (; i + (int64_t)WIDTH * LANES <= end; i += (int64_t)WIDTH * LANES) {
            Vec y[WIDTH];
            UNROLL for (int64_t j = 0; j < WIDTH; j++) y[j] =
                term_of(term, vec_load(x + i + j * LANES), center);
            UNROLL for (int64_t j = 0; j < WIDTH; j++) {
                if (term == EXP_DISTANCE)
                    vec_store(to + i + j * LANES, y[j]);
                parts[j] = combine(fold, parts[j], y[j]);
            }
        }
        for (; i < end; i += LANES) {
            int64_t part = min_int(LANES, end - i);
            Vec y = term_of(term, vec_load_part(x + i, part), center);
            if (term == EXP_DISTANCE)
                vec_store_part(to + i, y, part);
            parts[0] = combine(fold, parts[0], vec_first(y, part, identity(fold)));
        }
        Vec all =
            combine(fold, combine(fold, parts[0], parts[1]), combine(fold, parts[2], parts[3]));
        if (fold == FOLD_SUM)
            sum += vec_sum(all);
        else
            extreme = combine(fold, extreme, all);
    }
    if (fold == FOLD_SUM)
        return sum;
    if (vec_any(vec_is_nan(extreme)))
        return NAN;
    return fold == FOLD_MAX ? vec_largest(extreme) : -vec_largest(-extreme);
}

/* `vectors` of channels, of which the last has `part` lanes. */
INLINE void fold_strip(Fold fold, float *to, const float *x, const PixelWindow *window,
                       float divisor, int vectors, int64_t part) {
    Vec totals[WIDTH], run[WIDTH];
    UNROLL for (int j = 0; j < vectors; j++) totals[j] = vec_splat(identity(fold));
    for (int64_t row = 0; row < window->rows; row++) {
        const float *pixel = x + row * window->row_stride;
        for (int64_t left = window->columns; left > 0; left -= RUN) {
            UNROLL for (int j = 0; j < vectors; j++) run[j] =
                fold == FOLD_SUM ? (Vec){0} : totals[j];
            for (int64_t i = min_int(left, RUN); i > 0; i--, pixel += window->column_stride) {
                UNROLL for (int64_t j = 0; j < vectors; j++) run[j] =
                    combine(fold, run[j],
                            vectors > 1 ? vec_load(pixel + j * LANES) : vec_load_part(pixel, part));
            }
            UNROLL for (int j = 0; j < vectors; j++) totals[j] =
                fold == FOLD_SUM ? totals[j] + run[j] : run[j];
        }
    }
    UNROLL for (int64_t j = 0; j < vectors; j++)
        vec_store_part(to + j * LANES, fold == FOLD_SUM ? totals[j] / divisor : totals[j], part);
}

#define DEFINE_FOLD(name, fold)                                                                    \
    static double name##_row(const float *x, int64_t count) {                                      \
        assert(count >= 0);                                                                        \
        return fold_terms(fold, PLAIN, NULL, x, count, 0);                                         \
    }                                                                                              \
    static void name##_window(float *to, const float *x, int64_t channels,                         \
                              const PixelWindow *window, float divisor) {                          \
        assert(window->rows >= 0 && window->columns >= 0);                                         \
        int64_t c = 0;                                                                             \
        for (; c + (int64_t)WIDTH * LANES <= channels; c += (int64_t)WIDTH * LANES)                \
            fold_strip(fold, to + c, x + c, window, divisor, WIDTH, LANES);                        \
        for (; c < channels; c += LANES)                                                           \
            fold_strip(fold, to + c, x + c, window, divisor, 1, min_int(LANES, channels - c));     \
    }
DEFINE_FOLD(sum, FOLD_SUM)
DEFINE_FOLD(max, FOLD_MAX)
DEFINE_FOLD(min, FOLD_MIN)

/* (x - center) * scale * weight + bias, for one vector. */
INLINE void affine_part(float *to, const float *x, int64_t i, int64_t part, float center,
                        float scale, const float *weight, const float *bias) {
    Vec y = (vec_load_some(x + i, part) - center) * scale;
    if (weight)
        y *= vec_load_some(weight + i, part);
    if (bias)
        y += vec_load_some(bias + i, part);
    vec_store_part(to + i, y, part);
}

INLINE void affine(float *to, const float *x, int64_t count, float center, float scale,
                   const float *weight, const float *bias) {
    int64_t i = 0;
    _Pragma("GCC unroll 4") for (; i + LANES <= count; i += LANES)
        affine_part(to, x, i, LANES, center, scale, weight, bias);
    if (i < count)
        affine_part(to, x, i, count - i, center, scale, weight, bias);
}

static void softmax(float *to, const float *x, int64_t count, bool log) {
    assert(are_same_or_apart(to, x, count));
    float largest = (float)max_row(x, count);
    float sum = (float)fold_terms(FOLD_SUM, EXP_DISTANCE, to, x, count, largest);
    if (!log) {
        affine(to, to, count, 0, 1 / sum, NULL, NULL);
        return;
    }
    affine(to, x, count, largest, 1, NULL, NULL);
    affine(to, to, count, logf(sum / EXP_GAIN), 1, NULL, NULL);
}

static void layer_norm(float *to, const float *x, int64_t count, const Normalization *n) {
    assert(are_same_or_apart(to, x, count));
    float mean = n->rms ? 0 : (float)(sum_row(x, count) / (double)count);
    float variance =
        (float)(fold_terms(FOLD_SUM, SQUARED_DISTANCE, NULL, x, count, mean) / (double)count);
    float scale = 1 / sqrtf(variance + n->epsilon);
    /* The usual case has a loop without tests. */
    if (n->weight && n->bias)
        affine(to, x, count, mean, scale, n->weight, n->bias);
    else
        affine(to, x, count, mean, scale, n->weight, n->bias);
}

/* Welford's method, which reads each pixel once and in order. */
static void moments(float *to, const float *x, int64_t pixels, int64_t channels) {
    assert(pixels >= 0 && channels > 0);
    float *means = to, *spreads = to + channels;
    memset(to, 0, (size_t)(2 * channels) * sizeof *to);
    for (int64_t i = 0; i < pixels; i++, x += channels) {
        Vec weight = vec_splat(1 / (float)(i + 1));
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t part = min_int(LANES, channels - c);
            Vec value = vec_load_some(x + c, part), mean = vec_load_some(means + c, part);
            Vec distance = value - mean;
            mean = vec_fma(distance, weight, mean);
            vec_store_part(means + c, mean, part);
            vec_store_part(spreads + c,
                           vec_fma(distance, value - mean, vec_load_some(spreads + c, part)), part);
        }
    }
}

static void standardize(float *to, const float *x, int64_t pixels, int64_t channels,
                        const float *terms) {
    assert(are_same_or_apart(to, x, pixels * channels));
    const float *mean = terms, *scale = mean + channels, *shift = scale + channels;
    for (int64_t i = 0; i < pixels; i++, to += channels, x += channels)
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t part = min_int(LANES, channels - c);
            Vec centered = vec_load_some(x + c, part) - vec_load_some(mean + c, part);
            vec_store_part(
                to + c,
                vec_fma(centered, vec_load_some(scale + c, part), vec_load_some(shift + c, part)),
                part);
        }
}

const RowKernels ISA_NAME(row_kernels) = {
    .fold_row = {sum_row, max_row, min_row},
    .fold_window = {sum_window, max_window, min_window},
    .softmax = softmax,
    .layer_norm = layer_norm,
    .moments = moments,
    .standardize = standardize,
};
