#include "backends/cpu/kernels/select/random.h"
#include "backends/cpu/kernels/vec_math.h"

/* Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers: as easy as 1, 2,
 * 3". Unlike most generators it needs no wide multiplication, which vectors lack. */
static void words(uint32_t *to, uint64_t key, int64_t block) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    assert(block >= 0);
    uint32_t keys[] = {(uint32_t)key, (uint32_t)(key >> 32), 0x1BD11BDA};
    keys[2] ^= keys[0] ^ keys[1];
    uint64_t first = (uint64_t)block * RANDOM_BLOCK;
    VecBits counters = {0};
    UNROLL for (int i = 0; i < LANES; i++) counters[i] = (uint32_t)first + i;
    for (int at = 0; at < RANDOM_BLOCK; at += 2 * LANES, counters += LANES) {
        VecBits a = counters + keys[0], b = (VecBits){0} + ((uint32_t)(first >> 32) + keys[1]);
        UNROLL for (uint32_t round = 1; round <= 20; round++) {
            int rotation = rotations[(round - 1) % 8];
            a += b;
            b = (b << rotation | b >> (32 - rotation)) ^ a;
            if (round % 4 == 0) {
                a += keys[round / 4 % 3];
                b += keys[(round / 4 + 1) % 3] + round / 4;
            }
        }
        ints_store(to + at, (VecInt)a);
        ints_store(to + at + LANES, (VecInt)b);
    }
}

static void uniform(float *to, uint64_t key, int64_t block, int bits) {
    assert(bits > 0 && bits <= 24);
    uint32_t drawn[RANDOM_BLOCK];
    words(drawn, key, block);
    float step = 1.0F / (float)(1 << bits);
    for (int i = 0; i < RANDOM_BLOCK; i += LANES)
        vec_store(to + i,
                  vec_from_int((VecInt)((VecBits)ints_load(drawn + i) >> (32 - bits))) * step);
}

/* -ln x for a normal x in (0, 1], by the series of atanh around the nearest power of two. */
INLINE Vec minus_log(Vec x) {
    VecInt power = ((VecInt)x - (VecInt)vec_splat(0.70710678F)) >> 23;
    Vec near_one = (Vec)((VecBits)x - ((VecBits)power << 23));
    Vec ratio = (1 - near_one) / (1 + near_one);
    Vec series = ratio * POLYNOMIAL(ratio * ratio, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2);
    return vec_fma(vec_from_int(power), vec_splat(-0.69314718F), series);
}

/* Box-Muller. The angle covers half a turn, and a spare bit chooses the half. */
static void normal(float *to, uint64_t key, int64_t block) {
    uint32_t drawn[RANDOM_BLOCK];
    words(drawn, key, block);
    for (int i = 0; i < RANDOM_BLOCK; i += 2 * LANES) {
        VecBits bits = (VecBits)ints_load(drawn + i);
        Vec radius = vec_sqrt(2 * minus_log((vec_from_int((VecInt)(bits >> 1)) + 0.5F) * 0x1p-31F));
        radius = vec_copy_sign(radius, (Vec)(bits << 31));
        Vec angle = vec_from_int(ints_load(drawn + i + LANES)) * (1.57079633F * 0x1p-31F);
        Vec square = angle * angle;
        Vec sine = angle * POLYNOMIAL(square, -1.0F / 39916800, 1.0F / 362880, -1.0F / 5040,
                                      1.0F / 120, -1.0F / 6, 1);
        Vec cosine = POLYNOMIAL(square, 1.0F / 479001600, -1.0F / 3628800, 1.0F / 40320,
                                -1.0F / 720, 1.0F / 24, -0.5F, 1);
        vec_store(to + i, radius * sine);
        vec_store(to + i + LANES, radius * cosine);
    }
}

const RandomKernels ISA_NAME(random_kernels) = {words, uniform, normal};
