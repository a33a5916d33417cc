/* A bunch is a few groups of bytes, as many as fill a vector on x86.
 *
 * bunch_narrow(groups, coding)   as group_to_bytes, in an order that bunch_store undoes
 * bunch_store(array, at, x)      each group at its own place in the array
 * bunch_look_up(x, table) */
#pragma once

#include "backends/cpu/kernels/int8/group.h"

enum { BUNCH = LANES == 16 ? 4 : 2 };
#define EACH_GROUP UNROLL for (int64_t g = 0; g < BUNCH; g++)

#if defined KERNELS_AVX2 || defined KERNELS_AVX512

#ifdef KERNELS_AVX512
typedef __m512i Bunch;
#define WIDEST(operation) _mm512_##operation
#else
typedef __m256i Bunch;
#define WIDEST(operation) _mm256_##operation
#endif

#ifdef KERNELS_AVX512
INLINE Bunch bunch_in_order(Bunch x) {
    const VecInt order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return _mm512_permutexvar_epi32((Bunch)order, x);
}
#endif

INLINE void bunch_store(uint8_t *array, const int64_t *at, Bunch x) {
#ifdef KERNELS_AVX512
    x = bunch_in_order(x);
    const __m128i groups[] = {_mm512_castsi512_si128(x), _mm512_extracti32x4_epi32(x, 1),
                              _mm512_extracti32x4_epi32(x, 2), _mm512_extracti32x4_epi32(x, 3)};
#else
    const __m128i low = _mm256_castsi256_si128(x), high = _mm256_extracti128_si256(x, 1);
    const __m128i groups[] = {_mm_unpacklo_epi32(low, high), _mm_unpackhi_epi32(low, high)};
#endif
    EACH_GROUP _mm_storeu_si128((void *)(array + at[g]), groups[g]);
}

/* The conversion and the packs saturate downwards, where they also take NaN. */
INLINE Bunch bunch_narrow(const FloatGroup *groups, const Coding *c) {
    const int32_t flip = flip_of(c->dtype), zero_point = c->zero_point + flip;
    Bunch steps[4], words[2];
    EACH_GROUP EACH_PART steps[g * PARTS + i] =
        (Bunch)vec_to_int(vec_min(vec_splat(c->high), groups[g].parts[i]));
    UNROLL for (int64_t i = 0; i < 2; i++) words[i] =
        WIDEST(adds_epi16)(WIDEST(packs_epi32)(steps[2 * i], steps[2 * i + 1]),
                           WIDEST(set1_epi16)((int16_t)zero_point));
    Bunch x = WIDEST(packus_epi16)(words[0], words[1]);
    int32_t lowest = _mm_cvtss_si32(_mm_set_ss(c->low)) + zero_point;
    return WIDEST(max_epu8)(x, WIDEST(set1_epi8)((char)lowest)) ^ WIDEST(set1_epi8)((char)flip);
}

#ifdef KERNELS_AVX512

/* Two vectors hold 64 pairs of entries. Each word's index is in its low byte. */
INLINE Bunch look_up_pairs(Bunch x, const ByteTable *table) {
    Bunch halves[2], pair = _mm512_srli_epi16(x, 1);
    UNROLL for (int64_t h = 0; h < 2; h++) halves[h] =
        _mm512_permutex2var_epi16((Bunch)ints_load(table->entries + 128 * h), pair,
                                  (Bunch)ints_load(table->entries + 128 * h + 64));
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(x, _mm512_set1_epi16(128)), halves[0],
                                   halves[1]);
}

INLINE Bunch bunch_look_up(Bunch x, const ByteTable *table) {
    const VecInt firsts =
        (VecInt){0x02020000, 0x06060404, 0x0a0a0808, 0x0e0e0c0c, 0x02020000, 0x06060404,
                 0x0a0a0808, 0x0e0e0c0c, 0x02020000, 0x06060404, 0x0a0a0808, 0x0e0e0c0c,
                 0x02020000, 0x06060404, 0x0a0a0808, 0x0e0e0c0c};
    const Bunch within = (x & _mm512_set1_epi8(1)) | (Bunch)firsts;
    const Bunch even = _mm512_shuffle_epi8(look_up_pairs(x, table), within);
    const Bunch odd = _mm512_shuffle_epi8(look_up_pairs(_mm512_srli_epi16(x, 8), table), within);
    return even ^ ((even ^ odd) & _mm512_set1_epi16(-256));
}

#else

/* A shuffle gives 0 for a negative index, so each byte collects the changes up to its own. */
INLINE Bunch bunch_look_up(Bunch x, const ByteTable *table) {
    Bunch index = x & _mm256_set1_epi8(127), halves[2] = {0};
    UNROLL for (int64_t i = 0; i < 128; i += 16) {
        UNROLL for (int64_t h = 0; h < 2; h++) {
            ByteGroup changes = bytes_load(table->changes + 128 * h + i);
            halves[h] ^= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)changes), index);
        }
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        __asm__("" : "+x"(index), "+x"(halves[0]), "+x"(halves[1])); /* or it spills constants */
    }
    return _mm256_blendv_epi8(halves[0], halves[1], x);
}

#endif

#else

typedef struct Bunch {
    ByteGroup groups[BUNCH];
} Bunch;

INLINE void bunch_store(uint8_t *array, const int64_t *at, Bunch x) {
    EACH_GROUP memcpy(array + at[g], &x.groups[g], INT8_GROUP);
}

INLINE Bunch bunch_narrow(const FloatGroup *groups, const Coding *c) {
    return (Bunch){{group_narrow(groups[0], c), group_narrow(groups[1], c)}};
}

INLINE Bunch bunch_look_up(Bunch x, const ByteTable *table) {
    Bunch y = x;
#ifdef __aarch64__ /* tbx keeps a byte whose index is past its 64 entries */
    UNROLL for (int first = 0; first < 256; first += 64) {
        uint8x16x4_t entries = vld1q_u8_x4(table->entries + first);
        EACH_GROUP y.groups[g] = vqtbx4q_u8(y.groups[g], entries, x.groups[g] - (uint8_t)first);
    }
#else
    for (int g = 0; g < BUNCH; g++)
        for (int i = 0; i < INT8_GROUP; i++)
            y.groups[g][i] = table->entries[x.groups[g][i]];
#endif
    return y;
}

#endif

/* The groups side by side. */
INLINE void bunch_store_together(uint8_t *to, Bunch x) {
#ifdef KERNELS_AVX512
    ints_store(to, (VecInt)bunch_in_order(x));
#else
    bunch_store(to, (int64_t[]){0, INT8_GROUP}, x);
#endif
}
