/* Complex numbers, for the reference kernels that compute on them. */
#ifndef RUSH_OPS_COMPLEX_H
#define RUSH_OPS_COMPLEX_H

#include "ops/kernel.h"

#include <complex.h>

typedef double complex Complex;

/* Unlike `real + imaginary * I`, this keeps infinities and the signs of zeros. */
static inline Complex complex_of(double real, double imaginary) {
    return __builtin_complex(real, imaginary);
}

/* A float is read with an imaginary part of 0, and is written without one. */
static inline Complex get_complex(const Tensor *x, int64_t index) {
    Dtype part = dtype_part(x->dtype);
    if (part == x->dtype)
        return get_real(x, index);
    return complex_of(load_real(x->data, part, 2 * index), load_real(x->data, part, 2 * index + 1));
}

static inline void put_complex(const Tensor *x, int64_t index, Complex z) {
    Dtype part = dtype_part(x->dtype);
    if (part == x->dtype) {
        put_real(x, index, creal(z));
        return;
    }
    store_real(x->data, part, 2 * index, creal(z));
    store_real(x->data, part, 2 * index + 1, cimag(z));
}

/* Real numbers stay real, even where one is infinite. */
static inline Complex times(Complex a, Complex b) {
    if (cimag(a) == 0 && cimag(b) == 0)
        return creal(a) * creal(b);
    return complex_of(creal(a) * creal(b) - cimag(a) * cimag(b),
                      creal(a) * cimag(b) + cimag(a) * creal(b));
}

Complex complex_log_add_exp(Complex a, Complex b);

#endif
