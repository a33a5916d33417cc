/* The taps of LANES points are worked out together, one point in each lane. */
#include "backends/cpu/kernels/image/grid.h"

#include "backends/cpu/kernels/vec_math.h"

enum { MAX_TAPS = GRID_CUBIC * GRID_CUBIC * GRID_CUBIC };

/* Outside the image, the pixel is 0 and counts as zeros, whatever it holds. */
typedef struct GridTap {
    VecInt pixel, inside;
    Vec weight;
} GridTap;

/* Lane i is from[at[i]]. Spelled out, since a gather instruction takes longer on AMD's processors.
 */
INLINE Vec load_each(const float *from, const int32_t *at) {
#define FOUR(i) from[at[i]], from[at[(i) + 1]], from[at[(i) + 2]], from[at[(i) + 3]]
#if LANES == 16
    return (Vec){FOUR(0), FOUR(4), FOUR(8), FOUR(12)};
#elif LANES == 8
    return (Vec){FOUR(0), FOUR(4)};
#else
    return (Vec){FOUR(0)};
#endif
}

/* Rounded once on every processor, since that decides which pixel is the nearest. */
INLINE Vec position_of(const GridShape *s, Vec coordinate, int64_t size) {
    typedef double Doubles __attribute__((vector_size(8 * LANES)));
    double scale = (double)(size - s->aligned) / 2, shift = s->aligned ? 0 : 0.5;
    return __builtin_convertvector(__builtin_convertvector(coordinate + 1, Doubles) * scale - shift,
                                   Vec);
}

static Vec reflect(const GridShape *s, Vec position, int64_t size) {
    float edge = s->aligned ? 0 : -0.5F, period = 2 * (float)(size - s->aligned);
    if (period == 0)
        return (Vec){0};
    Vec distance = vec_abs(position - edge);
    if (vec_any(distance > 0x1p22F)) /* the product below would not be exact */
        for (int i = 0; i < LANES; i++)
            distance[i] = fmodf(distance[i], period);
    Vec rest = vec_abs(distance - vec_floor(distance / period) * period);
    return edge + vec_min(rest, period - rest);
}

/* Brings a position into the image, unless what lies outside it is zeros. As in PyTorch, NaN then
 * gives the last pixel on three axes, and otherwise the first. */
INLINE Vec pad_position(const GridShape *s, Vec position, int64_t size) {
    if (s->padding == GRID_ZEROS)
        return position;
    if (s->padding == GRID_REFLECTION)
        position = reflect(s, position, size);
    Vec last = vec_splat((float)(size - 1));
    return s->rank == 3 ? vec_max(vec_min(position, last), (Vec){0})
                        : vec_min(vec_max(position, (Vec){0}), last);
}

INLINE GridTap tap_at(Vec whole, Vec weight, int64_t size) {
    VecInt inside = (whole >= 0) & (whole < (float)size);
    return (GridTap){vec_to_int((Vec)((VecInt)whole & inside)), inside, weight};
}

/* The cubic convolution kernel with a slope of -0.75, within a distance of 1 and beyond it. */
INLINE Vec near_weight(Vec x) {
    return (1.25F * x - 2.25F) * x * x + 1;
}

INLINE Vec far_weight(Vec x) {
    return ((-0.75F * x + 3.75F) * x - 6) * x + 3;
}

INLINE void axis_taps(const GridShape *s, GridKind kind, GridTap *taps, Vec coordinate,
                      int64_t size) {
    Vec position = position_of(s, coordinate, size);
    if (kind != GRID_CUBIC)
        position = pad_position(s, position, size);
    Vec whole = vec_floor(position), fraction = position - whole;
    if (kind == GRID_NEAREST) {
        taps[0] = tap_at(vec_round(position), vec_splat(1), size);
    } else if (kind == GRID_LINEAR) {
        taps[0] = tap_at(whole, 1 - fraction, size);
        taps[1] = tap_at(whole + 1, fraction, size);
    } else {
        const Vec weights[] = {far_weight(fraction + 1), near_weight(fraction),
                               near_weight(1 - fraction), far_weight(2 - fraction)};
        for (int i = 0; i < GRID_CUBIC; i++)
            taps[i] = tap_at(pad_position(s, whole + (float)(i - 1), size), weights[i], size);
    }
}

/* Of LANES points. Returns how many there are. */
INLINE int find_taps(const GridShape *s, GridKind kind, int rank, GridTap *taps,
                     const float *grid) {
    int count = 1;
    int32_t stride = 1;
    for (int axis = 0; axis < rank; axis++) {
        int32_t at[LANES];
        UNROLL for (int i = 0; i < LANES; i++) at[i] = i * rank;
        GridTap own[GRID_CUBIC];
        axis_taps(s, kind, axis ? own : taps, load_each(grid + axis, at), s->sizes[axis]);
        /* Each axis multiplies the list; going backwards lets it grow in place. */
        for (int j = (int)kind - 1; axis && j >= 0; j--)
            for (int i = 0; i < count; i++)
                taps[j * count + i] =
                    (GridTap){taps[i].pixel + own[j].pixel * stride, taps[i].inside & own[j].inside,
                              taps[i].weight * own[j].weight};
        count *= (int)kind;
        stride *= (int32_t)s->sizes[axis];
    }
    /* A position that is not finite gives NaN on two axes, and otherwise 0, as in PyTorch. */
    for (int t = 0; rank != 2 && t < count; t++)
        taps[t].weight = (Vec)((VecInt)taps[t].weight & ~vec_is_nan(taps[t].weight));
    return count;
}

INLINE void sample_planes(const GridShape *s, float *to, const float *x, const GridTap *taps,
                          int count, int64_t points) {
    int64_t pixels = 1;
    for (int axis = 0; axis < s->rank; axis++)
        pixels *= s->sizes[axis];
    for (int64_t c = 0; c < s->channels; c++, x += pixels, to += s->points) {
        Vec sum = vec_splat(-0.0F);
        for (int t = 0; t < count; t++) {
            Vec values = load_each(x, (const int32_t *)&taps[t].pixel);
            sum = vec_fma((Vec)((VecInt)values & taps[t].inside), taps[t].weight, sum);
        }
        vec_store_part(to, sum, points);
    }
}

INLINE void sample_pixel(float *to, const float *x, int64_t channels, const GridTap *taps,
                         int count, int64_t point, int vectors, int64_t part) {
    Vec sums[2] = {vec_splat(-0.0F), vec_splat(-0.0F)};
    for (int t = 0; t < count; t++) {
        const float *from = x + taps[t].pixel[point] * channels;
        VecInt inside = (VecInt){0} + taps[t].inside[point];
        UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] =
            vec_fma((Vec)((VecInt)vec_load_some(from + v * LANES, part) & inside),
                    vec_splat(taps[t].weight[point]), sums[v]);
    }
    if (vectors == 1)
        vec_store_part(to, sums[0], part);
    else
        UNROLL for (int64_t v = 0; v < vectors; v++) vec_store(to + v * LANES, sums[v]);
}

INLINE void sample_points(const GridShape *s, GridKind kind, int rank, float *to, const float *x,
                          const float *grid, int64_t first, int64_t end) {
    int64_t channels = s->channels;
    int64_t points = min_int(LANES, end - first);
    float few[3 * LANES] = {0};
    if (points < LANES)
        memcpy(few, grid + first * rank, sizeof(float) * points * rank);
    for (int64_t next = first; next < end; next += LANES) {
        first = min_int(next, end - points); /* the last vector overlaps the one before it */
        GridTap taps[MAX_TAPS];
        int count = find_taps(s, kind, rank, taps, points < LANES ? few : grid + first * rank);
        if (!s->channels_last) {
            sample_planes(s, to + first, x, taps, count, points);
            continue;
        }
        for (int64_t i = 0; i < points; i++) {
            float *pixel = to + (first + i) * channels;
            int64_t c = 0;
            for (; c + 2L * LANES <= channels; c += 2L * LANES)
                sample_pixel(pixel + c, x + c, channels, taps, count, i, 2, LANES);
            for (; c < channels; c += LANES)
                sample_pixel(pixel + c, x + c, channels, taps, count, i, 1,
                             min_int(LANES, channels - c));
        }
    }
}

static void sample(const GridShape *s, float *to, const float *x, const float *grid, int64_t first,
                   int64_t end) {
    assert(s->rank >= 1 && s->rank <= 3 && first >= 0 && end <= s->points);
    if (s->kind == GRID_LINEAR && s->rank == 2)
        sample_points(s, GRID_LINEAR, 2, to, x, grid, first, end);
    else
        sample_points(s, s->kind, s->rank, to, x, grid, first, end);
}

const GridKernels ISA_NAME(grid_kernels) = {sample};
