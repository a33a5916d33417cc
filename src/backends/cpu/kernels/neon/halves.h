/* Rounds floats to float16, on Arm. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#define HAS_VEC_STORE_F16
INLINE void vec_store_f16(uint16_t *to, Vec x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}
