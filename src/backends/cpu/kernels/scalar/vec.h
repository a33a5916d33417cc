/* The functions of isa.h in portable C. */
#pragma once

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
#ifdef FP_FAST_FMAF
    UNROLL for (int i = 0; i < LANES; i++) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE Vec vec_select(VecInt mask, Vec a, Vec b) {
    return (Vec)((mask & (VecInt)a) | (~mask & (VecInt)b));
}

INLINE Vec vec_max(Vec a, Vec b) {
    return vec_select(a > b, a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return vec_select(a < b, a, b);
}

INLINE Vec vec_sqrt(Vec x) {
    return (Vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

/* Adding 2^23 leaves no room for a fraction, and anything larger has none. */
INLINE Vec vec_round(Vec x) {
    Vec size = vec_abs(x);
    Vec whole = vec_select(size < 0x1p23F, (size + 0x1p23F) - 0x1p23F, size);
    return (Vec)((VecInt)whole | ((VecInt)x & INT32_MIN));
}

INLINE Vec vec_floor(Vec x) {
    Vec whole = vec_round(x);
    return vec_select(whole > x, whole - 1, whole);
}

INLINE VecInt vec_to_int(Vec x) {
    return __builtin_convertvector(vec_round(x), VecInt);
}

INLINE bool vec_any(VecInt mask) {
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

INLINE float vec_sum(Vec x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

INLINE Vec vec_load_part(const float *from, int64_t count) {
    Vec x = {0};
    UNROLL for (int i = 0; i < LANES; i++) x[i] = i < count ? from[i] : 0;
    return x;
}

INLINE void vec_store_part(float *to, Vec x, int64_t count) {
    for (int i = 0; i < LANES && i < count; i++)
        to[i] = x[i];
}

/* Scaling by 2^112 moves the exponent's bias, and normalizes subnormals. */
INLINE Vec vec_load_f16(const uint16_t *from) {
    VecBits half = {from[0], from[1], from[2], from[3]};
    Vec size = (Vec)((half & 0x7fff) << 13) * 0x1p112F;
    VecBits not_finite = (VecBits)(size >= 0x1p16F) & 0x7f800000;
    return (Vec)((VecBits)size | not_finite | (half & 0x8000) << 16);
}

INLINE Vec vec_load_bf16(const uint16_t *from) {
    return (Vec)((VecBits){from[0], from[1], from[2], from[3]} << 16);
}
