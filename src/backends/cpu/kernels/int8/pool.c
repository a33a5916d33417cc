#include "backends/cpu/kernels/int8/pool.h"

#include "backends/cpu/kernels/int8/group.h"

#define EACH_PIXEL(w, at)                                                                          \
    for (int64_t row = 0; row < (w).rows; row++)                                                   \
        for (int64_t k = 0, at = row * (w).row_stride; k < (w).columns;                            \
             k++, (at) += (w).column_stride)

/* Four groups at a time, which is as far as the slack after an input goes. */
static void max_bytes(uint8_t *y, const uint8_t *x, int64_t channels, const PixelWindow *window,
                      uint8_t flip) {
    const PixelWindow w = *window;
    ByteGroup best[4];
    for (int64_t c = 0; c < channels; c += (int64_t)sizeof best) {
        UNROLL for (int i = 0; i < 4; i++) best[i] = (ByteGroup){0};
        EACH_PIXEL(w, at) {
            UNROLL for (int64_t i = 0; i < 4; i++) best[i] =
                bytes_max(best[i], bytes_load(x + at + c + i * INT8_GROUP) ^ flip);
        }
        ByteGroup stored[4] = {best[0] ^ flip, best[1] ^ flip, best[2] ^ flip, best[3] ^ flip};
        if (channels - c >= (int64_t)sizeof stored)
            memcpy(y + c, stored, sizeof stored);
        else
            memcpy(y + c, stored, (size_t)(channels - c));
    }
}

static void max_words(uint16_t *y, const uint16_t *x, int64_t channels, const PixelWindow *window,
                      int16_t flip) {
    const PixelWindow w = *window;
    for (int64_t c = 0; c < channels; c += 2 * (int64_t)LANES) {
        VecWords best = (VecWords){0} + INT16_MIN;
        EACH_PIXEL(w, at) {
            VecWords next = (VecWords)ints_load(x + at + c) ^ flip;
            best ^= (best ^ next) & (next > best);
        }
        best ^= flip;
        size_t rest = (size_t)(channels - c) * sizeof *y;
        memcpy(y + c, &best, rest < sizeof best ? rest : sizeof best);
    }
}

static void max_pool(void *y, const void *x, int64_t channels, const PixelWindow *window,
                     rush_dtype dtype) {
    assert(dtype != RUSH_F32 && channels >= 0);
    if (is_byte(dtype))
        max_bytes(y, x, channels, window, flip_of(dtype));
    else
        max_words(y, x, channels, window, (int16_t)pair_flip_of(dtype));
}

/* Two groups at a time. */
INLINE void average_of(void *y, const uint8_t *x, int64_t channels, const PixelWindow *window,
                       const Map *codings, float divisor, const int64_t size) {
    const PixelWindow w = *window;
    const Coding *from = &codings->a, *to = &codings->y;
    const int32_t flip = from->dtype == RUSH_I16 ? 0x8000 : flip_of(from->dtype);
    const int32_t zeros = (from->zero_point + flip) * (int32_t)(w.rows * w.columns);
    for (int64_t c = 0; c < channels; c += 2 * (int64_t)INT8_GROUP) {
        VecInt sums[2 * PARTS] = {0};
        EACH_PIXEL(w, at) {
            UNROLL for (int64_t i = 0; i < 2 * (int64_t)PARTS; i++) {
                const uint8_t *lanes = x + (at + c + i * LANES) * size;
                sums[i] += (size == 1 ? bytes_widen(lanes) : words_widen(lanes)) ^ flip;
            }
        }
        UNROLL for (int64_t g = 0; g < 2; g++) {
            FloatGroup mean;
            EACH_PART mean.parts[i] =
                vec_from_int(sums[g * PARTS + i] - zeros) * from->scale / divisor * (1 / to->scale);
            int64_t first = c + g * INT8_GROUP;
            if (first < channels)
                group_store(y, first, group_count(channels - first), mean, to);
        }
    }
}

static void average_pool(void *y, const void *x, int64_t channels, const PixelWindow *window,
                         const Map *codings, float divisor) {
    assert(codings->a.dtype != RUSH_F32 && channels >= 0);
    if (is_byte(codings->a.dtype))
        average_of(y, x, channels, window, codings, divisor, 1);
    else
        average_of(y, x, channels, window, codings, divisor, 2);
}

const Int8PoolKernels ISA_NAME(int8_pool_kernels) = {max_pool, average_pool};
