#include "backends/cpu/lower/elementwise/curve.h"

#include "base/bits.h"
#include "base/os/mathematics.h"

/* A piece is an eighth of an octave, so a float's high bits name it. They reach from 2^-14 to 2^8.
 */
enum { TERMS = 8, LOW_BITS = 20, FIRST_PIECE = (127 - 14) * 8, PIECES = 22 * 8 };
/* Of the value, or near a root of a share of the piece's largest: 1/64 of a float's last place. */
#define TOLERANCE 0x1p-30
#define NEAR_A_ROOT 0x1p-6

struct FittedCurve {
    CurveSource source;
    double terms[2][PIECES][TERMS]; /* by sign; from the constant up, which is NaN if none fits */
};

static double exactly(const CurveSource *f, double x) {
    return f->unary ? f->unary(x) : f->binary(f->first, x);
}

/* `t` goes from -1 to 1 along the piece. */
static inline double polynomial(const double *c, double t) {
    double square = t * t;
    return c[0] + c[1] * t + square * (c[2] + c[3] * t) +
           square * square * (c[4] + c[5] * t + square * (c[6] + c[7] * t));
}

/* Interpolates at Chebyshev's points, whose error is then largest at the ends and the middle. */
static void fit_piece(const CurveSource *f, const double *points, double start, double end,
                      double *c) {
    double middle = (start + end) / 2, radius = (end - start) / 2, largest = 0;
    for (int i = 0; i < TERMS; i++) {
        c[i] = exactly(f, middle + radius * points[i]);
        largest = fmax(largest, fabs(c[i]));
    }
    for (int order = 1; order < TERMS; order++) /* Newton's divided differences */
        for (int i = TERMS - 1; i >= order; i--)
            c[i] = (c[i] - c[i - 1]) / (points[i] - points[i - order]);
    for (int order = TERMS - 2; order >= 0; order--) /* multiplied out */
        for (int i = order; i < TERMS - 1; i++)
            c[i] -= points[order] * c[i + 1];
    for (int t = -1; t <= 1; t++) {
        double y = exactly(f, middle + radius * t);
        if (!isfinite(y) ||
            !(fabs(polynomial(c, t) - y) <= TOLERANCE * fmax(fabs(y), NEAR_A_ROOT * largest)))
            c[0] = NAN;
    }
}

const FittedCurve *curve_fit(Arena *arena, CurveSource source) {
    FittedCurve *curve = ARENA_NEW(arena, FittedCurve, 1);
    if (!curve)
        return NULL;
    curve->source = source;
    double points[TERMS];
    for (int i = 0; i < TERMS; i++)
        points[i] = cos(M_PI * (i + 0.5) / TERMS);
    for (uint32_t sign = 0; sign < 2; sign++)
        for (uint32_t piece = 0; piece < PIECES; piece++) {
            uint32_t bits = sign << 31 | (FIRST_PIECE + piece) << LOW_BITS;
            fit_piece(&source, points, float_from_bits(bits),
                      float_from_bits(bits + (1U << LOW_BITS)), curve->terms[sign][piece]);
        }
    return curve;
}

void curve_apply(const FittedCurve *curve, float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = float_bits(from[i]), piece = (bits << 1 >> (LOW_BITS + 1)) - FIRST_PIECE;
        double t = (bits & ((1U << LOW_BITS) - 1)) * (2.0 / (1 << LOW_BITS)) - 1;
        double y = piece < PIECES ? polynomial(curve->terms[bits >> 31][piece], t) : NAN;
        to[i] = (float)(isnan(y) ? exactly(&curve->source, from[i]) : y);
    }
}
