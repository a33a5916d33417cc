#include "backends/cpu/kernels/int8/winograd.h"

#include "backends/cpu/kernels/int8/group.h"

typedef uint16_t VecUnsignedWords __attribute__((vector_size(4 * LANES)));

/* The even bytes of a vector, or the odd ones, extended with zeros. */
INLINE VecWords alternate_bytes(const void *from, int64_t odd, uint8_t flip) {
    VecUnsignedWords x = (VecUnsignedWords)ints_load(from) ^ (uint16_t)(flip * 0x101);
    return (VecWords)(odd ? x >> 8 : x & 0xff);
}

/* Each of these transforms one line of a square in place. */

INLINE void transform_taps(VecWords *g, const int64_t step) {
    VecWords ends = g[0] + g[2 * step], middle = g[step];
    g[3 * step] = g[2 * step] + g[2 * step];
    g[0] += g[0];
    g[step] = ends + middle;
    g[2 * step] = ends - middle;
}

INLINE void transform_inputs(VecWords *d, const int64_t step) {
    VecWords second = d[step], third = d[2 * step];
    d[0] -= third;
    d[step] = second + third;
    d[2 * step] = third - second;
    d[3 * step] = second - d[3 * step];
}

INLINE void transform_products(VecBits *m, const int64_t step) {
    m[0] += m[step] + m[2 * step];
    m[step] -= m[2 * step] + m[3 * step];
}

static void transform_weights(Cell *to, const int8_t *panel, int64_t quads) {
    assert(4 * quads % INT8_CHANNELS == 0 && is_aligned(to));
    for (int64_t pair = 0; pair < 2 * quads; pair++)
        EACH_PART {
            const int8_t *from = panel + pair % quads * INT8_QUAD_BYTES + i * LANES * 4;
            VecWords g[INT8_POINTS];
            UNROLL for (int64_t k = 0; k < 9; k++) g[k / 3 * 4 + k % 3] =
                alternate_bytes(from + k * quads * INT8_QUAD_BYTES, pair >= quads, 0x80) - 128;
            UNROLL for (int64_t k = 0; k < 3; k++) transform_taps(g + 4 * k, 1);
            UNROLL for (int64_t k = 0; k < 4; k++) transform_taps(g + k, 4);
            UNROLL for (int64_t k = 0; k < INT8_POINTS; k++)
                ints_store(to[k * 2 * quads + pair].pairs[i * LANES], (VecInt)g[k]);
        }
}

static void transform_tile(int32_t *to, const uint8_t *const pixels[INT8_POINTS], int64_t quads,
                           const Coding *x) {
    assert(4 * quads % INT8_CHANNELS == 0 && is_byte(x->dtype));
    const uint8_t flip = flip_of(x->dtype);
    const int16_t zeros = (int16_t)(4 * (x->zero_point + flip));
    for (int64_t quad = 0; quad < quads; quad += LANES)
        UNROLL for (int64_t odd = 0; odd < 2; odd++) {
            VecWords d[INT8_POINTS];
            UNROLL for (int64_t k = 0; k < INT8_POINTS; k++) d[k] =
                alternate_bytes(pixels[k] + 4 * quad, odd, flip);
            UNROLL for (int64_t k = 0; k < 4; k++) transform_inputs(d + 4 * k, 1);
            UNROLL for (int64_t k = 0; k < 4; k++) transform_inputs(d + k, 4);
            d[5] -= zeros; /* every other point is a difference, where the zero point cancels */
            UNROLL for (int64_t k = 0; k < INT8_POINTS; k++)
                ints_store(to + (k * INT8_ROWS * 2 + odd) * quads + quad, (VecInt)d[k]);
        }
}

/* The sums may wrap around on their way, since only the outputs must fit. */
INLINE void multiply_point(VecBits to[INT8_ROWS][PARTS], const int32_t *x, const Cell *w,
                           int64_t pairs) {
    VecBits sums[INT8_ROWS][PARTS];
    UNROLL for (int r = 0; r < INT8_ROWS; r++) EACH_PART sums[r][i] = (VecBits){0};
    const int32_t *const end = x + pairs;
    do {
        __builtin_prefetch((const char *)w + INT8_PREFETCH_BYTES);
        VecInt weights[PARTS], products[PARTS];
        EACH_PART {
            weights[i] = ints_load(w->pairs[i * LANES]);
            PIN(weights[i]);
        }
        UNROLL for (int64_t r = 0; r < INT8_ROWS; r++) {
            VecInt pair = ints_splat(x + r * pairs);
            EACH_PART {
                products[i] = pairs_dot((VecInt){0}, pair, weights[i]);
                PIN(products[i]);
            }
            EACH_PART {
                sums[r][i] += (VecBits)products[i];
                PIN(sums[r][i]);
            }
        }
    } while (w++, ++x < end);
    UNROLL for (int r = 0; r < INT8_ROWS; r++) EACH_PART to[r][i] = sums[r][i];
}

static void multiply(const int32_t *stack, const Cell *panel, int64_t quads, int32_t *upper,
                     int32_t *lower) {
    assert(quads > 0 && is_aligned(panel));
    VecBits products[INT8_POINTS][INT8_ROWS][PARTS];
    for (int64_t k = 0; k < INT8_POINTS; k++)
        multiply_point(products[k], stack + k * INT8_ROWS * 2 * quads, panel + k * 2 * quads,
                       2 * quads);
    for (int64_t r = 0; r < INT8_ROWS; r++)
        EACH_PART {
            VecBits m[INT8_POINTS];
            UNROLL for (int64_t k = 0; k < INT8_POINTS; k++) m[k] = products[k][r][i];
            UNROLL for (int64_t k = 0; k < 4; k++) transform_products(m + 4 * k, 1);
            UNROLL for (int64_t k = 0; k < 2; k++) {
                transform_products(m + k, 4);
                int64_t at = (2 * r + k) * INT8_PANEL + i * LANES;
                ints_store(upper + at, (VecInt)m[k] >> 2);
                ints_store(lower + at, (VecInt)m[4 + k] >> 2);
            }
        }
}

const Int8WinogradKernels ISA_NAME(int8_winograd_kernels) = {transform_weights, transform_tile,
                                                             multiply};
