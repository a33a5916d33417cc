#include "backends/cpu/kernels/reduce/totals.h"

#include "backends/cpu/kernels/isa.h"

/* The totals in a vector; the vectors that a fold keeps side by side; the elements of a cast. */
enum { SLOTS = LANES / 2, WIDTH = 4, CAST_BLOCK = 32 };

typedef int64_t VecTotal __attribute__((vector_size(4 * LANES)));
typedef uint64_t VecWrapping __attribute__((vector_size(4 * LANES)));
typedef double VecReal __attribute__((vector_size(4 * LANES)));

INLINE VecTotal totals_load(const Total *from) {
    return (VecTotal)ints_load(from);
}

INLINE void totals_store(Total *to, VecTotal x) {
    ints_store(to, (VecInt)x);
}

INLINE VecTotal pick(VecTotal mask, VecTotal a, VecTotal b) {
    return (mask & a) | (~mask & b);
}

/* Where x is more extreme than `best`. */
INLINE VecTotal beats(bool real, TotalKind kind, VecTotal x, VecTotal best) {
    if (!real)
        return kind == TOTAL_MAX ? x > best : x < best;
    VecReal a = (VecReal)x, b = (VecReal)best;
    /* NOLINTNEXTLINE(misc-redundant-expression) */
    return ~((kind == TOTAL_MAX ? a <= b : a >= b) | (b != b));
}

INLINE VecTotal combine(bool real, TotalKind kind, VecTotal total, VecTotal x) {
    if (kind == TOTAL_SUM)
        return real ? (VecTotal)((VecReal)total + (VecReal)x)
                    : (VecTotal)((VecWrapping)total + (VecWrapping)x);
    if (kind == TOTAL_PROD)
        return real ? (VecTotal)((VecReal)total * (VecReal)x)
                    : (VecTotal)((VecWrapping)total * (VecWrapping)x);
    return pick(beats(real, kind, x, total), x, total);
}

INLINE double combine_reals(TotalKind kind, double total, double x) {
    if (kind == TOTAL_SUM || kind == TOTAL_PROD)
        return kind == TOTAL_SUM ? total + x : total * x;
    if (isnan(total))
        return total;
    return (kind == TOTAL_MAX ? total > x : total < x) ? total : x;
}

INLINE int64_t combine_integers(TotalKind kind, int64_t total, int64_t x) {
    if (kind == TOTAL_SUM || kind == TOTAL_PROD)
        return (int64_t)(kind == TOTAL_SUM ? (uint64_t)total + (uint64_t)x
                                           : (uint64_t)total * (uint64_t)x);
    return kind == TOTAL_MAX ? max_int(total, x) : min_int(total, x);
}

/* `to` may be NULL. */
INLINE void run(bool real, TotalKind kind, Total *total, Total *to, const Total *x, int64_t count) {
    double number = total->real;
    int64_t integer = total->integer;
    for (int64_t i = 0; i < count; i++) {
        if (real)
            number = combine_reals(kind, number, x[i].real);
        else
            integer = combine_integers(kind, integer, x[i].integer);
        if (to)
            to[i] = real ? (Total){.real = number} : (Total){.integer = integer};
    }
    *total = real ? (Total){.real = number} : (Total){.integer = integer};
}

INLINE void fold(bool real, TotalKind kind, Total *total, const Total *x, int64_t count) {
    assert(count >= 0);
    const int64_t block = (int64_t)WIDTH * SLOTS;
    int64_t i = 0;
    if (count >= block) {
        VecTotal parts[WIDTH];
        UNROLL for (int64_t j = 0; j < WIDTH; j++) parts[j] = totals_load(x + j * SLOTS);
        for (i = block; i + block <= count; i += block) {
            UNROLL for (int64_t j = 0; j < WIDTH; j++) parts[j] =
                combine(real, kind, parts[j], totals_load(x + i + j * SLOTS));
        }
        UNROLL for (int j = 1; j < WIDTH; j++) parts[0] = combine(real, kind, parts[0], parts[j]);
        Total slots[SLOTS];
        totals_store(slots, parts[0]);
        run(real, kind, total, NULL, slots, SLOTS);
    }
    run(real, kind, total, NULL, x + i, count - i);
}

INLINE void merge(bool real, TotalKind kind, Total *totals, const Total *x, int64_t count) {
    for (int64_t i = 0; i < count; i += SLOTS)
        totals_store(totals + i, combine(real, kind, totals_load(totals + i), totals_load(x + i)));
}

INLINE void compete(bool real, TotalKind kind, Total *totals, Total *positions, const Total *x,
                    int64_t count, int64_t position) {
    for (int64_t i = 0; i < count; i += SLOTS) {
        VecTotal best = totals_load(totals + i), next = totals_load(x + i);
        VecTotal wins = beats(real, kind, next, best);
        totals_store(totals + i, pick(wins, next, best));
        totals_store(positions + i,
                     pick(wins, (VecTotal){0} + position, totals_load(positions + i)));
    }
}

#define DEFINE_TOTAL(name, real, kind)                                                             \
    static void name##_fold(Total *total, const Total *x, int64_t count) {                         \
        fold(real, kind, total, x, count);                                                         \
    }                                                                                              \
    static void name##_run(Total *total, Total *to, const Total *x, int64_t count) {               \
        run(real, kind, total, to, x, count);                                                      \
    }                                                                                              \
    static void name##_merge(Total *totals, const Total *x, int64_t count) {                       \
        merge(real, kind, totals, x, count);                                                       \
    }
#define DEFINE_EXTREME(name, real, kind)                                                           \
    DEFINE_TOTAL(name, real, kind)                                                                 \
    static void name##_compete(Total *totals, Total *positions, const Total *x, int64_t count,     \
                               int64_t position) {                                                 \
        compete(real, kind, totals, positions, x, count, position);                                \
    }
DEFINE_TOTAL(integer_sum, false, TOTAL_SUM)
DEFINE_TOTAL(integer_prod, false, TOTAL_PROD)
DEFINE_EXTREME(integer_max, false, TOTAL_MAX)
DEFINE_EXTREME(integer_min, false, TOTAL_MIN)
DEFINE_TOTAL(real_sum, true, TOTAL_SUM)
DEFINE_TOTAL(real_prod, true, TOTAL_PROD)
DEFINE_EXTREME(real_max, true, TOTAL_MAX)
DEFINE_EXTREME(real_min, true, TOTAL_MIN)

/* ---- Casts ---- */

/* The compiler makes vectors of a loop whose count is constant. */
/* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse) */
#define DEFINE_LOAD(name, Wide, Stored, value)                                                     \
    static void name(void *restrict totals, const void *restrict from, int64_t stride,             \
                     int64_t count) {                                                              \
        Wide *to = totals;                                                                         \
        const Stored *x = from;                                                                    \
        for (; stride == 1 && count >= CAST_BLOCK; count -= CAST_BLOCK) {                          \
            for (int i = 0; i < CAST_BLOCK; i++)                                                   \
                to[i] = value(x[i]);                                                               \
            to += CAST_BLOCK;                                                                      \
            x += CAST_BLOCK;                                                                       \
        }                                                                                          \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = value(x[i * stride]);                                                          \
    }
#define DEFINE_STORE(name, Stored, Wide, value)                                                    \
    static void name(void *restrict target, int64_t stride, const Total *restrict totals,          \
                     int64_t count) {                                                              \
        Stored *to = target;                                                                       \
        const Wide *x = (const Wide *)totals;                                                      \
        for (; stride == 1 && count >= CAST_BLOCK; count -= CAST_BLOCK) {                          \
            for (int i = 0; i < CAST_BLOCK; i++)                                                   \
                to[i] = (Stored)value(x[i]);                                                       \
            to += CAST_BLOCK;                                                                      \
            x += CAST_BLOCK;                                                                       \
        }                                                                                          \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i * stride] = (Stored)value(x[i]);                                                  \
    }
#define ITSELF(x) (x)
#define TRUTH(x) ((x) != 0)
DEFINE_LOAD(integer_of_bool, int64_t, uint8_t, TRUTH)
DEFINE_LOAD(integer_of_i8, int64_t, int8_t, ITSELF)
DEFINE_LOAD(integer_of_u8, int64_t, uint8_t, ITSELF)
DEFINE_LOAD(integer_of_i16, int64_t, int16_t, ITSELF)
DEFINE_LOAD(integer_of_u16, int64_t, uint16_t, ITSELF)
DEFINE_LOAD(integer_of_i32, int64_t, int32_t, ITSELF)
DEFINE_LOAD(copy_in, int64_t, int64_t, ITSELF)
DEFINE_LOAD(real_of_bool, double, uint8_t, TRUTH)
DEFINE_LOAD(real_of_u8, double, uint8_t, ITSELF)
DEFINE_LOAD(real_of_f32, double, float, ITSELF)
DEFINE_STORE(store_bool, uint8_t, int64_t, TRUTH)
DEFINE_STORE(store_8, uint8_t, int64_t, ITSELF)
DEFINE_STORE(store_16, uint16_t, int64_t, ITSELF)
DEFINE_STORE(store_32, uint32_t, int64_t, ITSELF)
DEFINE_STORE(copy_out, int64_t, int64_t, ITSELF)
DEFINE_STORE(store_f32, float, double, ITSELF)
/* NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse) */

INLINE void load_halves(double *to, const uint16_t *x, int64_t stride, int64_t count, bool brain) {
    for (int64_t i = 0; i < count; i += LANES) {
        float floats[LANES];
        if (stride == 1 && i + LANES <= count) {
            vec_store(floats, brain ? vec_load_bf16(x + i) : vec_load_f16(x + i));
            for (int j = 0; j < LANES; j++)
                to[i + j] = floats[j];
            continue;
        }
        uint16_t halves[LANES] = {0};
        int64_t part = min_int(LANES, count - i);
        for (int64_t j = 0; j < part; j++)
            halves[j] = x[(i + j) * stride];
        vec_store(floats, brain ? vec_load_bf16(halves) : vec_load_f16(halves));
        for (int64_t j = 0; j < part; j++)
            to[i + j] = floats[j];
    }
}

static void real_of_f16(void *totals, const void *from, int64_t stride, int64_t count) {
    load_halves(totals, from, stride, count, false);
}

static void real_of_bf16(void *totals, const void *from, int64_t stride, int64_t count) {
    load_halves(totals, from, stride, count, true);
}

#define FUNCTIONS(name) .fold = name##_fold, .run = name##_run, .merge = name##_merge

const TotalKernels ISA_NAME(total_kernels) = {
    .totalers = {{{{.integer = 0}, FUNCTIONS(integer_sum)},
                  {{.integer = 1}, FUNCTIONS(integer_prod)},
                  {{.integer = INT64_MIN}, FUNCTIONS(integer_max), integer_max_compete},
                  {{.integer = INT64_MAX}, FUNCTIONS(integer_min), integer_min_compete}},
                 {{{.real = 0}, FUNCTIONS(real_sum)},
                  {{.real = 1}, FUNCTIONS(real_prod)},
                  {{.real = -INFINITY}, FUNCTIONS(real_max), real_max_compete},
                  {{.real = INFINITY}, FUNCTIONS(real_min), real_min_compete}}},
    .loads = {{[RUSH_BOOL] = integer_of_bool,
               [RUSH_I8] = integer_of_i8,
               [RUSH_U8] = integer_of_u8,
               [RUSH_I16] = integer_of_i16,
               [RUSH_U16] = integer_of_u16,
               [RUSH_I32] = integer_of_i32,
               [RUSH_I64] = copy_in},
              {[RUSH_BOOL] = real_of_bool,
               [RUSH_U8] = real_of_u8,
               [RUSH_F16] = real_of_f16,
               [RUSH_BF16] = real_of_bf16,
               [RUSH_F32] = real_of_f32,
               [RUSH_F64] = copy_in}},
    .stores = {[RUSH_BOOL] = store_bool,
               [RUSH_I8] = store_8,
               [RUSH_U8] = store_8,
               [RUSH_I16] = store_16,
               [RUSH_U16] = store_16,
               [RUSH_I32] = store_32,
               [RUSH_I64] = copy_out,
               [RUSH_F32] = store_f32,
               [RUSH_F64] = copy_out},
};
