/* The functions of isa.h on AVX2, with FMA and F16C. */
#pragma once

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Vec vec_select(VecInt mask, Vec a, Vec b) {
    return _mm256_blendv_ps(b, a, (Vec)mask);
}

INLINE Vec vec_max(Vec a, Vec b) {
    return _mm256_max_ps(a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return _mm256_min_ps(a, b);
}

INLINE Vec vec_sqrt(Vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE Vec vec_floor(Vec x) {
    return _mm256_floor_ps(x);
}

INLINE Vec vec_round(Vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE VecInt vec_to_int(Vec x) {
    return (VecInt)_mm256_cvtps_epi32(x);
}

INLINE bool vec_any(VecInt mask) {
    return _mm256_movemask_ps((Vec)mask) != 0;
}

INLINE float vec_sum(Vec x) {
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE Vec vec_load_part(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, (__m256i)((VecInt){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
}

/* In pieces, since a masked store takes dozens of cycles on AMD's processors. */
INLINE void vec_store_part(float *to, Vec x, int64_t count) {
    if (count == LANES) {
        vec_store(to, x);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
        to += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(to, _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1)
        *to = rest[0];
}

INLINE Vec vec_load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

INLINE Vec vec_load_bf16(const uint16_t *from) {
    return (Vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)),
                                  16);
}
