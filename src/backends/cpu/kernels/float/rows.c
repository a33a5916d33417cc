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

static double sum_squares(const float *x, int64_t count) {
    return fold_terms(FOLD_SUM, SQUARED_DISTANCE, NULL, x, count, 0);
}

/* Each row is folded to a vector, and a square of those is transposed. */
INLINE void fold_short_as(Fold fold, FoldTerm term, float *to, const float *x, int64_t count,
                          ShortRows rows) {
    int64_t tail = min_int(rows.length, (rows.length + LANES - 1) % LANES + 1);
    int64_t whole = rows.length - tail;
    for (int64_t first = 0; first < count; first += LANES) {
        Vec square[LANES];
        for (int64_t j = 0; j < LANES; j++) {
            const float *row = x + min_int(first + j, count - 1) * rows.stride;
            Vec total =
                vec_first(term_of(term, vec_load_part(row + whole, tail), 0), tail, identity(fold));
            for (int64_t i = 0; i < whole; i += LANES)
                total = combine(fold, total, term_of(term, vec_load(row + i), 0));
            square[j] = total;
        }
        vec_transpose(square);
        Vec total = vec_splat(identity(fold));
        UNROLL for (int j = 0; j < LANES; j++) total = combine(fold, total, square[j]);
        vec_store_part(to + first, fold == FOLD_SUM ? total / rows.divisor : total,
                       min_int(LANES, count - first));
    }
}

static void fold_short(float *to, const float *x, int64_t count, const ShortRows *rows) {
    assert(rows->length >= 0 && rows->length <= LONGEST_SHORT_ROW);
    if (rows->squared)
        fold_short_as(FOLD_SUM, SQUARED_DISTANCE, to, x, count, *rows);
    else if (rows->fold == FOLD_SUM)
        fold_short_as(FOLD_SUM, PLAIN, to, x, count, *rows);
    else if (rows->fold == FOLD_MAX)
        fold_short_as(FOLD_MAX, PLAIN, to, x, count, *rows);
    else
        fold_short_as(FOLD_MIN, PLAIN, to, x, count, *rows);
}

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

/* Each stage is done for all the rows, so that none waits for its own maximum or sum. */
static void softmax_short(float *to, int64_t to_stride, const float *x, int64_t stride,
                          int64_t count, int64_t rows, bool log) {
    assert(rows <= SOFTMAX_STRIP && to != x);
    float largest[SOFTMAX_STRIP], sums[SOFTMAX_STRIP];
    fold_short(largest, x, rows, &(ShortRows){FOLD_MAX, false, count, stride, 1});
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < count; i += LANES) {
            int64_t part = min_int(LANES, count - i);
            Vec distance = vec_load_some(x + row * stride + i, part) - largest[row];
            vec_store_part(to + row * to_stride + i, vec_exp_raised(distance), part);
        }
    }
    fold_short(sums, to, rows, &(ShortRows){FOLD_SUM, false, count, to_stride, 1});
    for (int64_t row = 0; row < rows; row++) {
        float term = log ? logf(sums[row] / EXP_GAIN) : 1 / sums[row];
        const float *from = log ? x + row * stride : to + row * to_stride;
        for (int64_t i = 0; i < count; i += LANES) {
            int64_t part = min_int(LANES, count - i);
            Vec y = vec_load_some(from + i, part);
            vec_store_part(to + row * to_stride + i, log ? y - largest[row] - term : y * term,
                           part);
        }
    }
}

static void softmax_across(float *to, int64_t to_stride, const float *x, int64_t stride,
                           int64_t count, int64_t columns, bool log) {
    assert(count > 0 && columns <= SOFTMAX_STRIP);
    float largest[SOFTMAX_STRIP] = {0}, sums[SOFTMAX_STRIP] = {0};
    max_window(largest, x, columns, &(PixelWindow){1, 0, count, stride}, 1);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t c = 0; c < columns; c += LANES) {
            int64_t part = min_int(LANES, columns - c);
            Vec distance = vec_load_some(x + i * stride + c, part) - vec_load(largest + c);
            Vec power = vec_exp_raised(distance);
            vec_store(sums + c, vec_load(sums + c) + power);
            vec_store_part(to + i * to_stride + c, log ? distance : power, part);
        }
    }
    for (int64_t c = 0; log && c < columns; c++)
        sums[c] = logf(sums[c] / EXP_GAIN);
    for (int64_t c = 0; !log && c < columns; c += LANES)
        vec_store(sums + c, 1 / vec_load(sums + c));
    for (int64_t i = 0; i < count; i++, to += to_stride) {
        for (int64_t c = 0; c < columns; c += LANES) {
            int64_t part = min_int(LANES, columns - c);
            Vec y = vec_load_some(to + c, part), term = vec_load(sums + c);
            vec_store_part(to + c, log ? y - term : y * term, part);
        }
    }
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

/* `vectors` of channels, of which the last has `part` lanes. Sums are measured from the first
 * pixel, so that a large offset costs them no precision. */
INLINE void moments_strip(float *to, const float *x, int64_t pixels, int64_t channels, int vectors,
                          int64_t part) {
    Vec means[WIDTH], sums[WIDTH] = {0}, spreads[WIDTH] = {0};
    UNROLL for (int64_t j = 0; j < vectors; j++) means[j] = vec_load_some(x + j * LANES, part);
    for (int64_t i = 1; i < pixels; i++) {
        UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] +=
            vec_load_some(x + i * channels + j * LANES, part) - means[j];
    }
    UNROLL for (int j = 0; j < vectors; j++) means[j] += sums[j] / (float)pixels;
    for (int64_t i = 0; i < pixels; i++) {
        UNROLL for (int64_t j = 0; j < vectors; j++) {
            Vec distance = vec_load_some(x + i * channels + j * LANES, part) - means[j];
            spreads[j] = vec_fma(distance, distance, spreads[j]);
        }
    }
    UNROLL for (int64_t j = 0; j < vectors; j++) {
        vec_store_part(to + j * LANES, means[j], part);
        vec_store_part(to + channels + j * LANES, spreads[j], part);
    }
}

static void moments(float *to, const float *x, int64_t pixels, int64_t channels) {
    assert(pixels > 0 && channels > 0);
    int64_t c = 0;
    for (; c + (int64_t)WIDTH * LANES <= channels; c += (int64_t)WIDTH * LANES)
        moments_strip(to + c, x + c, pixels, channels, WIDTH, LANES);
    for (; c < channels; c += LANES)
        moments_strip(to + c, x + c, pixels, channels, 1, min_int(LANES, channels - c));
}

static void row_moments(const float *x, int64_t count, double *mean, double *spread) {
    assert(count > 0);
    *mean = sum_row(x, count) / (double)count;
    *spread = fold_terms(FOLD_SUM, SQUARED_DISTANCE, NULL, x, count, (float)*mean);
}

static void standardize_row(float *to, const float *x, int64_t count, float mean, float scale,
                            float shift) {
    assert(are_same_or_apart(to, x, count));
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t part = min_int(LANES, count - i);
        Vec centered = vec_load_some(x + i, part) - mean;
        vec_store_part(to + i, vec_fma(centered, vec_splat(scale), vec_splat(shift)), part);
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
    .sum_squares = sum_squares,
    .fold_short = fold_short,
    .softmax = softmax,
    .softmax_short = softmax_short,
    .softmax_across = softmax_across,
    .layer_norm = layer_norm,
    .moments = moments,
    .row_moments = row_moments,
    .standardize_row = standardize_row,
    .standardize = standardize,
};
