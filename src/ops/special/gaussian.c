/* The relatives of the error function. */
#include "ops/special/special.h"

#include <math.h>

/* More than Newton's method needs from the starts below. */
enum { MAX_STEPS = 12 };

double scaled_erfc(double x) {
    if (!(x > 12))
        return exp(x * x) * erfc(x);
    double sum = 1;
    for (int k = 12; k >= 1; k--)
        sum = 1 - (2 * k - 1) / (2 * x * x) * sum;
    return sum * (M_2_SQRTPI / 2) / x;
}

/* For y up to a half. It solves for the logarithm, which is nearly a parabola. */
static double inverse_erfc(double y) {
    if (y <= 0)
        return y == 0 ? INFINITY : NAN;
    double x = sqrt(-log(y)), step = 1;
    for (int i = 0; i < MAX_STEPS && fabs(step) > 1e-9; i++) {
        double scaled = scaled_erfc(x);
        step = (log(scaled) - x * x - log(y)) * scaled / M_2_SQRTPI;
        x += step;
    }
    return x;
}

double inverse_erf(double y) {
    if (fabs(y) > 0.5)
        return copysign(inverse_erfc(1 - fabs(y)), y);
    double x = y / M_2_SQRTPI, step = 1;
    for (int i = 0; i < MAX_STEPS && fabs(step) > 1e-9; i++) {
        step = (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
        x -= step;
    }
    return x;
}

double normal_quantile(double p) {
    return M_SQRT2 * (p < 0.25 ? -inverse_erfc(2 * p) : inverse_erf(2 * p - 1));
}
