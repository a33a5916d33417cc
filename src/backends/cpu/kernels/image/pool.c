#include "backends/cpu/kernels/image/pool.h"

#include "backends/cpu/kernels/vec_math.h"

/* A sum takes RUN terms before it is emptied into a total, which keeps its error small. */
enum { STRIP = 4, STRIP_FLOATS = STRIP * LANES, RUN = 64 };

typedef enum PoolFold { AVERAGE, MAXIMUM, LOCATED_MAXIMUM } PoolFold;

/* One output's taps. Steps are in floats. */
typedef struct PoolWindow {
    int64_t counts[SPATIAL], steps[SPATIAL];
    int64_t position, position_steps[SPATIAL]; /* within a channel, row-major */
    float divisor;
} PoolWindow;

/* `vectors` of channels, with `part` lanes each. */
INLINE void fold_strip(PoolFold fold, float *to, const float *x, const PoolWindow *w, int vectors,
                       int64_t part) {
    Vec totals[STRIP], run[STRIP];
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = vec_splat(fold == AVERAGE ? 0 : -INFINITY);
    for (int64_t z = 0; z < w->counts[DEPTH]; z++)
        for (int64_t y = 0; y < w->counts[HEIGHT]; y++) {
            int64_t at = z * w->steps[DEPTH] + y * w->steps[HEIGHT];
            for (int64_t left = w->counts[WIDTH]; left > 0; left -= RUN) {
                UNROLL for (int v = 0; v < vectors; v++) run[v] =
                    fold == AVERAGE ? (Vec){0} : totals[v];
                for (int64_t i = min_int(left, RUN); i > 0; i--, at += w->steps[WIDTH])
                    UNROLL for (int64_t v = 0; v < vectors; v++) {
                        Vec tap = vec_load_some(x + at + v * LANES, part);
                        run[v] = fold == AVERAGE ? run[v] + tap : vec_maximum(tap, run[v]);
                    }
                UNROLL for (int v = 0; v < vectors; v++) totals[v] =
                    fold == AVERAGE ? totals[v] + run[v] : run[v];
            }
        }
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        Vec result = fold == AVERAGE ? totals[v] / w->divisor : totals[v];
        if (part == LANES)
            vec_store(to + v * LANES, result);
        else
            vec_store_part(to, result, part);
    }
}

/* A position is kept as two halves of 32 bits, so that it has its value's lane. */
INLINE void locate_strip(float *to, int64_t *positions, const float *x, const PoolWindow *w,
                         int64_t part) {
    int64_t first = volume(w->counts) ? w->position : -1;
    Vec best = vec_splat(-INFINITY);
    VecInt low = (VecInt){0} + (int32_t)first, high = (VecInt){0} + (int32_t)(first >> 32);
    for (int64_t z = 0; z < w->counts[DEPTH]; z++)
        for (int64_t y = 0; y < w->counts[HEIGHT]; y++) {
            int64_t at = z * w->steps[DEPTH] + y * w->steps[HEIGHT];
            int64_t position = first + z * w->position_steps[DEPTH] + y * w->position_steps[HEIGHT];
            for (int64_t i = 0; i < w->counts[WIDTH]; i++) {
                Vec tap = vec_load_some(x + at, part);
                VecInt wins = (tap > best) | vec_is_nan(tap);
                best = vec_maximum(tap, best);
                low = (low & ~wins) | (wins & (int32_t)position);
                high = (high & ~wins) | (wins & (int32_t)(position >> 32));
                at += w->steps[WIDTH];
                position += w->position_steps[WIDTH];
            }
        }
    vec_store_part(to, best, part);
    for (int64_t i = 0; i < part; i++)
        positions[i] = high[i] * (INT64_C(1) << 32) + (uint32_t)low[i];
}

INLINE void pool_line(PoolFold fold, const PoolLine *line) {
    const PoolShape *shape = line->shape;
    const PoolAxis *axes = shape->axes;
    const int64_t channels = shape->channels, width = axes[WIDTH].size;
    assert(channels > 0 && line->first >= 0 && line->end <= axes[WIDTH].outputs);
    PoolWindow w = {.counts = {line->deep.count, line->down.count},
                    .position_steps = {axes[DEPTH].dilation * axes[HEIGHT].size * width,
                                       axes[HEIGHT].dilation * width, axes[WIDTH].dilation}};
    UNROLL for (int i = 0; i < SPATIAL; i++) w.steps[i] = axes[i].stride * axes[i].dilation;
    const float *corner = line->image + line->deep.first * axes[DEPTH].stride +
                          line->down.first * axes[HEIGHT].stride;
    for (int64_t i = line->first; i < line->end; i++) {
        PoolSpan across = axes[WIDTH].spans[i];
        w.counts[WIDTH] = across.count;
        w.position =
            (line->deep.first * axes[HEIGHT].size + line->down.first) * width + across.first;
        w.divisor =
            (float)(shape->divisor ? shape->divisor
                                   : line->deep.divisor * line->down.divisor * across.divisor);
        const float *x = corner + across.first * axes[WIDTH].stride;
        float *to = line->to + i * channels;
        int64_t c = 0;
        for (; fold == LOCATED_MAXIMUM && c < channels; c += LANES)
            locate_strip(to + c, line->positions + i * channels + c, x + c, &w,
                         min_int(LANES, channels - c));
        if (fold == LOCATED_MAXIMUM)
            continue;
        for (; c + STRIP_FLOATS <= channels; c += STRIP_FLOATS)
            fold_strip(fold, to + c, x + c, &w, STRIP, LANES);
        for (; c + LANES <= channels; c += LANES)
            fold_strip(fold, to + c, x + c, &w, 1, LANES);
        if (c < channels)
            fold_strip(fold, to + c, x + c, &w, 1, (channels - c) % LANES);
    }
}

static void average(const PoolLine *line) {
    pool_line(AVERAGE, line);
}

static void max(const PoolLine *line) {
    pool_line(MAXIMUM, line);
}

static void locate(const PoolLine *line) {
    pool_line(LOCATED_MAXIMUM, line);
}

const PoolKernels ISA_NAME(pool_kernels) = {average, max, locate};
