/* Arithmetic on integers and bools, at their own width. Unsigned arithmetic wraps around, as
 * PyTorch's integers do. A type or a kind that is not here is computed in a wider type. */
#include "backends/cpu/kernels/elementwise/loops.h"

/* A double's quotient is exact enough, and unlike an integer's it has a vector instruction. */
INLINE int32_t i32_quotient(int32_t a, int32_t b) {
    uint32_t negates = b == -1; /* for which the least integer's quotient would not fit */
    uint32_t quotient = (uint32_t)(int32_t)((double)a / (b + 2 * (int32_t)negates));
    return (int32_t)((quotient ^ -negates) + negates);
}

INLINE int32_t i32_rest(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a - (uint32_t)i32_quotient(a, b) * (uint32_t)b);
}

INLINE int64_t i64_quotient(int64_t a, int64_t b) {
    return b == -1 ? (int64_t) - (uint64_t)a : a / b;
}

INLINE int64_t i64_rest(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a - (uint64_t)i64_quotient(a, b) * (uint64_t)b);
}

/* 1 if the quotient was rounded up, towards zero. */
#define ROUNDED_UP(prefix) ((prefix##_rest(a, b) != 0) & ((a ^ b) < 0))
#define LAST_BIT(Type) (8 * sizeof(Type) - 1)
/* Its top bit, in every place. AVX2 has no arithmetic shift of 64 bits. */
#define SIGNS(bits) -((bits) >> LAST_BIT(bits))

/* clang-format off */
/* These are the same with a sign and without, so Type has none. */
#define WRAPPING(X, prefix, Type)                                                                  \
    X(prefix, Type, add, Type, 2, a + b)                                                           \
    X(prefix, Type, sub, Type, 2, a - b)                                                           \
    X(prefix, Type, mul, Type, 2, a * b)                                                           \
    X(prefix, Type, and, Type, 2, a & b)                                                           \
    X(prefix, Type, or, Type, 2, a | b)                                                            \
    X(prefix, Type, xor, Type, 2, a ^ b)                                                           \
    X(prefix, Type, neg, Type, 1, -a)                                                              \
    X(prefix, Type, not, Type, 1, ~a)

#define ORDERED(X, prefix, Type)                                                                   \
    COMPARISONS(X, prefix, Type)                                                                   \
    X(prefix, Type, max, Type, 2, a > b ? a : b)                                                   \
    X(prefix, Type, min, Type, 2, a < b ? a : b)

#define WIDE(X, prefix, Type, Bits)                                                                \
    X(prefix, Type, abs, Bits, 1, a < 0 ? -(Bits)a : (Bits)a)                                      \
    X(prefix, Type, sign, Type, 1, (a > 0) - (a < 0))                                              \
    X(prefix, Bits, shift_left, Bits, 2, a << (b & LAST_BIT(Type)) & -(Bits)(b <= LAST_BIT(Type))) \
    X(prefix, Bits, shift_right, Bits, 2, ((a ^ SIGNS(a)) >> (b & LAST_BIT(Type)) & -(Bits)(b <= LAST_BIT(Type))) ^ SIGNS(a)) \
    X(prefix, Type, div_trunc, Type, 2, prefix##_quotient(a, b))                                   \
    X(prefix, Type, div_floor, Type, 2, prefix##_quotient(a, b) - ROUNDED_UP(prefix))              \
    X(prefix, Type, fmod, Type, 2, prefix##_rest(a, b))                                            \
    X(prefix, Type, remainder, Type, 2, prefix##_rest(a, b) + (b & -(Type)ROUNDED_UP(prefix)))

#define U8_KINDS(X) WRAPPING(X, u8, uint8_t) ORDERED(X, u8, uint8_t)
#define I32_KINDS(X) WRAPPING(X, i32, uint32_t) ORDERED(X, i32, int32_t) WIDE(X, i32, int32_t, uint32_t)
#define I64_KINDS(X) WRAPPING(X, i64, uint64_t) ORDERED(X, i64, int64_t) WIDE(X, i64, int64_t, uint64_t)

U8_KINDS(DEFINE_KIND)
ORDERED(DEFINE_KIND, i8, int8_t)
I32_KINDS(DEFINE_KIND)
I64_KINDS(DEFINE_KIND)
DEFINE_SELECT(u8, uint8_t)
DEFINE_SELECT(i32, int32_t)
DEFINE_SELECT(i64, int64_t)
DEFINE_KIND(flag, uint8_t, not, uint8_t, 1, a ^ 1)

static const NamedRow u8_rows[] = {U8_KINDS(KIND_ROW) KIND_ROW(u8, , select, ) {0}};
static const NamedRow i32_rows[] = {I32_KINDS(KIND_ROW) KIND_ROW(i32, , select, ) {0}};
static const NamedRow i64_rows[] = {I64_KINDS(KIND_ROW) KIND_ROW(i64, , select, ) {0}};
static const NamedRow i8_rows[] = {
    WRAPPING(KIND_ROW, u8, ) ORDERED(KIND_ROW, i8, ) KIND_ROW(u8, , select, ) {0},
};
static const NamedRow bool_rows[] = {
    {"add", u8_or, NULL}, {"mul", u8_and, NULL}, {"not", flag_not, NULL},
    {"and", u8_and, NULL}, {"or", u8_or, NULL}, {"xor", u8_xor, NULL},
    ORDERED(KIND_ROW, u8, ) KIND_ROW(u8, , select, ) {0},
};

const KindKernels ISA_NAME(integer_rows) = {{
    [RUSH_BOOL] = bool_rows, [RUSH_I8] = i8_rows, [RUSH_U8] = u8_rows,
    [RUSH_I32] = i32_rows, [RUSH_I64] = i64_rows,
}};
/* clang-format on */
