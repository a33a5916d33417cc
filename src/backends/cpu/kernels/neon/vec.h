/* The functions of isa.h on NEON. */
#pragma once

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE Vec vec_select(VecInt mask, Vec a, Vec b) {
    return vbslq_f32((uint32x4_t)mask, a, b);
}

/* fmax gives the NaN, and fmaxnm the number, whichever operand that is. */
INLINE Vec vec_max(Vec a, Vec b) {
    return vec_select(a > b, a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return vec_select(a < b, a, b);
}

INLINE Vec vec_sqrt(Vec x) {
    return vsqrtq_f32(x);
}

INLINE Vec vec_floor(Vec x) {
    return vrndmq_f32(x);
}

INLINE Vec vec_round(Vec x) {
    return vrndnq_f32(x);
}

INLINE VecInt vec_to_int(Vec x) {
    return vcvtnq_s32_f32(x);
}

INLINE bool vec_any(VecInt mask) {
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

INLINE float vec_sum(Vec x) {
    return vaddvq_f32(x);
}

INLINE Vec vec_load_part(const float *from, int64_t count) {
    if (count >= LANES)
        return vec_load(from);
    return (Vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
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

INLINE Vec vec_load_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE Vec vec_load_bf16(const uint16_t *from) {
    return (Vec)vshll_n_u16(vld1_u16(from), 16);
}
