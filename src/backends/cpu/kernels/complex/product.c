#include "backends/cpu/kernels/complex/product.h"

#include "backends/cpu/kernels/complex/pairs.h"

static Vec load_spaced(const float *from, int64_t stride, int64_t count) {
    float lanes[LANES] = {0};
    for (int64_t i = 0; i < count; i++)
        lanes[i] = from[i * stride];
    return vec_load(lanes);
}

INLINE Vec load_part(const float *from, int64_t stride, int64_t count) {
    if (stride == 1)
        return count == LANES ? vec_load(from) : vec_load_part(from, count);
    return stride == 0 ? vec_splat(*from) : load_spaced(from, stride, count);
}

INLINE VecComplex load(const ComplexRow *x, int64_t first, int64_t count) {
    const float *re = x->parts[0] + first * x->strides[0];
    const float *im = x->parts[1] + first * x->strides[1];
    if (im == re + 1 && x->strides[0] == 2 && x->strides[1] == 2)
        return pairs_load(re, count);
    return (VecComplex){load_part(re, x->strides[0], count), load_part(im, x->strides[1], count)};
}

INLINE void multiply_some(float *to, const ComplexRow *x, const ComplexRow *y, int64_t first,
                          int64_t count) {
    VecComplex a = load(x, first, count);
    if (y) {
        VecComplex b = load(y, first, count);
        a = (VecComplex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
    }
    pairs_store(to + 2 * first, a, count);
}

static void multiply(float *to, const ComplexRow *x, const ComplexRow *y, int64_t count) {
    assert(count >= 0);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        multiply_some(to, x, y, i, LANES);
    if (i < count)
        multiply_some(to, x, y, i, count - i);
}

const ComplexKernels ISA_NAME(complex_kernels) = {multiply};
