/* Functions of vectors. Each passes NaN, and is within a few units in the last place unless it says
 * otherwise. The polynomials are minimax fits on the stated ranges. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#define LOG2_E 1.44269504F

INLINE Vec vec_horner(Vec x, const float *coefficients, int count) {
    Vec y = vec_splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) y = vec_fma(y, x, vec_splat(coefficients[i]));
    return y;
}
/* From the highest power down. */
#define POLYNOMIAL(x, ...)                                                                         \
    vec_horner(x, (const float[]){__VA_ARGS__}, COUNT_OF(((const float[]){__VA_ARGS__})))

INLINE Vec vec_copy_sign(Vec size, Vec sign) {
    return (Vec)((VecInt)size | ((VecInt)sign & INT32_MIN));
}

INLINE VecInt vec_is_nan(Vec x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* The larger, or NaN if either is. */
INLINE Vec vec_maximum(Vec a, Vec b) {
    return (Vec)((VecInt)vec_max(a, b) | vec_is_nan(a));
}

INLINE Vec vec_minimum(Vec a, Vec b) {
    return (Vec)((VecInt)vec_min(a, b) | vec_is_nan(a));
}

INLINE float vec_largest(Vec x) {
#if LANES == 16
    x = vec_max(
        x, __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
    x = vec_max(
        x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15));
#endif
    float largest = x[0];
    UNROLL for (int i = 1; i < (LANES == 16 ? 4 : LANES); i++) largest =
        x[i] > largest ? x[i] : largest;
    return largest;
}

/* The first `count` lanes of x, and `rest` in the others. */
INLINE Vec vec_first(Vec x, int64_t count, float rest) {
    VecInt lanes = {0};
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = i;
    return vec_select(lanes < (int32_t)count, x, vec_splat(rest));
}

/* As vec_load_part, where `count` is nearly always LANES. */
INLINE Vec vec_load_some(const float *from, int64_t count) {
    return count == LANES ? vec_load(from) : vec_load_part(from, count);
}

/* Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits. */
#define EXPONENT_MAGIC (0x1.8p23F + 127)

/* `gain` times 2^x, on [-0.5, 0.5] */
INLINE Vec exp2_fraction(Vec x, float gain) {
    return POLYNOMIAL(x, gain * 0.00132647378F, gain * 0.00967151299F, gain * 0.0555073358F,
                      gain * 0.240222424F, gain * 0.693147004F, gain);
}

/* 2^x for x below 127. Subnormal results are 0, as in PyTorch's attention. */
INLINE Vec vec_exp2_flushed(Vec x) {
    Vec shifted = x + EXPONENT_MAGIC;
    Vec y = exp2_fraction(x - (shifted - EXPONENT_MAGIC), 1) * (Vec)((VecBits)shifted << 23);
    return (Vec)((VecInt)y & ~(x < -126));
}

/* e^x / 2^n, for the whole number n nearest to x / ln 2. ln 2 comes in two parts, for accuracy. */
INLINE Vec exp_remainder(Vec x, Vec n) {
    Vec r = vec_fma(n, vec_splat(2.12194440e-4F), vec_fma(n, vec_splat(-0.693359375F), x));
    return POLYNOMIAL(r, 0.00138146116F, 0.00836871564F, 0.041668389F, 0.166665211F, 0.49999994F, 1,
                      1);
}

/* EXP_GAIN times e^x, for x below 65. The gain keeps a result normal, and so quick, for as long as
 * e^x would be above 0. */
#define EXP_GAIN 0x1p32F
INLINE Vec vec_exp_raised(Vec x) {
    Vec shifted = vec_fma(x, vec_splat(LOG2_E), vec_splat(EXPONENT_MAGIC + 32));
    VecBits power = (VecBits)shifted << 23;
    Vec y = exp_remainder(x, shifted - (EXPONENT_MAGIC + 32)) * (Vec)power;
    return (Vec)((VecInt)y & ~(x < -104));
}

/* 2^n is applied in two halves, so that overflow and subnormals come by themselves. */
INLINE Vec vec_exp(Vec x) {
    x = vec_clamp(x, vec_splat(-105), vec_splat(89));
    Vec shifted = vec_fma(x, vec_splat(LOG2_E), vec_splat(EXPONENT_MAGIC + 127));
    VecBits both = (VecBits)shifted & 511, half = both >> 1;
    return exp_remainder(x, shifted - (EXPONENT_MAGIC + 127)) * (Vec)(half << 23) *
           (Vec)((both - half) << 23);
}

/* x / (1 + e^-y). The power of two is halved, so that it overflows no sooner than e^-y does. */
INLINE Vec times_sigmoid(Vec x, Vec y) {
    y = vec_clamp(y, vec_splat(-89.5F), vec_splat(30));
    Vec shifted = vec_fma(y, vec_splat(-LOG2_E), vec_splat(EXPONENT_MAGIC - 1));
    Vec fraction = vec_fma(y, vec_splat(-LOG2_E), (EXPONENT_MAGIC - 1) - shifted);
    return x / vec_fma(exp2_fraction(fraction, 2), (Vec)((VecBits)shifted << 23), vec_splat(1));
}

INLINE Vec vec_tanh(Vec x) {
    Vec size = vec_min(vec_splat(10), vec_abs(x)), square = size * size;
    Vec small = size * POLYNOMIAL(square, -0.0057049836F, 0.0206390843F, -0.0537397154F,
                                  0.133314416F, -0.333332807F, 1);
    Vec large = 1 - 2 * EXP_GAIN / (vec_exp_raised(size + size) + EXP_GAIN);
    return vec_copy_sign(vec_select(size < 0.625F, small, large), x);
}

/* Beyond this, the normal distribution's tail is lost in rounding. */
#define NORMAL_REACH 5.4F

/* The normal distribution's mass between 0 and x, within 2e-7. */
INLINE Vec normal_mass(Vec x) {
    x = vec_clamp(x, vec_splat(-NORMAL_REACH), vec_splat(NORMAL_REACH));
    Vec square = x * x;
    return x *
           POLYNOMIAL(square, 2.33867006e-08F, 6.36002596e-06F, 0.000164322337F, 0.00465085497F,
                      0.0333722904F, 0.398942232F) /
           POLYNOMIAL(square, 1.21659048e-06F, 7.24003985e-05F, 0.00185898505F, 0.0283787232F,
                      0.250318021F, 1);
}

INLINE Vec vec_erf(Vec x) {
    Vec distance = vec_abs(x) * 1.41421356F, one = vec_splat(1);
    return vec_copy_sign(
        vec_select(distance > NORMAL_REACH, one, vec_min(one, 2 * normal_mass(distance))), x);
}

INLINE Vec vec_gelu(Vec x) {
    return x * (Vec)((VecInt)(normal_mass(x) + 0.5F) & ~(x < -NORMAL_REACH));
}

/* Swaps the rows and columns of a square. */
INLINE void vec_transpose(Vec rows[LANES]) {
#if LANES == 16
#define QUARTER(i) 4 * (i), 4 * (i) + 1, 4 * (i) + 2, 4 * (i) + 3
#define PICK(a, b, i, j, k, l)                                                                     \
    __builtin_shufflevector(a, b, QUARTER(i), QUARTER(j), QUARTER(k), QUARTER(l))
#define ZIP_FROM(i) i, (i) + 16, (i) + 1, (i) + 17
#define ZIP_LOW(a, b)                                                                              \
    __builtin_shufflevector(a, b, ZIP_FROM(0), ZIP_FROM(4), ZIP_FROM(8), ZIP_FROM(12))
#define ZIP_HIGH(a, b)                                                                             \
    __builtin_shufflevector(a, b, ZIP_FROM(2), ZIP_FROM(6), ZIP_FROM(10), ZIP_FROM(14))
    UNROLL for (Vec *r = rows; r < rows + 4; r++) {
        Vec a = PICK(r[0], r[4], 0, 2, 4, 6), b = PICK(r[0], r[4], 1, 3, 5, 7);
        Vec c = PICK(r[8], r[12], 0, 2, 4, 6), d = PICK(r[8], r[12], 1, 3, 5, 7);
        r[0] = PICK(a, c, 0, 2, 4, 6);
        r[4] = PICK(b, d, 0, 2, 4, 6);
        r[8] = PICK(a, c, 1, 3, 5, 7);
        r[12] = PICK(b, d, 1, 3, 5, 7);
    }
#elif LANES == 8
#define ZIP_LOW(a, b) __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13)
#define ZIP_HIGH(a, b) __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15)
    UNROLL for (int i = 0; i < 4; i++) {
        Vec low = __builtin_shufflevector(rows[i], rows[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 4] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
        rows[i] = low;
    }
#else
#define ZIP_LOW(a, b) __builtin_shufflevector(a, b, 0, 4, 1, 5)
#define ZIP_HIGH(a, b) __builtin_shufflevector(a, b, 2, 6, 3, 7)
#endif
    UNROLL for (Vec *r = rows; r < rows + LANES; r += 4) {
        Vec a = ZIP_LOW(r[0], r[2]), b = ZIP_HIGH(r[0], r[2]);
        Vec c = ZIP_LOW(r[1], r[3]), d = ZIP_HIGH(r[1], r[3]);
        r[0] = ZIP_LOW(a, c);
        r[1] = ZIP_HIGH(a, c);
        r[2] = ZIP_LOW(b, d);
        r[3] = ZIP_HIGH(b, d);
    }
}

/* Lane i is the sum of the lanes of rows[i]. The rows are lost. */
INLINE Vec vec_sums(Vec rows[LANES]) {
    vec_transpose(rows);
    UNROLL for (int i = 1; i < LANES; i++) rows[0] += rows[i];
    return rows[0];
}
