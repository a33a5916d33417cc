/* Rounds floats to float16, on AVX-512. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#define HAS_VEC_STORE_F16
INLINE void vec_store_f16(uint16_t *to, Vec x) {
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
