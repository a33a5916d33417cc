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

/* Smith's method, in which no square overflows. */
INLINE VecComplex quotient(VecComplex x, VecComplex y) {
    VecInt flat = vec_abs(y.re) >= vec_abs(y.im), zero = (y.re == 0) & (y.im == 0);
    Vec large = vec_select(flat, y.re, y.im), small = vec_select(flat, y.im, y.re);
    Vec ratio = small / large, scale = vec_select(zero, (Vec){0}, large + small * ratio);
    Vec re = vec_select(flat, x.re + x.im * ratio, x.re * ratio + x.im);
    Vec im = vec_select(flat, x.im - x.re * ratio, x.im * ratio - x.re);
    return (VecComplex){vec_select(zero, x.re, re) / scale, vec_select(zero, x.im, im) / scale};
}

typedef enum PairOperation { JOIN, MULTIPLY, DIVIDE } PairOperation;

INLINE void compute(PairOperation operation, float *to, const ComplexRow *operands, int64_t count) {
    assert(count >= 0);
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t part = min_int(LANES, count - i);
        VecComplex a = load(operands, i, part);
        VecComplex b = operation == JOIN ? a : load(operands + 1, i, part);
        if (operation == MULTIPLY)
            a = (VecComplex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
        else if (operation == DIVIDE)
            a = quotient(a, b);
        pairs_store(to + 2 * i, a, part);
    }
}

static void join(float *to, const ComplexRow *operands, int64_t count) {
    compute(JOIN, to, operands, count);
}

static void multiply(float *to, const ComplexRow *operands, int64_t count) {
    compute(MULTIPLY, to, operands, count);
}

static void divide(float *to, const ComplexRow *operands, int64_t count) {
    compute(DIVIDE, to, operands, count);
}

const ComplexKernels ISA_NAME(complex_kernels) = {join, multiply, divide};
