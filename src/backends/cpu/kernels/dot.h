/* Exact dot products of four bytes into each 32-bit lane, for the sets that compile dot/.
 *
 * dots_of(sums)             the Dots that start from these
 * dots_add(dots, quad, w)   adds the four activations at `quad` times each lane's signed weights
 * dots_total(dots)          the sums
 *
 * Activations are unsigned on x86 and signed on Arm: an unsigned one becomes what the set takes by
 * exclusive or with DOT_FLIP. The four bytes after a quad must be readable. */
#ifndef RUSH_BACKENDS_CPU_KERNELS_DOT_H
#define RUSH_BACKENDS_CPU_KERNELS_DOT_H

#include "backends/cpu/kernels/isa.h"

#ifdef __aarch64__
enum { DOT_FLIP = 0x80 };
#else
enum { DOT_FLIP = 0 };
#endif

INLINE VecInt ints_load(const void *from) {
    typedef int32_t Unaligned __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
    return *(const Unaligned *)from;
}

INLINE void ints_store(int32_t *to, VecInt x) {
    typedef int32_t Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
    *(Unaligned *)to = x;
}

INLINE VecInt quad_splat(const void *quad) {
    int32_t x;
    memcpy(&x, quad, sizeof x);
    return x + (VecInt){0};
}

#ifdef KERNELS_NEON

/* Two products of -128 and -128 overflow 16 bits, so each is widened alone. That leaves every sum
 * in two neighbouring lanes. */
typedef struct Dots {
    int32x4_t low, high;
} Dots;

INLINE Dots dots_of(VecInt sums) {
    return (Dots){vzip1q_s32(sums, vdupq_n_s32(0)), vzip2q_s32(sums, vdupq_n_s32(0))};
}

INLINE Dots dots_add(Dots dots, const void *quad, VecInt weights) {
    int8x16_t x = (int8x16_t)quad_splat(quad), w = (int8x16_t)weights;
    return (Dots){vpadalq_s16(dots.low, vmull_s8(vget_low_s8(x), vget_low_s8(w))),
                  vpadalq_s16(dots.high, vmull_high_s8(x, w))};
}

INLINE VecInt dots_total(Dots dots) {
    return vpaddq_s32(dots.low, dots.high);
}

#else

typedef VecInt Dots;

INLINE Dots dots_of(VecInt sums) {
    return sums;
}

INLINE Dots dots_add(Dots dots, const void *quad, VecInt weights) {
#if defined KERNELS_AVX512
    return (Dots)_mm512_dpbusd_epi32((__m512i)dots, (__m512i)quad_splat(quad), (__m512i)weights);
#elif defined KERNELS_AVXVNNI
    return (Dots)_mm256_dpbusd_avx_epi32((__m256i)dots, (__m256i)quad_splat(quad),
                                         (__m256i)weights);
#else
    /* By element, since a load that broadcasts takes a vector unit on Cortex processors. */
    return vdotq_lane_s32(dots, (int8x16_t)weights, vld1_s8(quad), 0);
#endif
}

INLINE VecInt dots_total(Dots dots) {
    return dots;
}

#endif

#endif
