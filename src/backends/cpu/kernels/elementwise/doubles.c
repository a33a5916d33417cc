/* Arithmetic, comparisons and the common functions, on float64. */
#include "backends/cpu/kernels/elementwise/loops.h"
#include "backends/cpu/kernels/vec_doubles.h"

INLINE Doubles logistic(Doubles x, Doubles y) {
    return x / (1 + doubles_exp(-y, FOR_DOUBLE));
}

INLINE Doubles doubles_tanh(Doubles x) {
    Doubles e = doubles_expm1(2 * doubles_abs(x), FOR_DOUBLE);
    return doubles_copy_sign(e / (e + 2), x);
}

/* 2^n is applied in two halves, so that overflow and subnormals come by themselves. */
INLINE Doubles doubles_exp2(Doubles x) {
    x = doubles_clamp(x, -1076, 1025);
    Doubles n = doubles_round(x), half = doubles_round(n * 0.5);
    return (expm1_remainder((x - n) * M_LN2, (Doubles){0}, FOR_DOUBLE) + 1) *
           doubles_power_of_two(half) * doubles_power_of_two(n - half);
}

/* Of any size. Ties go to the even number. */
INLINE Doubles nearest_whole(Doubles x) {
    Doubles size = doubles_abs(x);
    return doubles_copy_sign(DOUBLES_SELECT(size < 0x1p52, size + 0x1p52 - 0x1p52, size), x);
}

INLINE Doubles doubles_floor(Doubles x) {
    Doubles whole = nearest_whole(x);
    return DOUBLES_SELECT(whole > x, whole - 1, whole);
}

/* sin(x + turns * pi/2), by Taylor's series. */
INLINE Doubles turned_sine(Doubles x, const unsigned turns) {
    Doubles quarters, r = reduce_angle(x, &quarters), square = r * r;
    Doubles odd = DOUBLE_POLYNOMIAL(square, -1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800,
                                    1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6);
    Doubles even =
        DOUBLE_POLYNOMIAL(square, 1.0 / 20922789888000, -1.0 / 87178291200, 1.0 / 479001600,
                          -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2);
    DoubleBits n = (DoubleBits)quarters + turns;
    Doubles y =
        DOUBLES_SELECT(-(n & 1), 1 + square * even, doubles_copy_sign(r + r * square * odd, r));
    y = (Doubles)((DoubleBits)y ^ n >> 1 << 63);
    /* The reduction has about 105 bits of pi, too few for what cancels nearly to nothing. */
    DoubleBits hard = (DoubleBits)(doubles_abs(x) >= ANGLE_REACH) |
                      (DoubleBits)(doubles_abs(r) < doubles_abs(x) * 0x1p-50);
    if (vec_any((VecInt)hard))
        for (int i = 0; i < DOUBLE_LANES; i++)
            if (hard[i])
                y[i] = turns ? cos(x[i]) : sin(x[i]);
    return y;
}

/* clang-format off */
#define LOOPS(X)                                                                                   \
    COMPARISONS(X, double, double)                                                                 \
    X(double, double, isnan, uint8_t, 1, a != a)                                                   \
    X(double, double, isinf, uint8_t, 1, fabs(a) == INFINITY)                                      \
    X(double, double, add, double, 2, a + b)                                                       \
    X(double, double, sub, double, 2, a - b)                                                       \
    X(double, double, mul, double, 2, a * b)                                                       \
    X(double, double, div, double, 2, a / b)                                                       \
    X(double, double, max, double, 2, ((a >= b) | (a != a)) ? a : b)                               \
    X(double, double, min, double, 2, ((a <= b) | (a != a)) ? a : b)                               \
    X(double, double, abs, double, 1, fabs(a))                                                     \
    X(double, double, neg, double, 1, -a)                                                          \
    X(double, double, sqrt, double, 1, sqrt(a))                                                    \
    X(double, double, rsqrt, double, 1, 1 / sqrt(a))                                               \
    X(double, double, reciprocal, double, 1, 1 / a)

#define SERIES(X)                                                                                  \
    X(exp, doubles_exp(x, FOR_DOUBLE))                                                             \
    X(exp2, doubles_exp2(x))                                                                       \
    X(round, nearest_whole(x))                                                                     \
    X(floor, doubles_floor(x))                                                                     \
    X(ceil, -doubles_floor(-x))                                                                    \
    X(trunc, doubles_copy_sign(doubles_floor(doubles_abs(x)), x))                                  \
    X(log, doubles_log(x, FOR_DOUBLE))                                                             \
    X(sin, turned_sine(x, 0))                                                                      \
    X(cos, turned_sine(x, 1))                                                                      \
    X(tanh, doubles_tanh(x))                                                                       \
    X(sigmoid, logistic(doubles_splat(1), x))                                                      \
    X(silu, logistic(x, x))
/* clang-format on */

LOOPS(DEFINE_KIND)
DEFINE_SELECT(double, double)

/* One loop serves the last, partial vector too, so that the series is compiled once. */
#define DEFINE_SERIES(name, result)                                                                \
    static void double_##name(void *to, const void *const *operands, int64_t count) {              \
        const double *from = operands[0];                                                          \
        assert(to != from || !count);                                                              \
        double last[DOUBLE_LANES] = {0};                                                           \
        int64_t whole = count - count % DOUBLE_LANES;                                              \
        memcpy(last, from + whole, (size_t)(count - whole) * sizeof *from);                        \
        for (int64_t i = 0; i < count; i += DOUBLE_LANES) {                                        \
            Doubles x = doubles_load(i < whole ? from + i : last);                                 \
            ints_store(i < whole ? (double *)to + i : last, (VecInt)(result));                     \
        }                                                                                          \
        memcpy((double *)to + whole, last, (size_t)(count - whole) * sizeof *from);                \
    }
SERIES(DEFINE_SERIES)

#define SERIES_ROW(name, result) {#name, double_##name, NULL},

/* clang-format off */
static const NamedRow rows[] = {LOOPS(KIND_ROW) SERIES(SERIES_ROW) SERIES_ROW(select, ) {0}};
/* clang-format on */

const KindKernels ISA_NAME(double_rows) = {{[RUSH_F64] = rows}};
