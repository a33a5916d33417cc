/* Sums of products of small unsigned weights and signed bytes. Each lane is a column.
 *
 * dots_add adds to each lane the products of its four bytes with the four signed bytes of `x`.
 * Without dot instructions, each half of a lane takes two of them, and wraps around. The caller
 * sees to it that the true sums fit 16 bits, so they are widened only once, by dots_times. That
 * multiplies each lane's total by a factor from dots_factor. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#ifdef HAS_VEC_DOT
typedef VecInt NarrowDots;
#else
typedef uint16_t NarrowDots __attribute__((vector_size(4 * LANES)));
#endif

#if defined HAS_VEC_DOT

INLINE NarrowDots dots_add(NarrowDots sums, VecBits weights, VecInt x) {
    return vec_dot(sums, (VecInt)weights, x);
}

#elif defined KERNELS_AVX2

INLINE NarrowDots dots_add(NarrowDots sums, VecBits weights, VecInt x) {
    sums += (NarrowDots)_mm256_maddubs_epi16((__m256i)weights, (__m256i)x);
    VEC_PIN(sums); /* or the compiler finds all the products first, and spills them */
    return sums;
}

#elif defined __wasm_relaxed_simd__

/* It is exact, since the weights have at most 7 bits. */
INLINE NarrowDots dots_add(NarrowDots sums, VecBits weights, VecInt x) {
    return sums + (NarrowDots)wasm_i16x8_relaxed_dot_i8x16_i7x16(x, (v128_t)weights);
}

#else

INLINE NarrowDots dots_add(NarrowDots sums, VecBits weights, VecInt x) {
    typedef int16_t Signed __attribute__((vector_size(4 * LANES)));
    NarrowDots pairs = (NarrowDots)weights, even = (NarrowDots)((Signed)((VecBits)x << 8) >> 8),
               odd = (NarrowDots)((Signed)x >> 8);
    return sums + (pairs & 255) * even + (pairs >> 8) * odd;
}

#endif

#if defined KERNELS_AVX2 && !defined HAS_VEC_DOT

INLINE VecInt dots_factor(VecInt factor) {
    return (VecInt)_mm256_blend_epi16((__m256i)factor, (__m256i)((VecBits)factor << 16), 0xaa);
}

INLINE VecInt dots_times(NarrowDots sums, VecInt factor) {
    return (VecInt)_mm256_madd_epi16((__m256i)sums, (__m256i)factor);
}

#elif defined __wasm__

INLINE VecInt dots_factor(VecInt factor) {
    return (VecInt)((VecBits)factor << 16) | (factor & 0xffff);
}

INLINE VecInt dots_times(NarrowDots sums, VecInt factor) {
    return wasm_i32x4_dot_i16x8((v128_t)sums, factor);
}

#else

INLINE VecInt dots_factor(VecInt factor) {
    return factor;
}

INLINE VecInt dots_times(NarrowDots sums, VecInt factor) {
#ifdef HAS_VEC_DOT
    return sums * factor;
#else
    return (((VecInt)((VecBits)sums << 16) >> 16) + ((VecInt)sums >> 16)) * factor;
#endif
}

#endif

INLINE VecInt dots_total(NarrowDots sums) {
    return dots_times(sums, dots_factor((VecInt){0} + 1));
}
