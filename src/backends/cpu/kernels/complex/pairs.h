/* Vectors of complex numbers, which lie in memory as pairs of floats. */
#pragma once

#include "backends/cpu/kernels/isa.h"

typedef struct VecComplex {
    Vec re, im;
} VecComplex;

/* The list f(0), f(1)... with an entry for each lane. */
#define FOUR_LANES(f, i) f(i), f((i) + 1), f((i) + 2), f((i) + 3)
#if LANES == 16
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#elif LANES == 8
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0)
#endif
#define EVEN_LANE(i) (2 * (i))
#define ODD_LANE(i) (2 * (i) + 1)
#define LOW_PAIRS(i) ((i) / 2 + (i) % 2 * LANES)
#define HIGH_PAIRS(i) (LOW_PAIRS(i) + LANES / 2)
#define MIRRORED_LANE(i) (LANES - 1 - (i))

/* The first `count` <= LANES numbers. The others load as zero. */
INLINE VecComplex pairs_load(const float *from, int64_t count) {
    Vec low = 2 * count >= LANES ? vec_load(from) : vec_load_part(from, 2 * count);
    Vec high = count == LANES      ? vec_load(from + LANES)
               : 2 * count > LANES ? vec_load_part(from + LANES, 2 * count - LANES)
                                   : (Vec){0};
    return (VecComplex){__builtin_shufflevector(low, high, EACH_LANE(EVEN_LANE)),
                        __builtin_shufflevector(low, high, EACH_LANE(ODD_LANE))};
}

INLINE void pairs_store(float *to, VecComplex z, int64_t count) {
    Vec low = __builtin_shufflevector(z.re, z.im, EACH_LANE(LOW_PAIRS));
    Vec high = __builtin_shufflevector(z.re, z.im, EACH_LANE(HIGH_PAIRS));
    if (2 * count >= LANES)
        vec_store(to, low);
    else
        vec_store_part(to, low, 2 * count);
    if (count == LANES)
        vec_store(to + LANES, high);
    else if (2 * count > LANES)
        vec_store_part(to + LANES, high, 2 * count - LANES);
}

INLINE VecComplex pairs_reversed(VecComplex z) {
    return (VecComplex){__builtin_shufflevector(z.re, z.re, EACH_LANE(MIRRORED_LANE)),
                        __builtin_shufflevector(z.im, z.im, EACH_LANE(MIRRORED_LANE))};
}
