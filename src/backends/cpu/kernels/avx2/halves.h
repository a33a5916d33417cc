/* Rounds floats to float16, with F16C. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#define HAS_VEC_STORE_F16
INLINE void vec_store_f16(uint16_t *to, Vec x) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
