/* Loads and stores INT8_GROUP elements of any Coding, as floats in steps from its zero point. */
#pragma once

#include "backends/cpu/kernels/int8/coding.h"
#include "backends/cpu/kernels/vec_math.h"

enum { PARTS = INT8_GROUP / LANES };
#define EACH_PART UNROLL for (int64_t i = 0; i < PARTS; i++)

typedef struct FloatGroup {
    Vec parts[PARTS];
} FloatGroup;

typedef uint8_t ByteGroup __attribute__((vector_size(INT8_GROUP)));

/* As many bytes as a Vec has. */
typedef int16_t VecWords __attribute__((vector_size(4 * LANES)));
typedef uint16_t LaneWords __attribute__((vector_size(2 * LANES)));

INLINE ByteGroup bytes_load(const void *from) {
    ByteGroup x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* Each instruction set defines these:
 *
 * bytes_max(a, b)         unsigned
 * bytes_widen(from)       LANES bytes, zero-extended
 * bytes_pair(a, b)        LANES bytes of each, zero-extended into the low and the high 16 bits
 * bytes_narrow(parts)     the low byte of each of a group's integers, which fit in 16 bits
 * words_widen(from)       LANES 16-bit integers, zero-extended
 * pairs_dot(sums, a, b)   adds to each lane the products of the two signed 16-bit halves
 */
#if defined KERNELS_AVX512

#define PIN VEC_PIN

INLINE ByteGroup bytes_max(ByteGroup a, ByteGroup b) {
    return (ByteGroup)_mm_max_epu8((__m128i)a, (__m128i)b);
}

INLINE VecInt bytes_widen(const uint8_t *from) {
    return (VecInt)_mm512_cvtepu8_epi32((__m128i)bytes_load(from));
}

INLINE VecInt bytes_pair(const uint8_t *a, const uint8_t *b) {
    return bytes_widen(a) | bytes_widen(b) << 16;
}

INLINE VecInt words_widen(const void *from) {
    return (VecInt)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE VecInt pairs_dot(VecInt sums, VecInt a, VecInt b) {
    return (VecInt)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

INLINE ByteGroup bytes_narrow(const VecInt *parts) {
    return (ByteGroup)_mm512_cvtepi32_epi8((__m512i)parts[0]);
}

#elif defined __aarch64__

#define PIN(x) (void)(x)

INLINE ByteGroup bytes_max(ByteGroup a, ByteGroup b) {
    return vmaxq_u8(a, b);
}

/* A look-up past the table gives 0. */
INLINE VecInt bytes_widen(const uint8_t *from) {
    const ByteGroup spread = {0, 16, 16, 16, 1, 16, 16, 16, 2, 16, 16, 16, 3, 16, 16, 16};
    uint32_t four;
    memcpy(&four, from, sizeof four);
    return (VecInt)vqtbl1q_u8((ByteGroup)vdupq_n_u32(four), spread);
}

INLINE VecInt bytes_pair(const uint8_t *a, const uint8_t *b) {
    return vsliq_n_s32(bytes_widen(a), bytes_widen(b), 16);
}

INLINE VecInt words_widen(const void *from) {
    return (VecInt)vmovl_u16((uint16x4_t)vld1_u8(from));
}

INLINE VecInt pairs_dot(VecInt sums, VecInt a, VecInt b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sums + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

INLINE ByteGroup bytes_narrow(const VecInt *parts) {
    return vuzp1q_u8(vuzp1q_u8((ByteGroup)parts[0], (ByteGroup)parts[1]),
                     vuzp1q_u8((ByteGroup)parts[2], (ByteGroup)parts[3]));
}

#elif defined __wasm__

#define PIN(x) (void)(x)

INLINE ByteGroup bytes_max(ByteGroup a, ByteGroup b) {
    return (ByteGroup)wasm_u8x16_max((v128_t)a, (v128_t)b);
}

INLINE VecInt bytes_widen(const uint8_t *from) {
    return wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(from)));
}

INLINE VecInt bytes_pair(const uint8_t *a, const uint8_t *b) {
    return bytes_widen(a) | bytes_widen(b) << 16;
}

INLINE VecInt words_widen(const void *from) {
    return wasm_u32x4_load16x4(from);
}

INLINE VecInt pairs_dot(VecInt sums, VecInt a, VecInt b) {
    return sums + wasm_i32x4_dot_i16x8(a, b);
}

INLINE ByteGroup bytes_narrow(const VecInt *parts) {
    const v128_t low = wasm_i16x8_splat(255);
    return (ByteGroup)wasm_u8x16_narrow_i16x8(wasm_i16x8_narrow_i32x4(parts[0], parts[1]) & low,
                                              wasm_i16x8_narrow_i32x4(parts[2], parts[3]) & low);
}

#elif defined KERNELS_AVX2

/* Stops the compiler from reordering a chain of sums. */
#define PIN VEC_PIN

INLINE ByteGroup bytes_max(ByteGroup a, ByteGroup b) {
    return (ByteGroup)_mm_max_epu8((__m128i)a, (__m128i)b);
}

INLINE VecInt bytes_widen(const uint8_t *from) {
    return (VecInt)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE VecInt bytes_pair(const uint8_t *a, const uint8_t *b) {
    return (VecInt)_mm256_cvtepu8_epi16(_mm_unpacklo_epi8(_mm_loadu_si64(a), _mm_loadu_si64(b)));
}

INLINE VecInt words_widen(const void *from) {
    return (VecInt)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE VecInt pairs_dot(VecInt sums, VecInt a, VecInt b) {
    return sums + (VecInt)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

INLINE ByteGroup bytes_narrow(const VecInt *parts) {
    const __m256i order =
        _mm256_setr_epi32(0x06040200, -1, 0x0e0c0a08, -1, -1, 0x06040200, -1, 0x0e0c0a08);
    __m256i x =
        _mm256_shuffle_epi8(_mm256_packs_epi32((__m256i)parts[0], (__m256i)parts[1]), order);
    return (ByteGroup)(_mm256_castsi256_si128(x) | _mm256_extracti128_si256(x, 1));
}

#else

#define PIN(x) (void)(x)

INLINE ByteGroup bytes_max(ByteGroup a, ByteGroup b) {
    return b ^ ((a ^ b) & (ByteGroup)(a > b));
}

INLINE VecInt bytes_widen(const uint8_t *from) {
    VecInt x = {0};
    UNROLL for (int i = 0; i < LANES; i++) x[i] = from[i];
    return x;
}

INLINE VecInt bytes_pair(const uint8_t *a, const uint8_t *b) {
    return bytes_widen(a) | bytes_widen(b) << 16;
}

INLINE VecInt words_widen(const void *from) {
    LaneWords x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, VecInt);
}

INLINE VecInt pairs_dot(VecInt sums, VecInt a, VecInt b) {
    VecInt low_a = (VecInt)((VecBits)a << 16) >> 16, low_b = (VecInt)((VecBits)b << 16) >> 16;
    return sums + (low_a * low_b + (a >> 16) * (b >> 16));
}

INLINE ByteGroup bytes_narrow(const VecInt *parts) {
    typedef int32_t Wide __attribute__((vector_size(4 * INT8_GROUP)));
    Wide x;
    memcpy(&x, parts, sizeof x);
    return __builtin_convertvector(x, ByteGroup);
}

#endif

INLINE bool is_byte(rush_dtype dtype) {
    return dtype == RUSH_U8 || dtype == RUSH_I8;
}

INLINE int64_t group_count(int64_t rest) {
    return rest < INT8_GROUP ? rest : INT8_GROUP;
}

/* An integer in the low bits of 2^23 is that float plus the integer. */
INLINE Vec steps_of(VecInt stored, int32_t flip, int32_t zero_point) {
    return (Vec)(stored ^ (0x4b000000 | flip)) - (0x1p23F + (float)(zero_point + flip));
}

INLINE FloatGroup group_from_bytes(const uint8_t *from, const Coding *c) {
    FloatGroup g;
    EACH_PART g.parts[i] =
        steps_of(bytes_widen(from + i * LANES), flip_of(c->dtype), c->zero_point);
    return g;
}

INLINE FloatGroup group_from_words(const uint16_t *from, const Coding *c) {
    const int32_t flip = c->dtype == RUSH_I16 ? 0x8000 : 0;
    FloatGroup g;
    EACH_PART g.parts[i] = steps_of(words_widen(from + i * LANES), flip, c->zero_point);
    return g;
}

INLINE FloatGroup group_from_floats(const float *from) {
    FloatGroup g;
    EACH_PART g.parts[i] = vec_load(from + i * LANES);
    return g;
}

INLINE void group_to_floats(float *to, FloatGroup g) {
    EACH_PART vec_store(to + i * LANES, g.parts[i]);
}

/* NaN becomes the lowest step. */
INLINE VecInt to_steps(Vec x, const Coding *c) {
    x = vec_min(vec_max(x, vec_splat(c->low)), vec_splat(c->high));
#ifdef __wasm__ /* whose conversion takes ten instructions on x86. Steps are below 2^22 */
    return (VecInt)(x + 0x1.8p23F) - 0x4b400000;
#else
    return vec_to_int(x);
#endif
}

INLINE ByteGroup group_narrow(FloatGroup g, const Coding *c) {
    VecInt steps[PARTS];
    EACH_PART steps[i] = to_steps(g.parts[i], c);
    return bytes_narrow(steps) + (uint8_t)c->zero_point;
}

INLINE void group_to_bytes(uint8_t *to, FloatGroup g, const Coding *c) {
    ByteGroup x = group_narrow(g, c);
    memcpy(to, &x, sizeof x);
}

INLINE FloatGroup group_clamp(FloatGroup g, const Coding *c) {
    EACH_PART g.parts[i] = vec_clamp(g.parts[i], vec_splat(c->low), vec_splat(c->high));
    return g;
}

INLINE size_t coded_size(const Coding *c) {
    return is_byte(c->dtype) ? 1 : c->dtype == RUSH_F32 ? sizeof(float) : sizeof(uint16_t);
}

/* Elements [at, at + count) of an array, where `count` is at most a group. */
INLINE FloatGroup group_load(const void *array, int64_t at, int64_t count, const Coding *c) {
    float padded[INT8_GROUP];
    if (count < INT8_GROUP) {
        memset(padded, 0, sizeof padded);
        array = memcpy(padded, (const char *)array + (size_t)at * coded_size(c),
                       (size_t)count * coded_size(c));
        at = 0;
    }
    if (is_byte(c->dtype))
        return group_from_bytes((const uint8_t *)array + at, c);
    if (c->dtype == RUSH_F32)
        return group_from_floats((const float *)array + at);
    return group_from_words((const uint16_t *)array + at, c);
}

/* Before floats that may hold a NaN are stored. Only the first `count` are looked at. */
INLINE void group_watch(FloatGroup g, int64_t count, const Coding *c) {
    VecInt nan = {0};
    EACH_PART nan |=
        vec_is_nan(count == INT8_GROUP ? g.parts[i] : vec_first(g.parts[i], count - i * LANES, 0));
    if (c->met_nan && vec_any(nan))
        __atomic_store_n(c->met_nan, true, __ATOMIC_RELAXED);
}

INLINE void group_store_whole(void *array, int64_t at, FloatGroup g, const Coding *c) {
    if (is_byte(c->dtype))
        group_to_bytes((uint8_t *)array + at, g, c);
    else if (c->dtype == RUSH_F32)
        group_to_floats((float *)array + at, group_clamp(g, c));
    else
        EACH_PART {
            LaneWords x =
                __builtin_convertvector(to_steps(g.parts[i], c) + c->zero_point, LaneWords);
            memcpy((uint16_t *)array + at + i * LANES, &x, sizeof x);
        }
}

/* Clamps, and rounds if the array is of integers. */
INLINE void group_store(void *array, int64_t at, int64_t count, FloatGroup g, const Coding *c) {
    group_watch(g, count, c);
    if (count == INT8_GROUP) {
        group_store_whole(array, at, g, c);
        return;
    }
    float whole[INT8_GROUP];
    group_store_whole(whole, 0, g, c);
    memcpy((char *)array + (size_t)at * coded_size(c), whole, (size_t)count * coded_size(c));
}
