/* A slow function of one float32, as polynomials on short pieces of its domain. They are fitted
 * when the program loads. Where none is near enough, as at a pole, the function itself is called.
 */
#pragma once

#include "base/memory.h"

typedef struct CurveSource {
    double (*unary)(double);
    double (*binary)(double, double); /* in place of `unary`, with this first operand */
    double first;
} CurveSource;

typedef struct FittedCurve FittedCurve;

/* NULL if memory ran out. */
const FittedCurve *curve_fit(Arena *arena, CurveSource source);
void curve_apply(const FittedCurve *curve, float *to, const float *from, int64_t count);
