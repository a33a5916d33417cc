/* Rounds floats to 16 bits. */
#pragma once

#include "backends/cpu/kernels/vec_math.h"
#include "base/bits.h"

#include <math.h>

#if defined KERNELS_AVX512
#include "backends/cpu/kernels/avx512/halves.h"
#elif defined KERNELS_AVX2
#include "backends/cpu/kernels/avx2/halves.h"
#elif defined __aarch64__
#include "backends/cpu/kernels/neon/halves.h"
#endif

/* Drops `count` low bits, rounding ties to even. */
INLINE uint32_t round_off(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

INLINE uint32_t f16_of(float x) {
    float size = fabsf(x);
    /* Adding 0.5 rounds to a multiple of 2^-24, the step between subnormals. */
    uint32_t subnormal = float_bits(size + 0.5F) - float_bits(0.5F);
    uint32_t normal = round_off(float_bits(size) - (112U << 23), 13);
    uint32_t finite = size < 0x1p-14F ? subnormal : normal;
    return (float_bits(x) >> 16 & 0x8000) | (size < 0x1p16F ? finite : isnan(x) ? 0x7e00 : 0x7c00);
}

#ifndef HAS_VEC_STORE_F16
INLINE void vec_store_f16(uint16_t *to, Vec x) {
    for (int i = 0; i < LANES; i++)
        to[i] = (uint16_t)f16_of(x[i]);
}
#endif

/* The nearest float that each type has. */
INLINE Vec vec_round_f16(Vec x) {
    uint16_t halves[LANES];
    vec_store_f16(halves, x);
    return vec_load_f16(halves);
}

INLINE Vec vec_round_bf16(Vec x) {
    typedef uint32_t Words __attribute__((vector_size(sizeof(Vec))));
    Words bits = (Words)x;
    return vec_select(vec_is_nan(x), vec_splat(NAN),
                      (Vec)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000));
}

INLINE void vec_store_bf16(uint16_t *to, Vec x) {
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
    Halves halves = __builtin_convertvector((VecBits)vec_round_bf16(x) >> 16, Halves);
    memcpy(to, &halves, sizeof halves);
}
