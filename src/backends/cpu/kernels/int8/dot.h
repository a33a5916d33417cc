/* Exact dot products of four bytes into each 32-bit lane, for the sets that compile dot/.
 *
 * dots_of(sums)             the Dots that start from these
 * dots_add(dots, quad, w)   adds the four activations at `quad` times each lane's signed weights
 * dots_total(dots)          the sums
 *
 * Activations are unsigned on x86 and signed on Arm: an unsigned one becomes what the set takes by
 * exclusive or with DOT_FLIP. The four bytes after a quad must be readable. */
#pragma once

#include "backends/cpu/kernels/isa.h"

#ifdef __aarch64__
enum { DOT_FLIP = 0x80 };
#else
enum { DOT_FLIP = 0 };
#endif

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
    int8x16_t x = (int8x16_t)ints_splat(quad), w = (int8x16_t)weights;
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
#ifdef __x86_64__
    return vec_dot(dots, ints_splat(quad), weights);
#else
    /* By element, since a load that broadcasts takes a vector unit on Cortex processors. */
    return vdotq_lane_s32(dots, (int8x16_t)weights, vld1_s8(quad), 0);
#endif
}

INLINE VecInt dots_total(Dots dots) {
    return dots;
}

#endif
