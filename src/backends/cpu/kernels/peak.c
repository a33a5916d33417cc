#include "backends/cpu/kernels/peak.h"
#include "backends/cpu/kernels/isa.h"

#ifdef KERNELS_AMX
#include "backends/cpu/kernels/amx/tiles.h"
#endif

/* Enough independent sums to keep every unit busy. */
enum { SUMS = 12, STREAMS = 8 };

static double multiply_floats(int64_t rounds) {
    Vec sums[SUMS] = {0}, x = vec_splat(1);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < SUMS; i++) {
            VEC_PIN(x);
            sums[i] = vec_fma(x, x, sums[i]);
            VEC_PIN(sums[i]);
        }
    }
    return (double)rounds * SUMS * LANES;
}

#if defined KERNELS_AMX

static double multiply_bytes(int64_t rounds) {
    static const char zeros[TILE_BYTES];
    tiles_configure(BLOCK_HEIGHT, TILE_HEIGHT);
    TILE_LOAD(TOP, zeros, 0);
    TILE_LOAD(LEFT, zeros, 0);
    rounds = rounds / 8 + 1; /* to take as long as the vectors do */
    for (int64_t round = 0; round < rounds; round++) {
        TILE_DOT(tdpbusd, TOP_LEFT, TOP, LEFT);
        TILE_DOT(tdpbusd, TOP_RIGHT, TOP, LEFT);
        TILE_DOT(tdpbusd, BOTTOM_LEFT, TOP, LEFT);
        TILE_DOT(tdpbusd, BOTTOM_RIGHT, TOP, LEFT);
    }
    TILE_RELEASE();
    return (double)rounds * BLOCK_HEIGHT * BLOCK_HEIGHT * TILE_BYTES;
}

#else

#if defined KERNELS_I8MM
enum { LANE_PRODUCTS = 8 };

INLINE VecInt add_products(VecInt sums, VecInt x) {
    return vmmlaq_s32(sums, (int8x16_t)x, (int8x16_t)x);
}
#elif defined KERNELS_NEON
enum { LANE_PRODUCTS = 2 };

INLINE VecInt add_products(VecInt sums, VecInt x) {
    return vpadalq_s16(sums, vmull_high_s8((int8x16_t)x, (int8x16_t)x));
}
#elif defined HAS_VEC_DOT
enum { LANE_PRODUCTS = 4 };

INLINE VecInt add_products(VecInt sums, VecInt x) {
    return vec_dot(sums, x, x);
}
#elif defined KERNELS_AVX2
enum { LANE_PRODUCTS = 4 };

/* The usual sequence, though its first step can saturate. */
INLINE VecInt add_products(VecInt sums, VecInt x) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)x, (__m256i)x);
    return sums + (VecInt)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#else
enum { LANE_PRODUCTS = 2 };

INLINE VecInt add_products(VecInt sums, VecInt x) {
    typedef uint16_t ShortLanes __attribute__((vector_size(4 * LANES)));
    return (VecInt)((ShortLanes)sums + (ShortLanes)x * (ShortLanes)x);
}
#endif

static double multiply_bytes(int64_t rounds) {
    VecInt sums[SUMS] = {0}, x = {0};
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < SUMS; i++) {
            VEC_PIN(x);
            sums[i] = add_products(sums[i], x);
            VEC_PIN(sums[i]);
        }
    }
    return (double)rounds * SUMS * LANES * LANE_PRODUCTS;
}

#endif

/* From several places at once, since one core does not fill the memory's queues from one. */
static double read_floats(const float *from, int64_t count) {
    assert(count % PEAK_GRAIN == 0);
    const int64_t length = count / STREAMS;
    for (const float *end = from + length; from < end; from += 16) {
        UNROLL for (int64_t i = 0; i < STREAMS * 16; i += LANES) {
            Vec x = vec_load(from + i / 16 * length + i % 16);
            VEC_PIN(x);
        }
    }
    return (double)count * sizeof(float);
}

const PeakKernels ISA_NAME(peak_kernels) = {multiply_floats, multiply_bytes, read_floats};
