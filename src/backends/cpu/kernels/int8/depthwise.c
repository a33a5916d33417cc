#include "backends/cpu/kernels/int8/depthwise.h"

#include "backends/cpu/kernels/int8/group.h"

INLINE void pair_rows_of(Cell *to, const RowPair *from, const int64_t size) {
    const RowPair p = *from;
    const int32_t flip = (int32_t)(pair_flip_of(p.dtype) * 0x10001U);
    for (int64_t pixel = 0; pixel < p.pixels; pixel++) {
        const uint8_t *a = p.rows[0] + pixel * p.steps[0], *b = p.rows[1] + pixel * p.steps[1];
        Cell *cell = to + pixel;
        for (int64_t group = 0; group < p.groups; group++, cell += p.pitch)
            EACH_PART {
                int64_t at = (group * INT8_GROUP + i * LANES) * size;
                VecInt pairs =
                    size == 1 ? bytes_pair(a + at, b + at)
                              : words_widen(a + at) | (VecInt)((VecBits)words_widen(b + at) << 16);
                ints_store(cell->pairs[i * LANES], pairs ^ flip);
            }
    }
}

static void pair_rows(Cell *to, const RowPair *from) {
    assert(from->dtype != RUSH_F32 && is_aligned(to));
    if (is_byte(from->dtype))
        pair_rows_of(to, from, 1);
    else
        pair_rows_of(to, from, 2);
}

INLINE void depthwise_pixels(const Int8DepthwiseRow *row, const Cell *cells, const Cell *w,
                             int32_t *to, const int64_t stride, const int pixels) {
    VecInt sums[PARTS][DEPTHWISE_PIXELS];
    EACH_PART UNROLL for (int p = 0; p < pixels; p++) sums[i][p] = ints_load(w->pairs[i * LANES]);
    int64_t tap = 0;
    do {
        const Cell *x = cells + row->offsets[tap];
        /* Hidden from the compiler, which would keep an offset for each load and spill. */
        __asm__("" : "+r"(x));
        w++;
        EACH_PART {
            VecInt weight = ints_load(w->pairs[i * LANES]);
            PIN(weight);
            UNROLL for (int p = 0; p < pixels; p++) {
                sums[i][p] =
                    pairs_dot(sums[i][p], weight, ints_load(x[p * stride].pairs[i * LANES]));
                PIN(sums[i][p]);
            }
        }
    } while (++tap < row->taps);
    UNROLL for (int p = 0; p < pixels; p++, to += row->groups * INT8_GROUP) {
        EACH_PART ints_store(to + i * LANES, sums[i][p]);
    }
}

INLINE void depthwise_strided(const Int8DepthwiseRow *shared, const int64_t stride) {
    const Int8DepthwiseRow row = *shared;
    const int64_t pixel_sums = row.groups * INT8_GROUP;
    for (int64_t group = 0; group < row.groups; group++) {
        const Cell *x = row.cells + group * row.pitch, *w = row.weights + group * (1 + row.taps);
        int32_t *to = row.sums + group * INT8_GROUP;
        int64_t p = 0;
        for (; p + DEPTHWISE_PIXELS <= row.pixels; p += DEPTHWISE_PIXELS)
            depthwise_pixels(&row, x + p * stride, w, to + p * pixel_sums, stride,
                             DEPTHWISE_PIXELS);
        for (; p + 2 <= row.pixels; p += 2)
            depthwise_pixels(&row, x + p * stride, w, to + p * pixel_sums, stride, 2);
        if (p < row.pixels)
            depthwise_pixels(&row, x + p * stride, w, to + p * pixel_sums, stride, 1);
    }
}

static void depthwise(const Int8DepthwiseRow *row) {
    assert(row->taps > 0 && is_aligned(row->cells) && is_aligned(row->weights));
    if (row->stride == 1)
        depthwise_strided(row, 1);
    else if (row->stride == 2)
        depthwise_strided(row, 2);
    else
        depthwise_strided(row, row->stride);
}

const Int8DepthwiseKernels ISA_NAME(int8_depthwise_kernels) = {pair_rows, depthwise};
