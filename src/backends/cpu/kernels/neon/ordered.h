/* Product loops for Arm, whose loads and multiplications run in the order in which they are
 * written.
 *
 * A little core waits for any load that comes under three instructions before its use, and a
 * compiler that is free to move loads runs out of registers. `make arm-loops` times the outcome. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#define HAS_ORDERED_LOOPS

INLINE VecInt load_in_order(const void *from) {
    typedef int32_t Unaligned __attribute__((vector_size(16), aligned(1), may_alias));
    return *(const volatile Unaligned *)from;
}

/* By two registers. In LLVM's model of the Cortex-A55 only such a load goes beside a product. */
INLINE VecInt load_at(const void *base, int64_t bytes) {
    VecInt x;
    __asm__ volatile("ldr %q0, [%1, %2]" : "=w"(x) : "r"(base), "r"(bytes) : "memory");
    return x;
}

INLINE VecInt load_along(const void *row, int64_t bytes) {
    return __builtin_constant_p(bytes) ? load_in_order((const char *)row + bytes)
                                       : load_at(row, bytes);
}

/* Adds to `sum` each lane of `weights` times one lane of `x`. */
#define BY_LANE(text, number, sum, weights, x, lane)                                               \
    if ((lane) == (number))                                                                        \
    __asm__ volatile(text "[" #number "]" : "+w"(sum) : "w"(weights), "w"(x))
#define BY_ANY_LANE(text, ...)                                                                     \
    BY_LANE(text, 0, __VA_ARGS__);                                                                 \
    BY_LANE(text, 1, __VA_ARGS__);                                                                 \
    BY_LANE(text, 2, __VA_ARGS__);                                                                 \
    BY_LANE(text, 3, __VA_ARGS__)
#define FLOAT_PRODUCT "fmla %0.4s, %1.4s, %2.s"

/* Some rows, and the weights that they meet: `vectors` for each lane of a row, in lines of `across`
 * vectors, which is also the length of a row of the sums. */
typedef struct LaneTile {
    int rows, vectors, across;
    int64_t offsets[2 * LANES]; /* of the vectors of two lines */
} LaneTile;

/* Make it before the loop. The offsets are hidden, or each would be set anew just before its use.
 */
INLINE LaneTile lane_tile(int rows, int vectors, int across) {
    LaneTile t = {rows, vectors, across, {0}};
    UNROLL for (int i = 0; i < 2 * across; i++) {
        int64_t offset = i * (int64_t)sizeof(VecInt);
        __asm__ volatile("" : "+r"(offset));
        t.offsets[i] = offset;
    }
    return t;
}

enum { MOST_LANE_ROWS = 6, LOAD_LEAD = 3 };

/* Adds the products of a vector of each row, `offset` bytes along it. With 6 rows of 4 vectors that
 * takes all 32 registers. */
#define DEFINE_FOUR_LANES(name, Sum, text)                                                         \
    INLINE void name(const LaneTile t, Sum sums[], const void *const *rows, int64_t offset,        \
                     const void *weights) {                                                        \
        const VecInt *lines[2] = {weights, (const VecInt *)weights + 2 * t.across};                \
        __asm__ volatile("" : "+r"(lines[1])); /* here, long before its use */                     \
        VecInt x[MOST_LANE_ROWS] = {load_along(rows[0], offset)}, next = load_in_order(weights);   \
        UNROLL for (int r = 1; r < LOAD_LEAD; r++) {                                               \
            if (r < t.rows)                                                                        \
                x[r] = load_along(rows[r], offset);                                                \
        }                                                                                          \
        UNROLL for (int turn = 0; turn < LANES * t.vectors; turn++) {                              \
            const VecInt now = next;                                                               \
            const int lane = (turn + 1) / t.vectors, v = (turn + 1) % t.vectors;                   \
            const int fetching_row = turn || t.rows < LOAD_LEAD ? 0 : t.rows - LOAD_LEAD;          \
            UNROLL for (int r = 0; r < t.rows; r++) {                                              \
                if (turn == 0 && r + LOAD_LEAD < t.rows)                                           \
                    x[r + LOAD_LEAD] = load_along(rows[r + LOAD_LEAD], offset);                    \
                if (r == fetching_row && lane < LANES)                                             \
                    next = load_at(lines[lane / 2], t.offsets[lane % 2 * t.across + v]);           \
                BY_ANY_LANE(text, sums[r * t.across + turn % t.vectors], now, x[r],                \
                            turn / t.vectors);                                                     \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_FOUR_LANES(add_four_floats, Vec, FLOAT_PRODUCT)
#ifdef __ARM_FEATURE_DOTPROD
DEFINE_FOUR_LANES(add_four_quads, VecInt, "sdot %0.4s, %1.16b, %2.4b")
#endif

enum { COLUMN_STEPS = 8 };

/* The same where 4 to 6 rows lie side by side, for COLUMN_STEPS of their elements, which are `step`
 * floats apart. Each meets two vectors of the weights, and `across` is 4. */
INLINE void add_columns(const LaneTile t, Vec sums[], const float *x, int64_t step,
                        const float *weights) {
    const int rows = t.rows;
    const float *lines[] = {weights, weights + 8 * LANES}, *sides[] = {x, x + rows - LANES};
    VecInt next[4] = {0};
    UNROLL for (int i = -1; i < COLUMN_STEPS; i++) {
        const VecInt now[4] = {next[0], next[1], next[2], next[3]};
        UNROLL for (int j = 0; j < 2 * rows; j++) {
            if (i + 1 < COLUMN_STEPS && j < 3 + (rows > LANES))
                next[j] = j % 2 == 0
                              ? load_at(lines[(i + 1) / 4], t.offsets[(i + 1) % 4 * 2 + j / 2])
                              : load_at(sides[j / 2], (i + 1) * step * 4);
            if (i < 0 && j == 1) /* while the first loads are under way */
                __asm__ volatile("" : "+r"(lines[1]), "+r"(sides[1]));
            const int r = j / 2;
            if (i >= 0) {
                BY_ANY_LANE(FLOAT_PRODUCT, sums[j], now[j % 2 * 2], now[r < LANES ? 1 : 3],
                            r < LANES ? r : r - (rows - LANES));
            }
        }
    }
}

#ifdef __ARM_FEATURE_MATMUL_INT8

/* Adds two rows times two columns, over a depth of eight. */
INLINE VecInt add_square(VecInt sums, VecInt rows, VecInt columns) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
    return sums;
}

#endif
