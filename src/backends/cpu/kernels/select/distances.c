#include "backends/cpu/kernels/select/distances.h"
#include "backends/cpu/kernels/vec_math.h"

typedef enum Norm { SQUARES, MAGNITUDES, NONZEROS, LARGEST, LARGEST_NUMBER, POWERS } Norm;

/* How many sums grow at once, to hide the time that each addition takes. */
enum { CHAINS = LANES < 8 ? LANES : 8 };

__attribute__((noinline)) static Vec raise_lanes(Vec x, float power) {
    for (int i = 0; i < LANES; i++)
        x[i] = powf(x[i], power);
    return x;
}

INLINE Vec merge(Norm norm, Vec total, Vec term) {
    return norm == LARGEST          ? vec_maximum(term, total)
           : norm == LARGEST_NUMBER ? vec_max(term, total)
                                    : total + term;
}

INLINE Vec add_offset(Norm norm, Vec total, Vec offset, float p) {
    if (norm == SQUARES)
        return vec_fma(offset, offset, total);
    Vec size = vec_abs(offset);
    if (norm == NONZEROS)
        size = vec_select(size > 0, vec_splat(1), size);
    return merge(norm, total, norm == POWERS ? raise_lanes(size, p) : size);
}

INLINE void store_roots(Norm norm, float *to, Vec total, int64_t count, float p) {
    Vec y = norm == SQUARES ? vec_sqrt(total) : norm == POWERS ? raise_lanes(total, 1 / p) : total;
    if (count >= LANES)
        vec_store(to, y);
    else
        vec_store_part(to, y, count);
}

/* The lanes' totals for CHAINS of the others. Past the last of `count`, that one is repeated. */
INLINE void total_along(Norm norm, Vec *to, const float *point, const float *others, int64_t count,
                        const Metric *m) {
    const float *rows[CHAINS];
    Vec totals[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) {
        rows[i] = others + min_int(i, count - 1) * m->stride;
        totals[i] = vec_splat(0);
    }
    int64_t at = 0;
    for (; at + LANES <= m->depth; at += LANES) {
        Vec x = vec_load(point + at);
        UNROLL for (int i = 0; i < CHAINS; i++) totals[i] =
            add_offset(norm, totals[i], x - vec_load(rows[i] + at), m->p);
    }
    UNROLL for (int i = 0; i < CHAINS; i++) to[i] = totals[i];
    for (int64_t i = 0, rest = m->depth - at; rest && i < min_int(count, CHAINS); i++) {
        Vec offset =
            vec_load_part(point + at, rest) - vec_load_part(others + i * m->stride + at, rest);
        to[i] = add_offset(norm, to[i], offset, m->p);
    }
}

INLINE void along_by(Norm norm, float *to, const float *point, const float *others, int64_t count,
                     const Metric *m) {
    Vec totals[LANES] = {0};
    for (int64_t first = 0; first < count; first += LANES) {
        for (int64_t i = first; i < min_int(first + LANES, count); i += CHAINS)
            total_along(norm, totals + (i - first), point, others + i * m->stride, count - i, m);
        Vec lanes[LANES];
        UNROLL for (int i = 0; i < LANES; i++) lanes[i] = totals[i];
        vec_transpose(lanes);
        UNROLL for (int i = 1; i < LANES; i++) lanes[0] = merge(norm, lanes[0], lanes[i]);
        store_roots(norm, to + first, lanes[0], count - first, m->p);
    }
}

INLINE void across_by(Norm norm, float *to, const float *point, const float *others, int64_t count,
                      const Metric *m) {
    for (int64_t first = 0; first < count; first += LANES) {
        Vec total = vec_splat(0);
        for (int64_t i = 0; i < m->depth; i++) {
            Vec y = vec_load_some(others + i * m->stride + first, min_int(count - first, LANES));
            total = add_offset(norm, total, point[i] - y, m->p);
        }
        store_roots(norm, to + first, total, count - first, m->p);
    }
}

/* Each norm gets a loop of its own. */
#define DEFINE_ROW(name)                                                                           \
    static void name(float *to, const float *point, const float *others, int64_t count,            \
                     const Metric *m) {                                                            \
        assert(count >= 0 && m->depth >= 0 && m->p >= 0);                                          \
        if (m->p == 2)                                                                             \
            name##_by(SQUARES, to, point, others, count, m);                                       \
        else if (m->p == 1)                                                                        \
            name##_by(MAGNITUDES, to, point, others, count, m);                                    \
        else if (m->p == 0)                                                                        \
            name##_by(NONZEROS, to, point, others, count, m);                                      \
        else if (isfinite(m->p))                                                                   \
            name##_by(POWERS, to, point, others, count, m);                                        \
        else if (m->skips_nan)                                                                     \
            name##_by(LARGEST_NUMBER, to, point, others, count, m);                                \
        else                                                                                       \
            name##_by(LARGEST, to, point, others, count, m);                                       \
    }
DEFINE_ROW(along)
DEFINE_ROW(across)

const DistanceKernels ISA_NAME(distance_kernels) = {along, across};
