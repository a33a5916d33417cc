#include "backends/cpu/lower/indexed/lines.h"

#include <math.h>
#include <string.h>

/* Does `statement` to each `chosen` element of `x`, and that at `other`. */
#define EACH(line, statement)                                                                      \
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {                                  \
        char *chosen =                                                                             \
            x + i * (line).x_step +                                                                \
            wrapped_index(indices + i * (line).index_step, (line).wrap) * (line).stride;           \
        char *other = others + i * (line).other_step;                                              \
        statement;                                                                                 \
    }

/* Defines a MoveLine. Along the last axis of dense tensors, constant steps halve its work. */
#define LINE(name, size, statement)                                                                \
    static void name(const IndexedLine *line, char *x, char *others, const char *indices,          \
                     int64_t count) {                                                              \
        const IndexedLine own = *line;                                                             \
        const IndexedLine dense = {                                                                \
            .other_step = (size), .index_step = sizeof(int64_t), .stride = (size)};                \
        if (memcmp(line, &dense, sizeof dense) == 0)                                               \
            EACH(dense, statement)                                                                 \
        else                                                                                       \
            EACH(own, statement)                                                                   \
    }

#define COPIES(size)                                                                               \
    LINE(read_##size, size, memcpy(other, chosen, size))                                           \
    LINE(write_##size, size, memcpy(chosen, other, size))
COPIES(1)
COPIES(2)
COPIES(4)
COPIES(8)
COPIES(16)

#define MERGE(name, Type, result)                                                                  \
    LINE(name, (int64_t)sizeof(Type), Type held = *(Type *)chosen; Type value = *(Type *)other;    \
         *(Type *)chosen = (result))

/* A NaN is rare, so only it is a branch. Integers are `Unsigned` where they wrap around. */
#define MERGES(name, Type, Unsigned, is_nan)                                                       \
    MERGE(sum_##name, Unsigned, held + value)                                                      \
    MERGE(prod_##name, Unsigned, (held) * (value))                                                 \
    MERGE(max_##name, Type, __builtin_expect(is_nan, 0) ? value : value > held ? value : held)     \
    MERGE(min_##name, Type, __builtin_expect(is_nan, 0) ? value : value < held ? value : held)     \
    static const MoveLine merges_##name[] = {[MERGE_SUM] = sum_##name,                             \
                                             [MERGE_PROD] = prod_##name,                           \
                                             [MERGE_MAX] = max_##name,                             \
                                             [MERGE_MIN] = min_##name};
MERGES(f32, float, float, isnan(value))
MERGES(f64, double, double, isnan(value))
MERGES(i32, int32_t, uint32_t, false)
MERGES(i64, int64_t, uint64_t, false)

MoveLine line_reader(Dtype dtype) {
    static const MoveLine by_size[] = {read_1, read_2, read_4, read_8, read_16};
    return by_size[__builtin_ctzll(rush_dtype_size(dtype))];
}

MoveLine line_writer(Dtype dtype, Merge merge) {
    static const MoveLine by_size[] = {write_1, write_2, write_4, write_8, write_16};
    if (merge == MERGE_SET)
        return by_size[__builtin_ctzll(rush_dtype_size(dtype))];
    switch (dtype) {
    case RUSH_F32:
        return merges_f32[merge];
    case RUSH_F64:
        return merges_f64[merge];
    case RUSH_I32:
        return merges_i32[merge];
    case RUSH_I64:
        return merges_i64[merge];
    default:
        return NULL;
    }
}
