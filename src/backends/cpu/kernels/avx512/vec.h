/* The functions of isa.h on AVX-512. */
#pragma once

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Vec vec_select(VecInt mask, Vec a, Vec b) {
    return (Vec)((mask & (VecInt)a) | (~mask & (VecInt)b));
}

INLINE Vec vec_max(Vec a, Vec b) {
    return _mm512_max_ps(a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return _mm512_min_ps(a, b);
}

INLINE Vec vec_sqrt(Vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE Vec vec_floor(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE Vec vec_round(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE VecInt vec_to_int(Vec x) {
    return (VecInt)_mm512_cvtps_epi32(x);
}

INLINE bool vec_any(VecInt mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}

INLINE float vec_sum(Vec x) {
    return _mm512_reduce_add_ps(x);
}

INLINE __mmask16 first_lanes(int64_t count) {
    const VecInt lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_cmpgt_epi32_mask(_mm512_set1_epi32((int32_t)count), (__m512i)lanes);
}

INLINE Vec vec_load_part(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

INLINE void vec_store_part(float *to, Vec x, int64_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

INLINE Vec vec_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

INLINE Vec vec_load_bf16(const uint16_t *from) {
    return (Vec)((VecBits)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)) << 16);
}
