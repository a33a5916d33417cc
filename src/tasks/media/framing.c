/* Each axis in turn, the width first, with weights in fixed point and bytes between the two. */
#include "base/counts.h"
#include "base/os/mathematics.h"
#include "tasks/media/picture.h"

#include <math.h>

enum { WEIGHT_BITS = 22 };

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

/* A filter reaches as many pixels as its number, counted from 1. */
static double weight_at(PictureFilter filter, double x) {
    x = fabs(x);
    if (x >= filter + 1)
        return 0;
    if (filter == FILTER_BICUBIC)
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    return filter == FILTER_BILINEAR ? 1 - x : sinc(x) * sinc(x / 3);
}

/* What one pixel of the result is made of. */
typedef struct PixelBlend {
    int64_t first, count;
    int32_t *weights;
} PixelBlend;

static PixelBlend *plan_axis(const PictureFraming *f, int axis, int64_t length, Arena *arena) {
    double step = (double)length / (double)f->scaled[axis], spread = fmax(step, 1);
    double reach = (f->filter + 1) * spread;
    PixelBlend *blends = ARENA_NEW(arena, PixelBlend, f->kept[axis]);
    for (int64_t i = 0; blends && i < f->kept[axis]; i++) {
        double centre = ((double)(f->first[axis] + i) + 0.5) * step, total = 0;
        int64_t first = max_int((int64_t)(centre - reach + 0.5), 0);
        int64_t count = min_int((int64_t)(centre + reach + 0.5), length) - first;
        if (!(blends[i] = (PixelBlend){first, count, ARENA_NEW(arena, int32_t, count)}).weights)
            return NULL;
        for (int64_t k = 0; k < count; k++)
            total += weight_at(f->filter, ((double)(first + k) - centre + 0.5) / spread);
        for (int64_t k = 0; k < count; k++)
            blends[i].weights[k] = (int32_t)lround(
                ldexp(weight_at(f->filter, ((double)(first + k) - centre + 0.5) / spread) / total,
                      WEIGHT_BITS));
    }
    return blends;
}

static void blend(uint8_t *to, const uint8_t *from, int64_t stride, const PixelBlend *b) {
    int32_t sums[] = {1 << (WEIGHT_BITS - 1), 1 << (WEIGHT_BITS - 1), 1 << (WEIGHT_BITS - 1)};
    for (int64_t k = 0; k < b->count; k++)
        for (int c = 0; c < 3; c++)
            sums[c] += from[k * stride + c] * b->weights[k];
    for (int c = 0; c < 3; c++)
        to[c] = (uint8_t)min_int(max_int(sums[c], 0) >> WEIGHT_BITS, UINT8_MAX);
}

Status picture_frame(const Picture *picture, const PictureFraming *f, Arena *arena,
                     Picture *result) {
    int64_t height = f->kept[0], width = f->kept[1];
    const PixelBlend *rows = plan_axis(f, 0, picture->height, arena),
                     *columns = plan_axis(f, 1, picture->width, arena);
    if (!rows || !columns)
        return out_of_memory();
    int64_t top = rows[0].first, bottom = rows[height - 1].first + rows[height - 1].count;
    uint8_t *narrow = arena_data(arena, (uint64_t)(3 * (bottom - top) * width));
    *result = (Picture){arena_data(arena, (uint64_t)(3 * height * width)), height, width};
    if (!narrow || !result->pixels)
        return out_of_memory();
    for (int64_t y = top; y < bottom; y++)
        for (int64_t x = 0; x < width; x++)
            blend(narrow + 3 * ((y - top) * width + x),
                  picture->pixels + 3 * (y * picture->width + columns[x].first), 3, &columns[x]);
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++)
            blend(result->pixels + 3 * (y * width + x),
                  narrow + 3 * ((rows[y].first - top) * width + x), 3 * width, &rows[y]);
    return NULL;
}
