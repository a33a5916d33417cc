/* The modified Bessel functions, and Airy's. */
#include "ops/special/special.h"

#include <float.h>
#include <math.h>

/* The ratio of term k to term k - 1 in Hankel's series for a large x. */
static double hankel_ratio(double order, double x, int k) {
    return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
}

/* For an x that is not negative. */
static double scaled_i(int order, double x) {
    double term = 1, sum = 1;
    if (x > 20) {
        for (int k = 1; fabs(term) > DBL_EPSILON; k++) {
            term *= -hankel_ratio(order, x, k);
            sum += term;
        }
        return sum / sqrt(2 * M_PI) / sqrt(x);
    }
    for (int k = 1; term > sum * DBL_EPSILON; k++) {
        term *= x * x / (4 * k * (k + order));
        sum += term;
    }
    return sum * (order ? x / 2 : 1) * exp(-x);
}

double scaled_i0(double x) {
    return scaled_i(0, fabs(x));
}

double scaled_i1(double x) {
    return copysign(scaled_i(1, fabs(x)), x);
}

/* The integral of exp(x - x cosh t) cosh(order t) over t > 0. The trapezoid rule's error on so
 * smooth a function falls exponentially with its step. */
static double scaled_k(double order, double x) {
    if (!(x > 0) || isinf(x))
        return x == 0 ? INFINITY : x > 0 ? 0 : NAN;
    double step = 0.25 / sqrt(1 + x / 6), sum = 0.5, term = 1;
    for (int k = 1; term > sum * DBL_EPSILON; k++) {
        double half = sinh(k * step / 2);
        term = exp(-2 * (x * half) * half) * cosh(order * k * step);
        sum += term;
    }
    return sum * step;
}

/* For x up to 2, from the series of I and the harmonic numbers. */
static double whole_k_by_series(int order, double x) {
    double term = 1, weight = -log(x) + M_LN2 - EULER_GAMMA, sum = 0;
    for (int k = 0; term > DBL_EPSILON; k++) {
        double inverse = 1.0 / (k + 1);
        sum += order ? term * inverse * (weight + inverse / 2) : term * weight;
        weight += inverse;
        term *= x * x / 4 * inverse * inverse;
    }
    return (order ? 1 / x - x / 2 * sum : sum) * exp(x);
}

/* With u^2 = x cosh t - x, scaled_k's integrand is exp(-u^2) times a function with no exponential.
 */
static double scaled_whole_k(int order, double x) {
    if (!(x > 0) || isinf(x))
        return scaled_k(order, x);
    if (x <= 2)
        return whole_k_by_series(order, x);
    const double step = 0.3125, inverse = 1 / x;
    double weight = 1, ratio = exp(-step * step), sum = 0.5;
    for (int k = 1; weight > DBL_EPSILON; k++) {
        double excess = k * step * k * step * inverse;
        weight *= ratio;
        ratio *= exp(-2 * step * step);
        sum += weight * (1 + order * excess) / sqrt(1 + excess / 2);
    }
    return sum * step * M_SQRT2 / sqrt(x);
}

double scaled_k0(double x) {
    return scaled_whole_k(0, x);
}

double scaled_k1(double x) {
    return scaled_whole_k(1, x);
}

/* The solution of y'' = x y, from its value and slope at 0. */
static double airy_by_series(double x) {
    double even = 1 / (cbrt(9) * tgamma(2.0 / 3)), odd = -x / (cbrt(3) * tgamma(1.0 / 3)), sum = 0;
    for (int k = 3; k < 130 && fabs(even) + fabs(odd) > 0x1p-60; k += 3) {
        sum += even + odd;
        even *= x * x * x / (k * (k - 1));
        odd *= x * x * x / (k * (k + 1));
    }
    return sum;
}

double airy_ai(double x) {
    double phase = 2 * fabs(x) * sqrt(fabs(x)) / 3;
    if (x > 1)
        return sqrt(x / 3) / M_PI * scaled_k(1.0 / 3, phase) * exp(-phase);
    if (x > -7)
        return airy_by_series(x);
    double term = 1, sum = 0;
    for (int k = 1; k < 24; k++) {
        sum += term * cos(phase + M_PI_2 * (k - 1.5));
        term *= hankel_ratio(1.0 / 3, phase, k);
    }
    return sum / sqrt(M_PI * sqrt(-x));
}
