#include "base/os/mathematics.h"

double log_gamma(double x) {
    return lgamma(x);
}

double bessel_j0(double x) {
    return _j0(x);
}

double bessel_j1(double x) {
    return _j1(x);
}

/* These two would give NaN at their pole. */
double bessel_y0(double x) {
    return x == 0 ? -INFINITY : _y0(x);
}

double bessel_y1(double x) {
    return x == 0 ? -INFINITY : _y1(x);
}
