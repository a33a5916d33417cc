/* Reads a record's elements, whatever their type. */
#pragma once

#include "backends/cpu/kernels/attention/records.h"
#include "backends/cpu/kernels/isa.h"

/* Runs a statement in which `dtype` is a constant. */
#define FOR_RECORD_TYPE(variable, ...)                                                             \
    do {                                                                                           \
        if ((variable) == RUSH_F16) {                                                              \
            const Dtype dtype = RUSH_F16;                                                          \
            __VA_ARGS__;                                                                           \
        } else if ((variable) == RUSH_I8) {                                                        \
            const Dtype dtype = RUSH_I8;                                                           \
            __VA_ARGS__;                                                                           \
        } else if ((variable) == RUSH_BF16) {                                                      \
            const Dtype dtype = RUSH_BF16;                                                         \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            const Dtype dtype = RUSH_F32;                                                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE int64_t element_bytes(Dtype dtype) {
    return dtype == RUSH_F32 ? 4 : dtype == RUSH_I8 ? 1 : 2;
}

INLINE Vec vec_load_i8(const int8_t *from) {
#if defined KERNELS_AVX512
    return vec_from_int((VecInt)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
#elif defined KERNELS_AVX2
    return vec_from_int((VecInt)_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
#else
    VecBits shifts = {24, 16, 8, 0};
    return vec_from_int((VecInt)((VecBits)ints_splat(from) << shifts) >> 24);
#endif
}

/* LANES of them, from `at` on, without the record's scale. */
INLINE Vec record_load(Dtype dtype, const void *record, int64_t at) {
    return dtype == RUSH_F32   ? vec_load((const float *)record + at)
           : dtype == RUSH_I8  ? vec_load_i8((const int8_t *)record + at)
           : dtype == RUSH_F16 ? vec_load_f16((const uint16_t *)record + at)
                               : vec_load_bf16((const uint16_t *)record + at);
}
