#include "backends/cpu/kernels/elementwise.h"

#include "backends/cpu/kernels/vec_math.h"
#include "base/bits.h"

/* ---- Floats and bools ---- */

INLINE Vec truth(VecInt mask) {
    return (Vec)(mask & (VecInt)vec_splat(1));
}

INLINE Vec relu6_of_plus3(Vec x) {
    return vec_clamp(x + 3, vec_splat(0), vec_splat(6));
}

/* clang-format off */
#define VECTOR_UNARY(X)                                                                            \
    X(abs, vec_abs(x))                                                                             \
    X(neg, -x)                                                                                     \
    X(sign, truth(x > 0) - truth(x < 0))                                                           \
    X(not, truth(x == 0))                                                                          \
    X(floor, vec_floor(x))                                                                         \
    X(ceil, -vec_floor(-x))                                                                        \
    X(round, vec_round(x))                                                                         \
    X(trunc, vec_copy_sign(vec_floor(vec_abs(x)), x))                                              \
    X(sqrt, vec_sqrt(x))                                                                           \
    X(rsqrt, 1 / vec_sqrt(x))                                                                      \
    X(reciprocal, 1 / x)                                                                           \
    X(exp, vec_exp(x))                                                                             \
    X(tanh, vec_tanh(x))                                                                           \
    X(erf, vec_erf(x))                                                                             \
    X(sigmoid, times_sigmoid(vec_splat(1), x))                                                     \
    X(silu, times_sigmoid(x, x))                                                                   \
    X(gelu, vec_gelu(x))                                                                           \
    X(gelu_tanh, times_sigmoid(x, x * POLYNOMIAL(x * x, 0.0713548163F, 1.59576912F)))              \
    X(hardswish, x * relu6_of_plus3(x) * (1.0F / 6))                                               \
    X(hardsigmoid, relu6_of_plus3(x) * (1.0F / 6))                                                 \
    X(mish, vec_mish(x))                                                                           \
    X(isnan, truth(x != x))                                                                        \
    X(isinf, truth(vec_abs(x) == INFINITY))                                                        \
    X(to_bool, truth(x != 0))

#define LIBM_UNARY(X)                                                                              \
    X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sin) X(cos) X(tan) X(asin) X(acos)         \
    X(atan) X(sinh) X(cosh) X(asinh) X(acosh) X(atanh) X(erfc) X(softplus)

/* Name, number of operands, and result. */
#define VECTOR_OTHER(X)                                                                            \
    X(add, 2, a + b)                                                                               \
    X(sub, 2, a - b)                                                                               \
    X(mul, 2, a * b)                                                                               \
    X(div, 2, a / b)                                                                               \
    X(max, 2, vec_maximum(a, b))                                                                   \
    X(min, 2, vec_minimum(a, b))                                                                   \
    X(and, 2, a * b)                                                                               \
    X(or, 2, vec_max(a, b))                                                                        \
    X(xor, 2, truth(a != b))                                                                       \
    X(eq, 2, truth(a == b))                                                                        \
    X(ne, 2, truth(a != b))                                                                        \
    X(lt, 2, truth(a < b))                                                                         \
    X(le, 2, truth(a <= b))                                                                        \
    X(gt, 2, truth(a > b))                                                                         \
    X(ge, 2, truth(a >= b))                                                                        \
    X(select, 3, vec_select(a != 0, b, c))
/* clang-format on */

/* tanh(log(1 + e)) is n / (n + 2), for n = e * (e + 2). */
INLINE Vec vec_mish(Vec x) {
    Vec e = vec_exp(vec_min(vec_splat(20), x)), n = e * (e + 2);
    return x * (n / (n + 2));
}

static float softplusf(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

/* Several vectors at a time, since a polynomial's steps wait on each other. */
enum { GROUP = 4 };
#define DEFINE_VECTOR_UNARY(name, result)                                                          \
    INLINE Vec name##_of(Vec x) {                                                                  \
        return result;                                                                             \
    }                                                                                              \
    static void float_##name(float *to, const float *from, int64_t count) {                        \
        assert(are_same_or_apart(to, from, count));                                                \
        int64_t i = 0;                                                                             \
        for (; count - i >= (int64_t)GROUP * LANES; i += (int64_t)GROUP * LANES) {                 \
            Vec y[GROUP];                                                                          \
            UNROLL for (int64_t j = 0; j < GROUP; j++) y[j] =                                      \
                name##_of(vec_load(from + i + j * LANES));                                         \
            UNROLL for (int64_t j = 0; j < GROUP; j++) vec_store(to + i + j * LANES, y[j]);        \
        }                                                                                          \
        for (; i < count; i += LANES) {                                                            \
            int64_t part = count - i < LANES ? count - i : LANES;                                  \
            vec_store_part(to + i, name##_of(vec_load_some(from + i, part)), part);                \
        }                                                                                          \
    }
VECTOR_UNARY(DEFINE_VECTOR_UNARY)

#define DEFINE_LIBM_UNARY(name)                                                                    \
    static void float_##name(float *to, const float *from, int64_t count) {                        \
        assert(are_same_or_apart(to, from, count));                                                \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = name##f(from[i]);                                                              \
    }
LIBM_UNARY(DEFINE_LIBM_UNARY)

#define DEFINE_VECTOR_OTHER(name, arity, result)                                                   \
    INLINE Vec name##_of(Vec a, Vec b, __attribute__((unused)) Vec c) {                            \
        return result;                                                                             \
    }                                                                                              \
    static void float_##name(void *to, const void *const *operands, int64_t count) {               \
        const float *a = operands[0], *b = operands[1], *c = operands[(arity)-1];                  \
        assert(are_same_or_apart(to, a, count) && are_same_or_apart(to, b, count));                \
        int64_t i = 0;                                                                             \
        _Pragma("GCC unroll 2") for (; i + LANES <= count; i += LANES) vec_store(                  \
            (float *)to + i, name##_of(vec_load(a + i), vec_load(b + i), vec_load(c + i)));        \
        int64_t part = count - i;                                                                  \
        if (part)                                                                                  \
            vec_store_part((float *)to + i,                                                        \
                           name##_of(vec_load_part(a + i, part), vec_load_part(b + i, part),       \
                                     vec_load_part(c + i, part)),                                  \
                           part);                                                                  \
    }
VECTOR_OTHER(DEFINE_VECTOR_OTHER)

/* ---- Rows that are plain loops ---- */

#define DEFINE_LOOP(name, To, From, arity, result)                                                 \
    INLINE To name##_of(From a, __attribute__((unused)) From b) {                                  \
        return (To)(result);                                                                       \
    }                                                                                              \
    static void name(void *to, const void *const *operands, int64_t count) {                       \
        const From *a = operands[0], *b = operands[(arity)-1];                                     \
        assert(count >= 0);                                                                        \
        for (int64_t i = 0; i < count; i++)                                                        \
            ((To *)to)[i] = name##_of(a[i], b[i]);                                                 \
    }

/* Whole blocks come first, since the compiler vectorizes loops of a known length. */
enum { BLOCK = 32 };
#define DEFINE_CAST(name, To, From, result)                                                        \
    INLINE void name##_block(To *restrict to, const From *restrict from, int64_t count) {          \
        for (int64_t i = 0; i < count; i++) {                                                      \
            From a = from[i];                                                                      \
            to[i] = (To)(result);                                                                  \
        }                                                                                          \
    }                                                                                              \
    static void name(void *to, const void *const *operands, int64_t count) {                       \
        const From *from = operands[0];                                                            \
        assert(to != from || !count);                                                              \
        int64_t i = 0;                                                                             \
        for (; i + BLOCK <= count; i += BLOCK)                                                     \
            name##_block((To *)to + i, from + i, BLOCK);                                           \
        name##_block((To *)to + i, from + i, count - i);                                           \
    }

DEFINE_LOOP(float_pow, float, float, 2, powf(a, b))
DEFINE_LOOP(float_atan2, float, float, 2, atan2f(a, b))
DEFINE_LOOP(float_fmod, float, float, 2, fmodf(a, b))
/* What does not fit gives what x86 gives PyTorch. */
DEFINE_LOOP(float_to_integer, int64_t, float, 1, fabsf(a) < 0x1p63F ? (int64_t)a : INT64_MIN)

/* Divisors are known to be positive. */
/* clang-format off */
#define INTEGER(X)                                                                                 \
    X(abs, int64_t, 1, a < 0 ? -(uint64_t)a : (uint64_t)a)                                         \
    X(neg, int64_t, 1, -(uint64_t)a)                                                               \
    X(sign, int64_t, 1, (a > 0) - (a < 0))                                                         \
    X(not, int64_t, 1, ~a)                                                                         \
    X(to_bool, float, 1, a != 0)                                                                   \
    X(to_float, float, 1, a)                                                                       \
    X(add, int64_t, 2, (uint64_t)a + (uint64_t)b)                                                  \
    X(sub, int64_t, 2, (uint64_t)a - (uint64_t)b)                                                  \
    X(mul, int64_t, 2, (uint64_t)a * (uint64_t)b)                                                  \
    X(div_trunc, int64_t, 2, a / b)                                                                \
    X(div_floor, int64_t, 2, a / b - (a % b < 0))                                                  \
    X(fmod, int64_t, 2, a % b)                                                                     \
    X(remainder, int64_t, 2, a % b + (a % b < 0 ? b : 0))                                          \
    X(max, int64_t, 2, a > b ? a : b)                                                              \
    X(min, int64_t, 2, a < b ? a : b)                                                              \
    X(and, int64_t, 2, a & b)                                                                      \
    X(or, int64_t, 2, a | b)                                                                       \
    X(xor, int64_t, 2, a ^ b)                                                                      \
    X(eq, float, 2, a == b)                                                                        \
    X(ne, float, 2, a != b)                                                                        \
    X(lt, float, 2, a < b)                                                                         \
    X(le, float, 2, a <= b)                                                                        \
    X(gt, float, 2, a > b)                                                                         \
    X(ge, float, 2, a >= b)
/* clang-format on */
#define DEFINE_INTEGER(name, To, arity, result)                                                    \
    DEFINE_LOOP(integer_##name, To, int64_t, arity, result)
INTEGER(DEFINE_INTEGER)

static void integer_select(void *to, const void *const *operands, int64_t count) {
    assert(count >= 0);
    const float *condition = operands[0];
    const int64_t *a = operands[1], *b = operands[2];
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)to)[i] = condition[i] != 0 ? a[i] : b[i];
}

/* ---- Between stored and wide elements ---- */

/* Drops `count` low bits, rounding ties to even. */
INLINE uint32_t round_off(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

INLINE uint32_t f16_of(float x) {
    float size = fabsf(x);
    /* Adding 0.5 rounds to a multiple of 2^-24, the step between subnormals. */
    uint32_t subnormal = float_bits(size + 0.5F) - float_bits(0.5F);
    uint32_t normal = round_off(float_bits(size) - (112U << 23), 13);
    uint32_t finite = size < 0x1p-14F ? subnormal : normal;
    return (float_bits(x) >> 16 & 0x8000) | (size < 0x1p16F ? finite : isnan(x) ? 0x7e00 : 0x7c00);
}

static void widen_f16(void *to, const void *const *operands, int64_t count) {
    assert(to != operands[0] || !count);
    const uint16_t *from = operands[0];
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store((float *)to + i, vec_load_f16(from + i));
    uint16_t rest[LANES] = {0};
    memcpy(rest, from + i, (size_t)(count - i) * sizeof *from);
    vec_store_part((float *)to + i, vec_load_f16(rest), count - i);
}

#ifdef KERNELS_AVX2
DEFINE_CAST(narrow_f16_slowly, uint16_t, float, f16_of(a))
static void narrow_f16(void *to, const void *const *operands, int64_t count) {
    assert(to != operands[0] || !count);
    const float *from = operands[0];
    uint16_t *halves = to;
    for (; count >= LANES; count -= LANES, from += LANES, halves += LANES)
        _mm_storeu_si128((__m128i *)halves,
                         _mm256_cvtps_ph(vec_load(from), _MM_FROUND_TO_NEAREST_INT));
    narrow_f16_slowly(halves, (const void *[]){from}, count);
}
#else
DEFINE_CAST(narrow_f16, uint16_t, float, f16_of(a))
#endif

DEFINE_CAST(widen_bf16, float, uint16_t, float_from_bits((uint32_t)a << 16))
DEFINE_CAST(narrow_bf16, uint16_t, float, a != a ? 0x7fc0 : round_off(float_bits(a), 16))
DEFINE_CAST(widen_bool, float, uint8_t, (int32_t)(a < 1 ? a : 1))
DEFINE_CAST(narrow_bool, uint8_t, float, a != 0)
DEFINE_CAST(widen_i8, int64_t, int8_t, a)
DEFINE_CAST(widen_u8, int64_t, uint8_t, a)
DEFINE_CAST(widen_i16, int64_t, int16_t, a)
DEFINE_CAST(widen_u16, int64_t, uint16_t, a)
DEFINE_CAST(widen_i32, int64_t, int32_t, a)
DEFINE_CAST(narrow_8, uint8_t, int64_t, a)
DEFINE_CAST(narrow_16, uint16_t, int64_t, a)
DEFINE_CAST(narrow_32, uint32_t, int64_t, a)

#define ONE_FLOAT(name) {#name, NULL, float_##name},
#define UNARY_ROW(name, result) {#name, NULL, float_##name},
#define FLOAT_ROW(name, ...) {#name, float_##name, NULL},
#define INTEGER_ROW(name, ...) {#name, integer_##name, NULL},

/* clang-format off */
static const NamedRow floats[] = {
    VECTOR_OTHER(FLOAT_ROW) VECTOR_UNARY(UNARY_ROW) LIBM_UNARY(ONE_FLOAT)
    FLOAT_ROW(pow, ) FLOAT_ROW(atan2, ) FLOAT_ROW(fmod, ) FLOAT_ROW(to_integer, ) {0},
};
static const NamedRow integers[] = {INTEGER(INTEGER_ROW) INTEGER_ROW(select, ) {0}};

const ElementwiseKernels ISA_NAME(elementwise_kernels) = {
    .floats = floats,
    .integers = integers,
    .widen = {[RUSH_F16] = widen_f16, [RUSH_BF16] = widen_bf16, [RUSH_BOOL] = widen_bool,
              [RUSH_I8] = widen_i8, [RUSH_U8] = widen_u8, [RUSH_I16] = widen_i16,
              [RUSH_U16] = widen_u16, [RUSH_I32] = widen_i32},
    .narrow = {[RUSH_F16] = narrow_f16, [RUSH_BF16] = narrow_bf16, [RUSH_BOOL] = narrow_bool,
               [RUSH_I8] = narrow_8, [RUSH_U8] = narrow_8, [RUSH_I16] = narrow_16,
               [RUSH_U16] = narrow_16, [RUSH_I32] = narrow_32},
};
/* clang-format on */
