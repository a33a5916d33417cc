/* A vector of doubles, which has half of a Vec's lanes, and the series that are computed on it. */
#pragma once

#include "backends/cpu/kernels/isa.h"
#include "base/os/mathematics.h"

enum { DOUBLE_LANES = LANES / 2 };
typedef double Doubles __attribute__((vector_size(4 * LANES)));
typedef uint64_t DoubleBits __attribute__((vector_size(4 * LANES)));

#if LANES == 16
#define LOW_LANES 0, 1, 2, 3, 4, 5, 6, 7
#define HIGH_LANES 8, 9, 10, 11, 12, 13, 14, 15
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#elif LANES == 8
#define LOW_LANES 0, 1, 2, 3
#define HIGH_LANES 4, 5, 6, 7
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#else
#define LOW_LANES 0, 1
#define HIGH_LANES 2, 3
#define EVEN_LANES 0, 2, 4, 6
#endif

/* Runs a statement for the vector at each `i` of a row, of which `left` elements remain. Whole ones
 * have a loop of their own. */
#define EACH_DOUBLES(length, ...)                                                                  \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (const int64_t left = DOUBLE_LANES; i + left <= (length); i += left) {                 \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const int64_t left = (length)-i;                                                           \
        if (left > 0 && left < DOUBLE_LANES) {                                                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* The first half of the lanes, or the second. */
INLINE Doubles doubles_from_half(Vec x, int half) {
    typedef double Both __attribute__((vector_size(8 * LANES)));
    Both both = __builtin_convertvector(x, Both);
    return half ? __builtin_shufflevector(both, both, HIGH_LANES)
                : __builtin_shufflevector(both, both, LOW_LANES);
}

INLINE Vec vec_from_doubles(Doubles low, Doubles high) {
    return __builtin_convertvector(__builtin_shufflevector(low, high, LOW_LANES, HIGH_LANES), Vec);
}

INLINE Doubles doubles_load(const void *from) {
    return (Doubles)ints_load(from);
}

/* The first `count` lanes, or all of them. The others load as zero. */
INLINE Doubles doubles_load_some(const double *from, int64_t count) {
    return count >= DOUBLE_LANES ? doubles_load(from)
                                 : (Doubles)vec_load_part((const float *)from, 2 * count);
}

/* Through a copy, since a store of floats may not alias doubles. */
INLINE void doubles_store_some(double *to, Doubles x, int64_t count) {
    double lanes[DOUBLE_LANES];
    ints_store(count >= DOUBLE_LANES ? to : lanes, (VecInt)x);
    for (int64_t i = 0; count < DOUBLE_LANES && i < DOUBLE_LANES; i++)
        if (i < count)
            to[i] = lanes[i];
}

INLINE double doubles_sum(Doubles x) {
    double sum = x[0];
    UNROLL for (int i = 1; i < DOUBLE_LANES; i++) sum += x[i];
    return sum;
}

INLINE Doubles doubles_splat(double x) {
    return x - (Doubles){0};
}

/* mask ? a : b, for the result of a comparison. Compilers differ on the type of that. */
#define DOUBLES_SELECT(mask, a, b) ((Doubles)vec_select((VecInt)(mask), (Vec)(a), (Vec)(b)))

INLINE Doubles doubles_abs(Doubles x) {
    return (Doubles)((DoubleBits)x << 1 >> 1);
}

INLINE Doubles doubles_copy_sign(Doubles size, Doubles sign) {
    return (Doubles)((DoubleBits)doubles_abs(size) | ((DoubleBits)sign & 1ULL << 63));
}

/* a * b + c, rounded once where the hardware can. */
INLINE Doubles doubles_fma(Doubles a, Doubles b, Doubles c) {
#ifdef __FP_FAST_FMA
    Doubles sum = {0};
    UNROLL for (int i = 0; i < DOUBLE_LANES; i++) sum[i] = fma(a[i], b[i], c[i]);
    return sum;
#else
    return a * b + c;
#endif
}

INLINE Doubles doubles_sqrt(Doubles x) {
    double roots[DOUBLE_LANES];
    ints_store(roots, (VecInt)x);
    for (int i = 0; i < DOUBLE_LANES; i++)
        roots[i] = sqrt(roots[i]);
    return doubles_load(roots);
}

/* NaN in x passes. */
INLINE Doubles doubles_clamp(Doubles x, double low, double high) {
    x = DOUBLES_SELECT(x < low, doubles_splat(low), x);
    return DOUBLES_SELECT(x > high, doubles_splat(high), x);
}

/* Adding this to a number under 2^51 rounds it, and leaves that integer in the low bits. */
#define ROUNDING_MAGIC 0x1.8p52

INLINE Doubles doubles_round(Doubles x) {
    return (x + ROUNDING_MAGIC) - ROUNDING_MAGIC;
}

/* From the highest power down. The even and the odd powers do not wait on each other. */
INLINE Doubles doubles_horner(Doubles x, const double *coefficients, int count) {
    Doubles square = x * x;
    Doubles sums[] = {doubles_splat(coefficients[0]), doubles_splat(coefficients[1])};
    UNROLL for (int i = 2; i < count; i++) sums[i % 2] =
        doubles_fma(sums[i % 2], square, doubles_splat(coefficients[i]));
    return doubles_fma(sums[count % 2], x, sums[1 - count % 2]);
}
#define DOUBLE_POLYNOMIAL(x, ...)                                                                  \
    doubles_horner(x, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))

/* A result that will be rounded to a float needs about 33 bits, and so a shorter series. */
typedef enum Accuracy { FOR_FLOAT, FOR_DOUBLE } Accuracy;

/* ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

/* 2^n, for a whole number that is the exponent of a normal double. */
INLINE Doubles doubles_power_of_two(Doubles n) {
    return (Doubles)((DoubleBits)(n + (ROUNDING_MAGIC + 1023)) << 52);
}

/* e^x / 2^n - 1, for the whole number n nearest to x / ln 2, by Taylor's series. */
INLINE Doubles expm1_remainder(Doubles x, Doubles n, const Accuracy accuracy) {
    static const double series[] = {
        1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320,
        1.0 / 5040,       1.0 / 720,       1.0 / 120,      1.0 / 24,      1.0 / 6,      1.0 / 2};
    int skipped = accuracy == FOR_FLOAT ? 4 : 0;
    Doubles r = accuracy == FOR_FLOAT ? doubles_fma(n, doubles_splat(-M_LN2), x)
                                      : x - n * LN2_HIGH - n * LN2_LOW;
    return doubles_fma(r * r, doubles_horner(r, series + skipped, (int)COUNT_OF(series) - skipped),
                       r);
}

INLINE Doubles doubles_exp(Doubles x, const Accuracy accuracy) {
    x = accuracy == FOR_FLOAT ? doubles_clamp(x, -200, 200) : doubles_clamp(x, -746, 710);
    Doubles n = doubles_round(x * (1 / M_LN2)), y = expm1_remainder(x, n, accuracy) + 1;
    if (accuracy == FOR_FLOAT)
        return y * doubles_power_of_two(n);
    /* In two halves, so that overflow and subnormals come by themselves. */
    Doubles half = doubles_round(n * 0.5);
    return y * doubles_power_of_two(half) * doubles_power_of_two(n - half);
}

/* It grows no further from x = 200 on. */
INLINE Doubles doubles_expm1(Doubles x, const Accuracy accuracy) {
    x = doubles_clamp(x, -200, 200);
    Doubles n = doubles_round(x * (1 / M_LN2)), power = doubles_power_of_two(n);
    return doubles_copy_sign(expm1_remainder(x, n, accuracy) * power + (power - 1), x);
}

/* The logarithm of x / 2^lift, for a positive, finite, normal x. That is 2^n (1 + f) with f near 0,
 * and ln(1 + f) is 2 atanh(s) for s = f / (2 + f), which has a short series. */
INLINE Doubles log_of_normal(Doubles x, Doubles lift, const Accuracy accuracy) {
    static const double series[] = {2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13,
                                    2.0 / 11, 2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3};
    int skipped = accuracy == FOR_FLOAT ? 4 : 0;
    DoubleBits one = (DoubleBits)doubles_splat(1), bits = (DoubleBits)x;
    DoubleBits field = (bits + (one - (DoubleBits)doubles_splat(M_SQRT1_2))) >> 52;
    Doubles n = (Doubles)(field | (DoubleBits)doubles_splat(0x1p52)) - (0x1p52 + 1023 + lift);
    Doubles f = (Doubles)(bits - (field << 52) + one) - 1, s = f / (2 + f), square = s * s;
    Doubles rest =
        square * doubles_horner(square, series + skipped, (int)COUNT_OF(series) - skipped);
    if (accuracy == FOR_FLOAT)
        return n * M_LN2 + s * (2 + rest);
    return n * LN2_HIGH + (f - (s * (f - rest) - n * LN2_LOW)); /* as 2s is f - sf */
}

/* FOR_FLOAT takes no subnormal double, which no float is. */
INLINE Doubles doubles_log(Doubles x, const Accuracy accuracy) {
    Doubles lift = {0};
    if (accuracy == FOR_DOUBLE) {
        lift = DOUBLES_SELECT(x < 0x1p-1022, doubles_splat(54), lift);
        x *= doubles_power_of_two(lift);
    }
    Doubles y = DOUBLES_SELECT(x < INFINITY, log_of_normal(x, lift, accuracy), x);
    y = DOUBLES_SELECT(x < 0, doubles_splat(NAN), y);
    return DOUBLES_SELECT(x == 0, doubles_splat(-INFINITY), y);
}

/* The sine and the cosine reduce their arguments themselves below this. */
#define ANGLE_REACH 0x1p26F

/* x - n pi/2, for the nearest whole number n, which is left in the low bits of `quarters`. The
 * first two parts of pi/2 have 27 bits, so their products with n are exact. */
INLINE Doubles reduce_angle(Doubles x, Doubles *quarters) {
    *quarters = x * (2 / M_PI) + ROUNDING_MAGIC;
    Doubles n = *quarters - ROUNDING_MAGIC;
    return x - n * 0x1.921fb54p+0 - n * 0x1.10b461p-30 - n * 0x1.a62633145c06ep-58;
}
