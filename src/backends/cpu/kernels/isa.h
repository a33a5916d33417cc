/* The vector of the instruction set that a kernel is being compiled for: see dispatch.h.
 *
 * Vectors are the compiler's own, so + - * / & | ^ << >> and v[i] work on them, a scalar operand is
 * broadcast, and a comparison gives a VecInt of 0 and -1. This file has what the operators lack. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "base/counts.h"
#include "base/memory.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* The sanitizer takes minutes over a kernel that is spelled out. */
#if defined __SANITIZE_ADDRESS__ || defined RUSH_COMPILE_QUICKLY
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
/* Before a loop with a small constant count, so that the arrays that it indexes are registers. */
#define UNROLL _Pragma("GCC unroll 32")
#endif

/* A set also defines the KERNELS_ macro of the one whose vectors it uses. Every AArch64 processor
 * has NEON, so there even the scalar kernels use it. A WebAssembly module has one set, in the place
 * of the scalar one. */
#if defined KERNELS_AVX512
#include <immintrin.h>
#define LANES 16
#elif defined KERNELS_AVX2
#include <immintrin.h>
#define LANES 8
#elif defined __aarch64__
#include <arm_neon.h>
#define LANES 4
#elif defined __wasm__
#include <wasm_simd128.h>
#define LANES 4
#else
#define LANES 4
#endif

/* For the assertions with which a kernel begins. */
static inline bool is_aligned(const void *memory) {
    return (uintptr_t)memory % MEMORY_ALIGNMENT == 0;
}

static inline bool are_apart(const void *a, const void *b, int64_t bytes) {
    return (uintptr_t)a + bytes <= (uintptr_t)b || (uintptr_t)b + bytes <= (uintptr_t)a;
}

/* A row may be computed in place, but not shifted over itself. */
static inline bool are_same_or_apart(const void *a, const void *b, int64_t floats) {
    return a == b || are_apart(a, b, floats * (int64_t)sizeof(float));
}

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t VecInt __attribute__((vector_size(4 * LANES)));
typedef uint32_t VecBits __attribute__((vector_size(4 * LANES)));

/* No load or store needs alignment. */
INLINE Vec vec_load(const float *from) {
    typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
    return *(const Unaligned *)from;
}

INLINE void vec_store(float *to, Vec x) {
    typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
    *(Unaligned *)to = x;
}

INLINE VecInt ints_load(const void *from) {
    VecInt x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void ints_store(void *to, VecInt x) {
    memcpy(to, &x, sizeof x);
}

/* 32 bits, in every lane. */
INLINE VecInt ints_splat(const void *from) {
#ifdef KERNELS_AVX2
    float bits; /* a float's broadcast needs no vector unit on AMD's processors */
    memcpy(&bits, from, sizeof bits);
    return (VecInt)_mm256_set1_ps(bits);
#else
    int32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (VecInt){0} + bits;
#endif
}

INLINE Vec vec_splat(float x) {
    return x - (Vec){0}; /* unlike adding zero, this keeps the sign of -0 and costs nothing */
}

INLINE Vec vec_from_int(VecInt x) {
    return __builtin_convertvector(x, Vec);
}

INLINE Vec vec_abs(Vec x) {
    return (Vec)((VecInt)x & INT32_MAX);
}

/* Each instruction set defines these:
 *
 * vec_fma(a, b, c)               a * b + c, rounded once where the hardware can
 * vec_select(mask, a, b)         mask ? a : b, for the result of a comparison
 * vec_max(a, b), vec_min(a, b)   b if either is NaN
 * vec_sqrt, vec_floor, vec_round (ties to even), vec_to_int (rounds too; must fit)
 * vec_any(mask)                  whether a comparison held in any lane
 * vec_sum(x)                     of the lanes
 * vec_load_part, vec_store_part  the first `count` <= LANES lanes; the others load as zero
 * vec_load_f16, vec_load_bf16    LANES 16-bit floats
 */
#if defined KERNELS_AVX512
#include "backends/cpu/kernels/avx512/vec.h"
#elif defined KERNELS_AVX2
#include "backends/cpu/kernels/avx2/vec.h"
#elif defined __aarch64__
#include "backends/cpu/kernels/neon/vec.h"
#elif defined __wasm__
#include "backends/cpu/kernels/web/vec.h"
#else
#include "backends/cpu/kernels/scalar/vec.h"
#endif

/* Keeps a value in a register, where the compiler may assume nothing about it. */
#if defined __aarch64__
#define VEC_PIN(x) __asm__ volatile("" : "+w"(x))
#elif defined __x86_64__ && (LANES < 16 || defined __AVX512F__)
#define VEC_PIN(x) __asm__ volatile("" : "+v"(x))
#elif defined __wasm__
#define VEC_PIN(x) __asm__ volatile("" : "+r"(x))
#else
#define VEC_PIN(x) __asm__ volatile("" : "+m"(x))
#endif

/* vec_fma(a, b, sum) for loops that need every register. Left to itself, the compiler moves such
 * sums about and spills them, and loads an operand again for each of its uses. */
INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) {
#ifdef KERNELS_AVX2
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* Bit i is set if a comparison held in lane i. */
INLINE uint32_t vec_bits(VecInt mask) {
#if defined KERNELS_AVX512
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined KERNELS_AVX2
    return _mm256_movemask_ps((Vec)mask);
#elif defined __wasm__
    return wasm_i32x4_bitmask(mask);
#else
    uint32_t bits = 0;
    UNROLL for (int i = 0; i < LANES; i++) bits |= mask[i] & 1U << i;
    return bits;
#endif
}

/* Lane i is x[lanes[i]], which must be in the same half of the vector. */
INLINE Vec vec_pick(Vec x, VecInt lanes) {
#if defined KERNELS_AVX512
    return _mm512_permutexvar_ps((__m512i)lanes, x);
#elif defined KERNELS_AVX2
    return _mm256_permutevar_ps(x, (__m256i)lanes);
#elif defined __aarch64__
    return (Vec)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
#elif defined __wasm__
    return (Vec)wasm_i8x16_swizzle((v128_t)x, lanes * 0x04040404 + 0x03020100);
#else
    return (Vec){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
#endif
}

/* Where HAS_VEC_DOT is defined: adds to each lane the products of its four bytes in `a` with its
 * four signed bytes in `b`. Those in `a` are unsigned on x86, and signed on Arm. */
#if defined KERNELS_AVX512 || defined KERNELS_AVXVNNI || defined __ARM_FEATURE_DOTPROD
#define HAS_VEC_DOT
INLINE VecInt vec_dot(VecInt sums, VecInt a, VecInt b) {
#if defined KERNELS_AVX512
    return (VecInt)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
#elif defined KERNELS_AVXVNNI
    return (VecInt)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
#else
    return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b);
#endif
}
#endif

/* NaN in x passes. */
INLINE Vec vec_clamp(Vec x, Vec low, Vec high) {
    return vec_min(high, vec_max(low, x));
}
