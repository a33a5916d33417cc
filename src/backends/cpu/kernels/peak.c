#include "backends/cpu/peak.h"
#include "backends/cpu/kernels/isa.h"

/* Enough independent sums to keep every unit busy. */
enum { SUMS = 12, STREAMS = 8 };

/* The compiler must produce the value, and may assume nothing about it afterwards. */
#ifdef __x86_64__
#define OPAQUE(x) __asm__ volatile("" : "+x"(x))
#elif defined __aarch64__
#define OPAQUE(x) __asm__ volatile("" : "+w"(x))
#else
#define OPAQUE(x) __asm__ volatile("" : "+m"(x))
#endif

static double multiply_floats(int64_t rounds) {
    Vec sums[SUMS] = {0}, x = vec_splat(1);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < SUMS; i++) {
            OPAQUE(x);
            sums[i] = vec_fma(x, x, sums[i]);
            OPAQUE(sums[i]);
        }
    }
    return (double)rounds * SUMS * LANES;
}

#ifdef KERNELS_AVX2
enum { LANE_PRODUCTS = 4 };

/* The usual sequence, though its first step can saturate. */
INLINE VecInt add_products(VecInt sums, VecInt x) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)x, (__m256i)x);
    return sums + (VecInt)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#else
enum { LANE_PRODUCTS = 2 };

INLINE VecInt add_products(VecInt sums, VecInt x) {
    typedef uint16_t Halves __attribute__((vector_size(4 * LANES)));
    return (VecInt)((Halves)sums + (Halves)x * (Halves)x);
}
#endif

static double multiply_bytes(int64_t rounds) {
    VecInt sums[SUMS] = {0}, x = {0};
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < SUMS; i++) {
            OPAQUE(x);
            sums[i] = add_products(sums[i], x);
            OPAQUE(sums[i]);
        }
    }
    return (double)rounds * SUMS * LANES * LANE_PRODUCTS;
}

/* From several places at once, since one core does not fill the memory's queues from one. */
static double read_floats(const float *from, int64_t count) {
    const int64_t length = count / STREAMS;
    for (const float *end = from + length; from < end; from += 16) {
        UNROLL for (int64_t i = 0; i < STREAMS * 16; i += LANES) {
            Vec x = vec_load(from + i / 16 * length + i % 16);
            OPAQUE(x);
        }
    }
    return (double)count * sizeof(float);
}

const PeakKernels ISA_NAME(peak_kernels) = {multiply_floats, multiply_bytes, read_floats};
