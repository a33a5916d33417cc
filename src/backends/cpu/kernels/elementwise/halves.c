/* Arithmetic on 16-bit floats, which are widened and rounded again in registers. */
#include "backends/cpu/kernels/elementwise/halves.h"
#include "backends/cpu/kernels/elementwise.h"

/* clang-format off */
#define KINDS(X, type)                                                                             \
    X(type, add, 2, a + b)                                                                         \
    X(type, sub, 2, a - b)                                                                         \
    X(type, mul, 2, a * b)                                                                         \
    X(type, div, 2, a / b)                                                                         \
    X(type, max, 2, vec_maximum(a, b))                                                             \
    X(type, min, 2, vec_minimum(a, b))                                                             \
    X(type, sqrt, 1, vec_sqrt(a))
/* clang-format on */

/* What is left over goes through a whole vector on the stack. */
static __attribute__((noinline)) void finish_row(RowFunction row, uint16_t *to, const uint16_t *a,
                                                 const uint16_t *b, int64_t count) {
    uint16_t parts[3][LANES] = {0};
    memcpy(parts[0], a, (size_t)count * sizeof *a);
    memcpy(parts[1], b, (size_t)count * sizeof *b);
    row(parts[2], (const void *[]){parts[0], parts[1]}, LANES);
    memcpy(to, parts[2], (size_t)count * sizeof *to);
}

#define DEFINE_KIND(type, kind, arity, result)                                                     \
    static void type##_##kind(void *to, const void *const *operands, int64_t count) {              \
        const uint16_t *first = operands[0], *second = operands[(arity)-1];                        \
        assert(count == 0 || (to != first && to != second));                                       \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= count; i += LANES) {                                                   \
            Vec a = vec_load_##type(first + i);                                                    \
            __attribute__((unused)) Vec b = vec_load_##type(second + i);                           \
            vec_store_##type((uint16_t *)to + i, result);                                          \
        }                                                                                          \
        if (i < count)                                                                             \
            finish_row(type##_##kind, (uint16_t *)to + i, first + i, second + i, count - i);       \
    }
KINDS(DEFINE_KIND, f16)
KINDS(DEFINE_KIND, bf16)

#define ROW(type, kind, ...) {#kind, type##_##kind, NULL},
static const NamedRow f16_rows[] = {KINDS(ROW, f16){0}}, bf16_rows[] = {KINDS(ROW, bf16){0}};

const KindKernels ISA_NAME(half_rows) = {{[RUSH_F16] = f16_rows, [RUSH_BF16] = bf16_rows}};
