#define _GNU_SOURCE 1
#ifndef _REENTRANT
#define _REENTRANT 1 /* for macOS */
#endif
#include "base/os/mathematics.h"

double log_gamma(double x) {
    return lgamma_r(x, &(int){0});
}

double bessel_j0(double x) {
    return j0(x);
}

double bessel_j1(double x) {
    return j1(x);
}

double bessel_y0(double x) {
    return y0(x);
}

double bessel_y1(double x) {
    return y1(x);
}
