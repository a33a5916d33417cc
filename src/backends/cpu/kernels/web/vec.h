/* The functions of isa.h on WebAssembly's SIMD. Its relaxed form has the processor's own
 * multiply-add and blend. */
#pragma once

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
#ifdef __wasm_relaxed_simd__
    return (Vec)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c);
#else
    return a * b + c;
#endif
}

INLINE Vec vec_select(VecInt mask, Vec a, Vec b) {
#ifdef __wasm_relaxed_simd__
    return (Vec)wasm_i32x4_relaxed_laneselect((v128_t)a, (v128_t)b, mask);
#else
    return (Vec)wasm_v128_bitselect((v128_t)a, (v128_t)b, mask);
#endif
}

/* These two give their first operand if either is NaN. */
INLINE Vec vec_max(Vec a, Vec b) {
    return (Vec)wasm_f32x4_pmax((v128_t)b, (v128_t)a);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return (Vec)wasm_f32x4_pmin((v128_t)b, (v128_t)a);
}

INLINE Vec vec_sqrt(Vec x) {
    return (Vec)wasm_f32x4_sqrt((v128_t)x);
}

INLINE Vec vec_round(Vec x) {
    return (Vec)wasm_f32x4_nearest((v128_t)x);
}

INLINE Vec vec_floor(Vec x) {
    return (Vec)wasm_f32x4_floor((v128_t)x);
}

INLINE VecInt vec_to_int(Vec x) {
    return wasm_i32x4_trunc_sat_f32x4((v128_t)vec_round(x));
}

INLINE bool vec_any(VecInt mask) {
    return wasm_v128_any_true(mask);
}

INLINE float vec_sum(Vec x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

INLINE Vec vec_load_part(const float *from, int64_t count) {
    if (count >= LANES)
        return vec_load(from);
    v128_t x = count > 1   ? wasm_v128_load64_zero(from)
               : count > 0 ? wasm_v128_load32_zero(from)
                           : (v128_t){0};
    return (Vec)(count > 2 ? wasm_v128_load32_lane(from + 2, x, 2) : x);
}

INLINE void vec_store_part(float *to, Vec x, int64_t count) {
    if (count >= LANES)
        vec_store(to, x);
    else
        UNROLL for (int i = 0; i < LANES - 1; i++) {
            if (i < count)
                to[i] = x[i];
        }
}

/* Scaling by 2^112 moves the exponent's bias, and normalizes subnormals. */
INLINE Vec vec_load_f16(const uint16_t *from) {
    VecBits half = (VecBits)wasm_u32x4_load16x4(from);
    Vec size = (Vec)((half & 0x7fff) << 13) * 0x1p112F;
    VecBits not_finite = (VecBits)(size >= 0x1p16F) & 0x7f800000;
    return (Vec)((VecBits)size | not_finite | (half & 0x8000) << 16);
}

INLINE Vec vec_load_bf16(const uint16_t *from) {
    return (Vec)((VecBits)wasm_u32x4_load16x4(from) << 16);
}
