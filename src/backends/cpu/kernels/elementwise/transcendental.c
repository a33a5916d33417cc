/* Logarithms, powers, trigonometry and remainders of float32, over its whole range.
 *
 * Most compute in doubles and round once, so that log10(1000) and pow(3, 2) are exact, as code that
 * truncates them expects. The few lanes that a formula does not cover go to the C library. The
 * polynomials that are no Taylor series are minimax fits of the relative error. */
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/vec_doubles.h"
#include "backends/cpu/kernels/vec_math.h"
#include "ops/special/special.h"

#define PI_F ((float)M_PI)

#define IN_DOUBLES(function, x)                                                                    \
    vec_from_doubles(function(doubles_from_half(x, 0)), function(doubles_from_half(x, 1)))

/* Replaces the lanes of `y` that are `hard` with those of function(a, b). */
static __attribute__((noinline)) Vec mend(Vec y, VecInt hard, float (*function)(float, float),
                                          Vec a, Vec b) {
    for (int i = 0; i < LANES; i++)
        if (hard[i])
            y[i] = function(a[i], b[i]);
    return y;
}

INLINE Vec mended(Vec y, VecInt hard, float (*function)(float, float), Vec a, Vec b) {
    return __builtin_expect(vec_any(hard), 0) ? mend(y, hard, function, a, b) : y;
}

INLINE Vec flip_sign(Vec x, VecBits sign_bits) {
    return (Vec)((VecBits)x ^ (sign_bits & 1U << 31));
}

/* ---- Exponentials and logarithms ---- */

/* 2^n is applied in two halves, so that overflow and subnormals come by themselves. */
INLINE Vec vec_exp2(Vec x) {
    x = vec_clamp(x, vec_splat(-152), vec_splat(129));
    Vec shifted = x + (EXPONENT_MAGIC + 127);
    VecBits both = (VecBits)shifted & 511, half = both >> 1;
    return exp2_fraction(x - (shifted - (EXPONENT_MAGIC + 127)), 1) * (Vec)(half << 23) *
           (Vec)((both - half) << 23);
}

INLINE Doubles wide_expm1(Doubles x) {
    return doubles_expm1(x, FOR_FLOAT);
}

INLINE Doubles wide_log(Doubles x) {
    return doubles_log(x, FOR_FLOAT);
}

INLINE Doubles wide_log2(Doubles x) {
    return wide_log(x) * (1 / M_LN2);
}

INLINE Doubles wide_log10(Doubles x) {
    return wide_log(x) * (1 / M_LN10);
}

/* `y`, or `x` where that is so small that a function with a slope of 1 rounds to it. */
INLINE Doubles unless_tiny(Doubles x, Doubles y) {
    return DOUBLES_SELECT(doubles_abs(x) < 0x1p-25, x, y);
}

INLINE Doubles wide_log1p(Doubles x) {
    return unless_tiny(x, wide_log(1 + x));
}

INLINE Vec vec_softplus(Vec x) {
    Vec e = vec_exp(-vec_abs(x));
    return vec_max(x, vec_splat(0)) + IN_DOUBLES(wide_log1p, e);
}

INLINE Doubles wide_sinh(Doubles x) {
    Doubles e = wide_expm1(doubles_abs(x));
    return doubles_copy_sign(0.5 * (e + e / (e + 1)), x);
}

INLINE Doubles wide_cosh(Doubles x) {
    Doubles e = doubles_exp(x, FOR_FLOAT);
    return 0.5 * (e + 1 / e);
}

INLINE Doubles wide_asinh(Doubles x) {
    return unless_tiny(x, doubles_copy_sign(wide_log(doubles_abs(x) + doubles_sqrt(x * x + 1)), x));
}

INLINE Doubles wide_acosh(Doubles x) {
    return wide_log(x + doubles_sqrt(x - 1) * doubles_sqrt(x + 1));
}

INLINE Doubles wide_atanh(Doubles x) {
    return unless_tiny(x, 0.5 * wide_log((1 + x) / (1 - x)));
}

/* By way of doubles, since powf tells a signaling NaN from a quiet one. */
static float far_power(float a, float b) {
    return (float)pow(a, (double)b);
}

/* a^b, given y = |a|^b for a finite a other than 0. */
INLINE Vec signed_power(Vec y, Vec a, Vec b) {
    y = vec_select((a == 0) & (b != 0), (Vec)((b < 0) & (VecInt)vec_splat(INFINITY)), y);
    VecInt whole = vec_round(b) == b, odd = whole & (2 * vec_round(0.5F * b) != b);
    y = vec_select((a < 0) & ~whole, vec_splat(NAN), flip_sign(y, (VecBits)a & (VecBits)odd));
    return mended(y, ~((vec_abs(a) < INFINITY) & (vec_abs(b) < INFINITY)), far_power, a, b);
}

/* In passes over a few vectors, since the whole is too long a wait for the processor to overlap. */
static void float_pow(void *to, const void *const *operands, int64_t count) {
    enum { PASS = 16 * LANES };
    const float *a = operands[0], *b = operands[1];
    assert(are_same_or_apart(to, a, count) && are_same_or_apart(to, b, count));
    for (int64_t start = 0; start < count; start += PASS) {
        int64_t end = min_int(start + PASS, count), halves = 0;
        Doubles y[PASS / DOUBLE_LANES];
        for (int64_t i = start; i < end; i += LANES) {
            int64_t part = min_int(end - i, LANES);
            Vec size = vec_abs(vec_load_some(a + i, part)), power = vec_load_some(b + i, part);
            UNROLL for (int half = 0; half < 2; half++) y[halves++] =
                log_of_normal(doubles_from_half(size, half), (Doubles){0}, FOR_FLOAT) *
                doubles_from_half(power, half);
        }
        for (int64_t half = 0; half < halves; half++)
            y[half] = doubles_exp(y[half], FOR_FLOAT);
        for (int64_t i = start, half = 0; half < halves; i += LANES, half += 2) {
            int64_t part = min_int(end - i, LANES);
            vec_store_part((float *)to + i,
                           signed_power(vec_from_doubles(y[half], y[half + 1]),
                                        vec_load_some(a + i, part), vec_load_some(b + i, part)),
                           part);
        }
    }
}

/* ---- Trigonometry ---- */

/* An angle as some quarter turns, and the sine and cosine of the rest. */
typedef struct Quadrant {
    VecBits quarters;
    Vec sine, cosine;
} Quadrant;

INLINE Quadrant quadrant_of(Vec x) {
    Doubles low, high;
    Vec r = vec_from_doubles(reduce_angle(doubles_from_half(x, 0), &low),
                             reduce_angle(doubles_from_half(x, 1), &high));
    Vec square = r * r;
    Vec odd = POLYNOMIAL(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6);
    return (Quadrant){
        __builtin_shufflevector((VecBits)low, (VecBits)high, EVEN_LANES),
        vec_copy_sign(vec_fma(r * square, odd, r), r),
        POLYNOMIAL(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1)};
}

static float far_sine(float x, float turns) {
    return turns != 0 ? cosf(x) : sinf(x);
}

static float far_tangent(float x, __attribute__((unused)) float unused) {
    return tanf(x);
}

/* sin(x + turns * pi/2) */
INLINE Vec turned_sine(Vec x, const unsigned turns) {
    Quadrant q = quadrant_of(x);
    VecBits n = q.quarters + turns;
    Vec y = flip_sign(vec_select((VecInt)(n << 31) < 0, q.cosine, q.sine), n << 30);
    return mended(y, vec_abs(x) >= ANGLE_REACH, far_sine, x, vec_splat((float)turns));
}

INLINE Vec vec_tan(Vec x) {
    Quadrant q = quadrant_of(x);
    VecInt odd = (VecInt)(q.quarters << 31) < 0;
    Vec y = vec_select(odd, -q.cosine, q.sine) / vec_select(odd, q.sine, q.cosine);
    return mended(y, vec_abs(x) >= ANGLE_REACH, far_tangent, x, x);
}

/* On [-0.5, 0.5] */
INLINE Vec small_asin(Vec x) {
    Vec square = x * x;
    Vec rest = POLYNOMIAL(square, 0.0422186784F, 0.0241475382F, 0.0454771113F, 0.0749524167F,
                          0.166667539F);
    return vec_fma(x * square, rest, x);
}

/* The arcsine of `size` up to 0.5, and beyond that half of its arccosine. */
INLINE Vec folded_asin(Vec size) {
    return small_asin(vec_select(size > 0.5F, vec_sqrt(0.5F - 0.5F * size), size));
}

INLINE Vec vec_asin(Vec x) {
    Vec size = vec_abs(x), angle = folded_asin(size);
    return vec_copy_sign(vec_select(size > 0.5F, PI_F / 2 - 2 * angle, angle), x);
}

INLINE Vec vec_acos(Vec x) {
    Vec size = vec_abs(x), angle = folded_asin(size);
    return vec_select(size > 0.5F, vec_select(x < 0, PI_F - 2 * angle, 2 * angle),
                      PI_F / 2 - vec_copy_sign(angle, x));
}

INLINE Vec vec_atan2(Vec y, Vec x) {
    Vec rise = vec_abs(y), run = vec_abs(x);
    VecInt steep = rise > run;
    Vec slope = vec_select(steep, run, rise) / vec_select(steep, rise, run);
    slope = vec_select(rise == run, (Vec)((run != 0) & (VecInt)vec_splat(1)), slope);
    Vec square = slope * slope; /* on [0, 1] */
    Vec rest = POLYNOMIAL(square, 0.00292056373F, -0.0163674229F, 0.0432110555F, -0.0755214761F,
                          0.106659742F, -0.142110478F, 0.19993772F, -0.333331527F);
    Vec angle = vec_select(slope == 1, vec_splat(PI_F / 4), vec_fma(slope * square, rest, slope));
    angle = vec_select(steep, PI_F / 2 - angle, angle);
    return vec_copy_sign(vec_select((VecInt)x < 0, PI_F - angle, angle), y);
}

/* ---- The normal distribution ---- */

/* e^(x^2) erfc(x), for x from 0 to infinity. */
INLINE Doubles scaled_tail(Doubles x) {
    Doubles t = 3 / (3 + x);
    return t * DOUBLE_POLYNOMIAL(t, 0.0249184911447, -0.0883459522826, 0.0728050149225,
                                 0.00311473355431, 0.0539808107001, 0.0974717497182, 0.12532776595,
                                 0.157006636463, 0.177593784082, 0.188063787902, 0.188063191876);
}

INLINE Doubles wide_erfc(Doubles x) {
    Doubles tail = scaled_tail(doubles_abs(x)) * doubles_exp(-x * x, FOR_FLOAT);
    return DOUBLES_SELECT(x < 0, 2 - tail, tail);
}

/* The quantile of p, from x = 2p - 1 and `spread` = 1 - x^2. Over x, it is a smooth function of
 * w = -ln(spread), which is fitted up to 5, and from there to 103. */
INLINE Doubles quantile(Doubles x, Doubles spread) {
    Doubles w = -wide_log(spread);
    Doubles y =
        DOUBLE_POLYNOMIAL(w, -1.24066318347e-08, 3.12044265995e-07, -2.79044116338e-06,
                          5.61124736935e-06, 6.30838482477e-05, -0.00018037925586,
                          -0.00330111196514, 0.0163322277534, 0.328117093893, 1.25331413015);
    if (vec_any((VecInt)(w > 5))) {
        Doubles root = 0.5 * doubles_sqrt(w);
        Doubles far = DOUBLE_POLYNOMIAL(1 / root, -115.320918771, 748.664008056, -2166.06615198,
                                        3688.44481466, -4115.0494983, 3169.94775882, -1730.67505809,
                                        676.052196652, -188.394345976, 37.2397446535,
                                        -5.32389495229, 0.291309160412, 2.81839783989);
        y = DOUBLES_SELECT(w > 5, far * root, y);
    }
    return x * y;
}

INLINE Doubles wide_erfinv(Doubles x) {
    return quantile(x * M_SQRT1_2, 1 - x * x);
}

INLINE Doubles wide_ndtri(Doubles p) {
    return quantile(2 * p - 1, 4 * p * (1 - p));
}

/* ---- The gamma function. Stirling's series is taken at x + SHIFT, and the recurrence undone. ----
 */

enum { SHIFT = 8 };

/* x (x + 1) ... (x + SHIFT - 1), and its derivative. */
INLINE Doubles rising_product(Doubles x, Doubles *slope) {
    Doubles product = x;
    *slope = doubles_splat(1);
    UNROLL for (int i = 1; i < SHIFT; i++) {
        *slope = doubles_fma(*slope, x + (double)i, product);
        product *= x + (double)i;
    }
    return product;
}

/* Near the roots nearly everything cancels, so the logarithms need all their bits. */
INLINE Doubles precise_log(Doubles x) {
    return log_of_normal(x, (Doubles){0}, FOR_DOUBLE);
}

INLINE Doubles wide_lgamma(Doubles x) {
    const double half_log_two_pi = 0.91893853320467274;
    Doubles z = x + (double)SHIFT, t = 1 / z, slope;
    Doubles series = t * DOUBLE_POLYNOMIAL(t * t, 1.0 / 156, -691.0 / 360360, 1.0 / 1188,
                                           -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12);
    Doubles y = (z - 0.5) * precise_log(z) - z - precise_log(rising_product(x, &slope));
    return DOUBLES_SELECT((x - 1) * (x - 2) == 0, (Doubles){0}, y + half_log_two_pi + series);
}

INLINE Doubles wide_digamma(Doubles x) {
    Doubles z = x + (double)SHIFT, t = 1 / z, slope, product = rising_product(x, &slope);
    Doubles series = DOUBLE_POLYNOMIAL(t * t, -3617.0 / 8160, 1.0 / 12, -691.0 / 32760, 1.0 / 132,
                                       -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12);
    return precise_log(z) - t * (0.5 + t * series) - slope / product;
}

static float far_lgamma(float x, __attribute__((unused)) float unused) {
    return (float)log_gamma(x);
}

static float far_digamma(float x, __attribute__((unused)) float unused) {
    return (float)digamma(x);
}

/* Where the series does not hold, or the product would overflow. */
INLINE VecInt is_beyond_series(Vec x) {
    return ~((x > 0) & (x < 0x1p100F));
}

/* ---- Remainders ---- */

/* Of sizes, and exact while the quotient has at most 28 bits. */
INLINE Doubles wide_fmod(Vec dividend, Vec divisor, int half) {
    Doubles a = doubles_from_half(dividend, half), b = doubles_from_half(divisor, half);
    Doubles rest = a - doubles_round(a / b) * b;
    return DOUBLES_SELECT(rest < 0, rest + b, rest);
}

INLINE Vec vec_fmod(Vec a, Vec b) {
    Vec top = vec_abs(a), bottom = vec_abs(b);
    Vec rest = vec_from_doubles(wide_fmod(top, bottom, 0), wide_fmod(top, bottom, 1));
    VecInt easy = (top < bottom * 0x1p28F) & (bottom < INFINITY);
    return mended(vec_copy_sign(rest, a), ~easy, fmodf, a, b);
}

/* Where the quotient that left `rest` was rounded up, towards zero. */
INLINE VecInt rounded_up(Vec rest, Vec b) {
    return (rest != 0) & ((rest < 0) ^ (b < 0));
}

/* Python's %: the result has the divisor's sign. */
INLINE Vec vec_remainder(Vec a, Vec b) {
    Vec rest = vec_fmod(a, b);
    return vec_select(rounded_up(rest, b), rest + b, rest);
}

/* Python's //. The floor of a / b is wrong where that quotient rounds up to an integer. */
INLINE Vec vec_div_floor(Vec a, Vec b) {
    Vec rest = vec_fmod(a, b), near = (a - rest) / b;
    near = vec_select(rounded_up(rest, b), near - 1, near);
    Vec whole = vec_floor(near), plain = a / b;
    whole = vec_select(near - whole > 0.5F, whole + 1, whole);
    return vec_select(b == 0, plain, vec_copy_sign(vec_abs(whole), plain));
}

/* ---- Rows ---- */

/* clang-format off */
#define UNARY(X)                                                                                   \
    X(exp2, vec_exp2(x))                                                                           \
    X(expm1, IN_DOUBLES(wide_expm1, x))                                                            \
    X(log, IN_DOUBLES(wide_log, x))                                                                \
    X(log2, IN_DOUBLES(wide_log2, x))                                                              \
    X(log10, IN_DOUBLES(wide_log10, x))                                                            \
    X(log1p, IN_DOUBLES(wide_log1p, x))                                                            \
    X(softplus, vec_softplus(x))                                                                   \
    X(sinh, IN_DOUBLES(wide_sinh, x))                                                              \
    X(cosh, IN_DOUBLES(wide_cosh, x))                                                              \
    X(asinh, IN_DOUBLES(wide_asinh, x))                                                            \
    X(acosh, IN_DOUBLES(wide_acosh, x))                                                            \
    X(atanh, IN_DOUBLES(wide_atanh, x))                                                            \
    X(sin, turned_sine(x, 0))                                                                      \
    X(cos, turned_sine(x, 1))                                                                      \
    X(tan, vec_tan(x))                                                                             \
    X(asin, vec_asin(x))                                                                           \
    X(acos, vec_acos(x))                                                                           \
    X(atan, vec_atan2(x, vec_splat(1)))                                                            \
    X(lgamma, mended(IN_DOUBLES(wide_lgamma, x), is_beyond_series(x), far_lgamma, x, x))           \
    X(digamma, mended(IN_DOUBLES(wide_digamma, x), is_beyond_series(x), far_digamma, x, x))        \
    X(erfc, IN_DOUBLES(wide_erfc, x))                                                              \
    X(erfinv, IN_DOUBLES(wide_erfinv, x))                                                          \
    X(ndtri, IN_DOUBLES(wide_ndtri, x))

#define BINARY(X) X(atan2) X(fmod) X(remainder) X(div_floor)
/* clang-format on */

#define DEFINE_UNARY(name, result)                                                                 \
    static void float_##name(float *to, const float *from, int64_t count) {                        \
        assert(are_same_or_apart(to, from, count));                                                \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            int64_t part = min_int(count - i, LANES);                                              \
            Vec x = vec_load_some(from + i, part);                                                 \
            vec_store_part(to + i, result, part);                                                  \
        }                                                                                          \
    }
UNARY(DEFINE_UNARY)

/* The spare lanes of a divisor are 1, so that they need no mending. */
#define DEFINE_BINARY(name)                                                                        \
    static void float_##name(void *to, const void *const *operands, int64_t count) {               \
        const float *a = operands[0], *b = operands[1];                                            \
        assert(are_same_or_apart(to, a, count) && are_same_or_apart(to, b, count));                \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            int64_t part = min_int(count - i, LANES);                                              \
            Vec second = vec_first(vec_load_some(b + i, part), part, 1);                           \
            vec_store_part((float *)to + i, vec_##name(vec_load_some(a + i, part), second), part); \
        }                                                                                          \
    }
BINARY(DEFINE_BINARY)

#define UNARY_ROW(name, result) {#name, NULL, float_##name},
#define BINARY_ROW(name) {#name, float_##name, NULL},

static const NamedRow rows[] = {UNARY(UNARY_ROW) BINARY(BINARY_ROW) BINARY_ROW(pow){0}};

const KindKernels ISA_NAME(transcendental_rows) = {{[RUSH_F32] = rows}};
