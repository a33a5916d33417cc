/* The relatives of the gamma function. */
#include "ops/special/special.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>

/* B(2), B(4)... Series in these are exact to double precision from an argument of LARGE on. */
static const double bernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,    5.0 / 66,
                                   -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798};
enum { TERMS = sizeof bernoulli / sizeof *bernoulli, LARGE = 12 };

double digamma(double x) {
    if (x == 0)
        return -1 / x;
    if (x < 0)
        return x == floor(x) ? NAN : digamma(1 - x) - M_PI / tan(M_PI * (x - rint(x)));
    double sum = 0, power = 1;
    while (x < LARGE)
        sum -= 1 / x++;
    for (int k = 1; k <= TERMS; k++) {
        power /= x * x;
        sum -= bernoulli[k - 1] / (2 * k) * power;
    }
    return sum + log(x) - 0.5 / x;
}

/* q^-s. The polygammas have a small whole `s`, for which pow would take most of their time. */
static double inverse_power(double q, double s) {
    if (!(s <= 16 && s == (int)s))
        return pow(q, -s);
    double power = 1, factor = 1 / q;
    for (int n = (int)s; n; n >>= 1, factor *= factor)
        power *= n & 1 ? factor : 1;
    return power;
}

double zeta(double s, double q) {
    if (s <= 1)
        return s == 1 ? INFINITY : NAN;
    if (q <= 0) {
        if (q == floor(q) || s != floor(s))
            return q == floor(q) ? INFINITY : NAN;
        /* The terms with a negative base are those of two other series, up to their sign. */
        return zeta(s, q - floor(q)) + pow(-1, s) * (zeta(s, ceil(q) - q) - zeta(s, 1 - q));
    }
    /* Euler and Maclaurin's formula, for what is left after the first terms. */
    double sum = 0;
    for (int k = 0; k < LARGE && (s > 3 || q < LARGE); k++)
        sum += inverse_power(q++, s);
    double term = inverse_power(q, s);
    sum += inverse_power(q, s - 1) / (s - 1) + term / 2;
    term *= s / q / 2;
    double inverse = 1 / q;
    for (int k = 1; k <= TERMS && term > 0; k++) {
        sum += bernoulli[k - 1] * term;
        term *= (s + 2 * k - 1) * inverse * (s + 2 * k) * inverse / ((2 * k + 1) * (2 * k + 2));
    }
    return sum;
}

/* ---- The incomplete gamma functions ---- */

/* u - log(1 + u) for 1 + u = x / a, without the cancellation near 0. */
static double log_shortfall(double a, double x) {
    double u = (x - a) / a, sum = 0;
    if (fabs(u) > 0.1)
        return u - log(x / a);
    for (int k = 18; k >= 2; k--)
        sum = 1.0 / k - u * sum;
    return u * u * sum;
}

/* x^a * exp(-x) / gamma(a). For a large `a` the logarithms nearly cancel, so Stirling's series
 * takes that part out of them first. */
static double gamma_weight(double a, double x) {
    if (a < LARGE)
        return exp(a * log(x) - x - log_gamma(a));
    double series = 0, power = a;
    for (int k = 1; k <= TERMS; k++) {
        power /= a * a;
        series += bernoulli[k - 1] / (2 * k * (2 * k - 1)) * power;
    }
    return sqrt(a / (2 * M_PI)) * exp(-a * log_shortfall(a, x) - series);
}

static double lower_by_series(double a, double x) {
    double term = 1 / a, sum = term;
    for (int k = 1; term > sum * DBL_EPSILON; k++) {
        term *= x / (a + k);
        sum += term;
    }
    return sum * gamma_weight(a, x);
}

/* Legendre's continued fraction, by Lentz's method. */
static double upper_by_fraction(double a, double x) {
    double below = x + 1 - a, forward = INFINITY, backward = 1 / below, sum = backward, step = 0;
    for (int k = 1; fabs(step - 1) > 4 * DBL_EPSILON && k < 10000; k++) {
        double above = k * (a - k);
        below += 2;
        backward = 1 / (below + above * backward);
        forward = below + above / forward;
        step = forward * backward;
        sum *= step;
    }
    return sum * gamma_weight(a, x);
}

/* For an `a` so small that 1 - P would have few digits left, and x below 2. */
static double upper_near_zero(double a, double x) {
    double log_factorial = a < 1e-6 ? a * (M_PI * M_PI / 12 * a - EULER_GAMMA) : log_gamma(1 + a);
    double exponent = a * log(x) - log_factorial, term = 1, sum = 0;
    for (int k = 1; k < 30; k++) {
        term *= -x / k;
        sum += term / (a + k);
    }
    return -expm1(exponent) - exp(exponent) * a * sum;
}

/* The first two terms of Temme's expansion, for an `a` at which the others take too many steps. */
static double by_normal_approximation(double a, double x, bool upper) {
    double u = (x - a) / a, eta = copysign(sqrt(2 * log_shortfall(a, x)), u), sign = upper ? 1 : -1;
    double first = fabs(u) < 1e-4 ? eta / 12 - 1.0 / 3 : 1 / u - 1 / eta;
    double rest = exp(-a * eta * eta / 2) / sqrt(2 * M_PI * a) * (first - 1 / (540 * a));
    return erfc(sign * eta * sqrt(a / 2)) / 2 + sign * rest;
}

static double incomplete_gamma(double a, double x, bool upper) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a))))
        return NAN;
    if (isinf(x / a) && (a == 0 || x > 1e3))
        return !upper;
    if (x == 0 || isinf(a))
        return upper;
    if (a > 1e5)
        return by_normal_approximation(a, x, upper);
    if (x >= a + 1)
        return upper ? upper_by_fraction(a, x) : 1 - upper_by_fraction(a, x);
    if (a < 1e-3)
        return upper ? upper_near_zero(a, x) : 1 - upper_near_zero(a, x);
    return upper ? 1 - lower_by_series(a, x) : lower_by_series(a, x);
}

double lower_gamma(double a, double x) {
    return incomplete_gamma(a, x, false);
}

double upper_gamma(double a, double x) {
    return incomplete_gamma(a, x, true);
}
