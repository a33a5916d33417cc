/* Orthogonal polynomials of float64, by the recurrences of ops/special/polynomials.c. */
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/vec_doubles.h"
#include "ops/special/special.h"

/* A higher degree is left to the operator's own function. */
#define HIGHEST_DEGREE 64

/* clang-format off */
#define RECURRENCES(X)                                                                             \
    X(chebyshev, chebyshev_u, 2 * x * last - before)                                               \
    X(hermite, hermite, 2 * (x * last - k * before))                                               \
    X(laguerre, laguerre, ((2 * k + 1 - x) * last - k * before) / (k + 1))                         \
    X(legendre, legendre, ((2 * k + 1) * x * last - k * before) / (k + 1))
/* clang-format on */

#define DEFINE_RECURRENCE(kind, function, next)                                                    \
    static void double_##kind(void *to, const void *const *operands, int64_t count) {              \
        const double *xs = operands[0], *degrees = operands[1];                                    \
        assert(count == 0 || (to != xs && to != degrees));                                         \
        for (int64_t i = 0; i < count; i += DOUBLE_LANES) {                                        \
            Doubles x = doubles_load_some(xs + i, count - i), before = {0};                        \
            Doubles degree = doubles_load_some(degrees + i, count - i);                            \
            Doubles last = DOUBLES_SELECT(degree > -1, doubles_splat(1), before);                  \
            for (int n = 0; n < HIGHEST_DEGREE && vec_any((VecInt)(degree >= n + 1.0)); n++) {     \
                __attribute__((unused)) double k = n;                                              \
                Doubles value = DOUBLES_SELECT(degree >= n + 1.0, next, last);                     \
                before = last;                                                                     \
                last = value;                                                                      \
            }                                                                                      \
            if (vec_any((VecInt)(degree > HIGHEST_DEGREE)))                                        \
                for (int j = 0; j < DOUBLE_LANES; j++)                                             \
                    last[j] = function(x[j], degree[j]);                                           \
            doubles_store_some((double *)to + i, last, count - i);                                 \
        }                                                                                          \
    }
RECURRENCES(DEFINE_RECURRENCE)

#define ROW(kind, ...) {#kind, double_##kind, NULL},
static const NamedRow rows[] = {RECURRENCES(ROW){0}};

const KindKernels ISA_NAME(polynomial_rows) = {{[RUSH_F64] = rows}};
