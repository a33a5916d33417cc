/* Row functions that are plain loops, for the compiler to vectorize. That suits the ones that mix
 * widths, as a comparison does. */
#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/isa.h"

/* Whole blocks come first, since the compiler vectorizes loops of a known length. */
enum { BLOCK = sizeof(Vec) };

/* `result` is an expression in a, b and c, of which the last two have the type Other. */
#define DEFINE_LOOP(name, To, First, Other, arity, result)                                         \
    INLINE To name##_of(First a, __attribute__((unused)) Other b,                                  \
                        __attribute__((unused)) Other c) {                                         \
        return (To)(result);                                                                       \
    }                                                                                              \
    INLINE void name##_block(To *restrict to, const First *restrict a, const Other *restrict b,    \
                             const Other *restrict c, int64_t count) {                             \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = name##_of(a[i], b[i], c[i]);                                                   \
    }                                                                                              \
    static void name(void *to, const void *const *operands, int64_t count) {                       \
        const First *a = operands[0];                                                              \
        const Other *b = operands[(arity) > 1], *c = operands[(arity)-1];                          \
        assert(count == 0 || (to != a && to != b && to != c));                                     \
        int64_t i = 0;                                                                             \
        for (; i + BLOCK <= count; i += BLOCK)                                                     \
            name##_block((To *)to + i, a + i, b + i, c + i, BLOCK);                                \
        name##_block((To *)to + i, a + i, b + i, c + i, count - i);                                \
    }

/* A list of kinds has rows X(prefix, Type, kind, To, number of operands, result). */
#define DEFINE_KIND(prefix, Type, kind, To, arity, result)                                         \
    DEFINE_LOOP(prefix##_##kind, To, Type, Type, arity, result)
#define KIND_ROW(prefix, Type, kind, ...) {#kind, prefix##_##kind, NULL},

/* clang-format off */
#define COMPARISONS(X, prefix, Type)                                                               \
    X(prefix, Type, eq, uint8_t, 2, a == b)                                                        \
    X(prefix, Type, ne, uint8_t, 2, a != b)                                                        \
    X(prefix, Type, lt, uint8_t, 2, a < b)                                                         \
    X(prefix, Type, le, uint8_t, 2, a <= b)                                                        \
    X(prefix, Type, gt, uint8_t, 2, a > b)                                                         \
    X(prefix, Type, ge, uint8_t, 2, a >= b)
/* clang-format on */

#define DEFINE_SELECT(prefix, Type) DEFINE_LOOP(prefix##_select, Type, uint8_t, Type, 3, a ? b : c)
