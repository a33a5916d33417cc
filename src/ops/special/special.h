/* The special functions that the C library lacks. Each takes a bounded time, except that the last
 * three take one step for each degree. */
#pragma once

#include "base/os/mathematics.h"

/* ---- gamma.c ---- */

#define EULER_GAMMA 0.57721566490153286

double digamma(double x);
/* Hurwitz's: the sum of (q + k)^-s. */
double zeta(double s, double q);
/* The regularized incomplete gamma functions P and Q. */
double lower_gamma(double a, double x);
double upper_gamma(double a, double x);

/* ---- gaussian.c ---- */

/* exp(x^2) * erfc(x) */
double scaled_erfc(double x);
double inverse_erf(double y);
double normal_quantile(double p);

/* ---- bessel.c ---- */

/* I(x) * exp(-|x|) and K(x) * exp(x), of the orders 0 and 1. */
double scaled_i0(double x);
double scaled_i1(double x);
double scaled_k0(double x);
double scaled_k1(double x);
double airy_ai(double x);

/* ---- polynomials.c. The degree is rounded toward zero, and a negative one gives 0. ---- */

double chebyshev_u(double x, double degree);
double hermite(double x, double degree);
double laguerre(double x, double degree);
double legendre(double x, double degree);
