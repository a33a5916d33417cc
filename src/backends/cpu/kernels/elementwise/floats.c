/* Arithmetic, comparisons and the common activations, on float32. */
#include "backends/cpu/kernels/elementwise/halves.h"
#include "backends/cpu/kernels/elementwise/loops.h"
#include "backends/cpu/kernels/vec_math.h"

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
    X(floor, vec_floor(x))                                                                         \
    X(ceil, -vec_floor(-x))                                                                        \
    X(round, vec_round(x))                                                                         \
    X(round_f16, vec_round_f16(x))                                                                 \
    X(round_bf16, vec_round_bf16(x))                                                               \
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
    X(mish, vec_mish(x))

#define VECTOR_BINARY(X)                                                                           \
    X(add, a + b)                                                                                  \
    X(sub, a - b)                                                                                  \
    X(mul, a * b)                                                                                  \
    X(div, a / b)                                                                                  \
    X(div_trunc, trunc_of(a / b))                                                                  \
    X(max, vec_maximum(a, b))                                                                      \
    X(min, vec_minimum(a, b))

/* What a chain makes of several rows. The bounds of `between` are not NaN. */
#define VECTOR_FUSED(X)                                                                            \
    X(between, 3, vec_clamp(a, b, c))                                                              \
    X(mul_add, 3, a * b + c)                                                                       \
    X(leaky, 3, vec_select(a > b, a, a * c))                                                       \
    X(select_eq, 4, vec_select(a == b, c, d))                                                      \
    X(select_ne, 4, vec_select(a != b, c, d))                                                      \
    X(select_lt, 4, vec_select(a < b, c, d))                                                       \
    X(select_le, 4, vec_select(a <= b, c, d))                                                      \
    X(select_gt, 4, vec_select(a > b, c, d))                                                       \
    X(select_ge, 4, vec_select(a >= b, c, d))

#define TESTS(X)                                                                                   \
    COMPARISONS(X, float, float)                                                                   \
    X(float, float, isnan, uint8_t, 1, a != a)                                                     \
    X(float, float, isinf, uint8_t, 1, fabsf(a) == INFINITY)
/* clang-format on */

/* tanh(log(1 + e)) is n / (n + 2), for n = e * (e + 2). */
INLINE Vec vec_mish(Vec x) {
    Vec e = vec_exp(vec_min(vec_splat(20), x)), n = e * (e + 2);
    return x * (n / (n + 2));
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

#define DEFINE_VECTOR_BINARY(name, result)                                                         \
    INLINE Vec name##_of(Vec a, Vec b) {                                                           \
        return result;                                                                             \
    }                                                                                              \
    static void float_##name(void *to, const void *const *operands, int64_t count) {               \
        const float *a = operands[0], *b = operands[1];                                            \
        assert(are_same_or_apart(to, a, count) && are_same_or_apart(to, b, count));                \
        int64_t i = 0;                                                                             \
        _Pragma("GCC unroll 2") for (; i + LANES <= count; i += LANES)                             \
            vec_store((float *)to + i, name##_of(vec_load(a + i), vec_load(b + i)));               \
        int64_t part = count - i;                                                                  \
        if (part)                                                                                  \
            vec_store_part((float *)to + i,                                                        \
                           name##_of(vec_load_part(a + i, part), vec_load_part(b + i, part)),      \
                           part);                                                                  \
    }
VECTOR_BINARY(DEFINE_VECTOR_BINARY)

/* `result` is an expression in a, b, c and d. */
#define DEFINE_FUSED(name, arity, result)                                                          \
    INLINE Vec name##_of(Vec a, Vec b, Vec c, __attribute__((unused)) Vec d) {                     \
        return result;                                                                             \
    }                                                                                              \
    static void float_##name(void *to, const void *const *operands, int64_t count) {               \
        const float *a = operands[0], *b = operands[1], *c = operands[2],                          \
                    *d = operands[(arity) == 4 ? 3 : 0];                                           \
        assert(are_same_or_apart(to, a, count));                                                   \
        int64_t i = 0;                                                                             \
        _Pragma("GCC unroll 2") for (; i + LANES <= count; i += LANES)                             \
            vec_store((float *)to + i, name##_of(vec_load(a + i), vec_load(b + i),                 \
                                                 vec_load(c + i), vec_load(d + i)));               \
        int64_t part = count - i;                                                                  \
        if (part)                                                                                  \
            vec_store_part((float *)to + i,                                                        \
                           name##_of(vec_load_part(a + i, part), vec_load_part(b + i, part),       \
                                     vec_load_part(c + i, part), vec_load_part(d + i, part)),      \
                           part);                                                                  \
    }
VECTOR_FUSED(DEFINE_FUSED)

TESTS(DEFINE_KIND)
DEFINE_SELECT(float, float)

#define UNARY_ROW(name, result) {#name, NULL, float_##name},
#define BINARY_ROW(name, ...) {#name, float_##name, NULL},

/* clang-format off */
static const NamedRow rows[] = {
    VECTOR_BINARY(BINARY_ROW) VECTOR_UNARY(UNARY_ROW) TESTS(KIND_ROW) VECTOR_FUSED(BINARY_ROW)
    BINARY_ROW(select, ) {0},
};
/* clang-format on */

const KindKernels ISA_NAME(float_rows) = {{[RUSH_F32] = rows}};
