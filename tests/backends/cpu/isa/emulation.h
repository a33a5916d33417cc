/* Comes before each kernel in the emulated build, whose sources are otherwise the shipped ones. It
 * gives the intrinsics beyond AVX2 a meaning: SIMDe's, or for those that it lacks, Intel's
 * pseudocode. */
#ifndef RUSH_TESTS_ISA_EMULATION_H
#define RUSH_TESTS_ISA_EMULATION_H

#include "amx_model.h"

#include <immintrin.h>
#include <math.h>

#define SIMDE_NO_INLINE
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VNNI_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmpgt.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/packus.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/srli.h>
#include <simde/x86/avx512/test.h>

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
/* In SIMDe 0.7.4, this alias lacks parentheses. */
#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps(x, mode) simde_mm512_roundscale_ps(x, (mode))

/* An intrinsic that sets each element `i` of its result. */
#define EACH_ELEMENT_IS(name, parameters, Result, Element, value)                                  \
    static __attribute__((noinline, unused)) Result model##name parameters {                       \
        Element __attribute__((vector_size(sizeof(Result)))) result = {0};                         \
        for (size_t i = 0; i < sizeof(Result) / sizeof(Element); i++)                              \
            result[i] = (Element)(value);                                                          \
        return (Result)result;                                                                     \
    }

EACH_ELEMENT_IS(_mm512_cvtps_epi32, (__m512 x), __m512i, int32_t, _mm_cvtss_si32(_mm_set_ss(x[i])))
#define _mm512_cvtps_epi32 model_mm512_cvtps_epi32
EACH_ELEMENT_IS(_mm512_cvtph_ps, (__m256i x), __m512, float, _cvtsh_ss(((__v16hu)x)[i]))
#define _mm512_cvtph_ps model_mm512_cvtph_ps
EACH_ELEMENT_IS(_mm512_cvtps_ph, (__m512 x), __m256i, uint16_t, _cvtss_sh(x[i], 0))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, to_nearest) model_mm512_cvtps_ph(x)
EACH_ELEMENT_IS(_mm512_cvtepu16_epi32, (__m256i x), __m512i, int32_t, ((__v16hu)x)[i])
#define _mm512_cvtepu16_epi32 model_mm512_cvtepu16_epi32
EACH_ELEMENT_IS(_mm512_cvtepu8_epi32, (__m128i x), __m512i, int32_t, ((__v16qu)x)[i])
#define _mm512_cvtepu8_epi32 model_mm512_cvtepu8_epi32
EACH_ELEMENT_IS(_mm512_cvtepi8_epi32, (__m128i x), __m512i, int32_t, ((__v16qs)x)[i])
#define _mm512_cvtepi8_epi32 model_mm512_cvtepi8_epi32
EACH_ELEMENT_IS(_mm512_cvtepi32_epi8, (__m512i x), __m128i, uint8_t, ((__v16si)x)[i])
#define _mm512_cvtepi32_epi8 model_mm512_cvtepi32_epi8
EACH_ELEMENT_IS(_mm512_cvtne2ps_pbh, (__m512 high, __m512 low), __m512i, uint16_t,
                model_to_bf16(i < 16 ? low[i] : high[i - 16]))
#define _mm512_cvtne2ps_pbh model_mm512_cvtne2ps_pbh
EACH_ELEMENT_IS(_mm512_maskz_loadu_ps, (__mmask16 mask, const float *from), __m512, float,
                mask >> i & 1 ? from[i] : 0)
#define _mm512_maskz_loadu_ps model_mm512_maskz_loadu_ps

static inline void model_mm512_mask_storeu_ps(float *to, __mmask16 mask, __m512 x) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = x[i];
}
#define _mm512_mask_storeu_ps model_mm512_mask_storeu_ps

static inline float model_mm512_reduce_add_ps(__m512 x) {
    for (int half = 8; half; half /= 2)
        for (int i = 0; i < half; i++)
            x[i] += x[i + half];
    return x[0];
}
#define _mm512_reduce_add_ps model_mm512_reduce_add_ps

#define TILE_CONFIGURE model_ldtilecfg
#define TILE_RELEASE model_tilerelease
#define TILE_LOAD model_tileloadd
#define TILE_STORE model_tilestored
#define TILE_DOT(instruction, sums, rows, weights) model_##instruction(sums, rows, weights)

#endif
