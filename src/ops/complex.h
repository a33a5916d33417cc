/* Complex numbers, for the reference kernels that compute on them. */
#pragma once

#include "ops/kernel.h"

#include <complex.h>

typedef double complex Complex;

/* Unlike `real + imaginary * I`, this keeps infinities and the signs of zeros. */
static inline Complex complex_of(double real, double imaginary) {
    return __builtin_complex(real, imaginary);
}

/* A float is read with an imaginary part of 0, and is written without one. */
static inline Complex get_complex(const Tensor *x, int64_t index) {
    if (x->dtype == RUSH_C64)
        return ((const float complex *)x->data)[index];
    return x->dtype == RUSH_C128 ? ((const Complex *)x->data)[index] : get_real(x, index);
}

static inline void put_complex(const Tensor *x, int64_t index, Complex z) {
    if (x->dtype == RUSH_C64)
        ((float complex *)x->data)[index] = (float complex)z;
    else if (x->dtype == RUSH_C128)
        ((Complex *)x->data)[index] = z;
    else
        put_real(x, index, creal(z));
}

/* Real numbers stay real, even where one is infinite. */
static inline Complex times(Complex a, Complex b) {
    if (cimag(a) == 0 && cimag(b) == 0)
        return creal(a) * creal(b);
    return complex_of(creal(a) * creal(b) - cimag(a) * cimag(b),
                      creal(a) * cimag(b) + cimag(a) * creal(b));
}

Complex complex_log_add_exp(Complex a, Complex b);
