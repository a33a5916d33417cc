/* Orthogonal polynomials, each by its recurrence from the two degrees below. */
#include "ops/special/special.h"

#include <math.h>
#include <stdint.h>

/* The polynomial of degree k + 1. */
typedef double Recurrence(double x, double k, double last, double before);

static double recur(Recurrence *next, double x, double degree) {
    if (!(degree > -1 && degree < 0x1p63))
        return 0;
    double before = 0, last = 1;
    for (int64_t k = 0; k < (int64_t)degree && !isnan(last); k++) {
        double value = next(x, (double)k, last, before);
        before = last;
        last = value;
    }
    return last;
}

static double next_chebyshev(double x, double k, double last, double before) {
    (void)k;
    return 2 * x * last - before;
}

static double next_hermite(double x, double k, double last, double before) {
    return 2 * (x * last - k * before);
}

static double next_laguerre(double x, double k, double last, double before) {
    return ((2 * k + 1 - x) * last - k * before) / (k + 1);
}

static double next_legendre(double x, double k, double last, double before) {
    return ((2 * k + 1) * x * last - k * before) / (k + 1);
}

double chebyshev_u(double x, double degree) {
    if (!(degree > 64))
        return recur(next_chebyshev, x, degree);
    double n = trunc(degree), size = fabs(x), angle = size < 1 ? acos(size) : acosh(size);
    double value = size == 1  ? n + 1
                   : size < 1 ? sin((n + 1) * angle) / sin(angle)
                              : sinh((n + 1) * angle) / sinh(angle);
    return x < 0 ? pow(-1, n) * value : value;
}

double hermite(double x, double degree) {
    return recur(next_hermite, x, degree);
}

double laguerre(double x, double degree) {
    return x == 0 && degree > 0 ? 1 : recur(next_laguerre, x, degree);
}

double legendre(double x, double degree) {
    return fabs(x) == 1 && degree > 0 ? pow(x, trunc(degree)) : recur(next_legendre, x, degree);
}
