/* Functions of one element, as tables. An 8-bit input has an entry for each of its values. A 16-bit
 * one is interpolated, and each of its values is tried here first. */
#include "lowering.h"

#include <stdlib.h>

/* TOSA's table for int16 has a knot at every 128th value, and its results have 7 more bits. */
enum { KNOTS = 513, KNOT_BITS = 7 };
/* A parabola's coefficients count 1/64 of a step. */
enum { PARABOLA_UNITS = 64 };

static TosaTensor table_operator(Lowerer *l, TosaTensor x, const int64_t *entries) {
    int count = x.type == INT8 ? 256 : KNOTS;
    TosaTensor table = tosa_constant(l->t, x.type, SHAPE(count));
    for (int i = 0; i < count; i++)
        tosa_element(l->t, entries[i]);
    TosaTensor y = tosa_operator(l->t, TABLE, x.type == INT8 ? INT8 : INT32, x.declared,
                                 IN(reshaped(x, x.declared), table));
    return reshaped(y, x.shape);
}

/* The entries are written in signed digits of base 256, with an int8 table for each place. */
TosaTensor look_up(Lowerer *l, TosaTensor index, Int8Entries table) {
    TosaTensor sum = {0};
    for (int64_t place = 1, more = 1; more; place *= 256) {
        Int8Entries digits;
        int64_t largest = 0;
        more = 0;
        for (int i = 0; i < 256; i++) {
            int64_t digit = digits.entries[i] = (int8_t)table.entries[i];
            largest = llabs(digit) > largest ? llabs(digit) : largest;
            more |= table.entries[i] = (table.entries[i] - digit) / 256;
        }
        TosaTensor term = requantize(l, table_operator(l, index, digits.entries),
                                     grid_within(INT8, (double)place, (double)largest + 1),
                                     grid_of_type(INT32, 1));
        sum = place == 1 ? term : combine(l, ADD, sum, term);
    }
    return sum;
}

void split_bytes(Lowerer *l, TosaTensor x, TosaTensor *high, TosaTensor *low) {
    NpuGrid units = grid_within(INT32, 1, 0x1p16), wide = grid_of_type(INT32, 1);
    x = combine_scalar(l, SUB, x, 128);
    *high = requantize(l, x, units, grid_of_type(INT8, 256));
    x = combine(l, SUB, x, requantize(l, *high, grid_of_type(INT8, 256), wide));
    *low = requantize(l, x, units, grid_of_type(INT8, 1));
}

typedef struct Curve {
    Function function;
    NpuGrid from, to;
} Curve;

static double evaluate(const Curve *c, int64_t q) {
    const Function *f = &c->function;
    double x = grid_real(c->from, q);
    return f->unary            ? f->unary(x)
           : f->constant_first ? f->binary(f->constant, x)
                               : f->binary(x, f->constant);
}

/* Not yet rounded, and saturated only at `limit`, so that the curve stays smooth. */
static double steps_at(const Curve *c, int64_t q, double limit) {
    return fmin(fmax(evaluate(c, q) / c->to.scale, -limit), limit);
}

/* True if `result`, in 1/units of a step, rounds to within one step of the right one. */
static bool is_close(const Curve *c, int64_t q, int64_t result, int units) {
    double steps = floor((double)result / units + 0.5) + (double)c->to.zero;
    steps = fmin(fmax(steps, (double)c->to.min), (double)c->to.max);
    return fabs(steps - (double)grid_round(c->to, evaluate(c, q))) <= 1;
}

static bool fit_lines(const Curve *c, int64_t *knots) {
    for (int i = 0; i < KNOTS; i++) {
        knots[i] = llrint(steps_at(c, INT16_MIN + (i << KNOT_BITS), INT16_MAX));
        if (i && llabs(knots[i] - knots[i - 1]) > INT16_MAX)
            return false;
    }
    for (int64_t q = c->from.min; q <= c->from.max; q++) {
        const int64_t *knot = &knots[(q - INT16_MIN) >> KNOT_BITS], units = 1 << KNOT_BITS;
        if (!is_close(c, q, knot[0] * units + (knot[1] - knot[0]) * (q & (units - 1)), units))
            return false;
    }
    return true;
}

/* As `multiply` with a shift of 7. */
static int64_t times_fraction(int64_t a, int64_t low) {
    return (a * low + 64) >> 7;
}

/* For each upper byte, the parabola in low / 128 through both ends and the middle. */
static bool fit_parabolas(const Curve *c, Int8Entries *terms) {
    for (int i = 0; i < 256; i++) {
        double y[3];
        for (int k = 0; k < 3; k++)
            y[k] = PARABOLA_UNITS * steps_at(c, INT16_MIN + 256 * i + 128 * k, 0x1p16);
        terms[0].entries[i] = llrint(y[1]);
        terms[1].entries[i] = llrint((y[2] - y[0]) / 2);
        terms[2].entries[i] = llrint((y[2] + y[0]) / 2 - y[1]);
    }
    for (int64_t q = c->from.min; q <= c->from.max; q++) {
        int64_t i = (q - INT16_MIN) >> 8, low = (q & 255) - 128;
        int64_t slope = terms[1].entries[i] + times_fraction(terms[2].entries[i], low);
        if (!is_close(c, q, terms[0].entries[i] + times_fraction(slope, low), PARABOLA_UNITS))
            return false;
    }
    return true;
}

static TosaTensor interpolate(Lowerer *l, TosaTensor x, const Curve *c) {
    /* Only U85 has TOSA's table for int16. It takes one pass, where the parabolas take dozens. */
    int64_t knots[KNOTS];
    if (l->u85 && fit_lines(c, knots))
        return requantize(l, table_operator(l, x, knots),
                          grid_within(INT32, c->to.scale / (1 << KNOT_BITS), 0x1p22), c->to);

    Int8Entries terms[3];
    REQUIRE(fit_parabolas(c, terms),
            "on 16 bits this function bends too sharply for a table to be right to one step");
    NpuGrid wide = grid_of_type(INT32, 1);
    TosaTensor high, low;
    split_bytes(l, requantize(l, x, grid_of_type(INT16, 1), wide), &high, &low);
    low = requantize(l, low, grid_of_type(INT8, 1), wide);
    TosaTensor y = look_up(l, high, terms[2]);
    for (int power = 1; power >= 0; power--) {
        y = multiply(l, y, low, 7);
        y = combine(l, ADD, y, look_up(l, high, terms[power]));
    }
    return requantize(l, y, grid_within(INT32, c->to.scale / PARABOLA_UNITS, 0x1p25), c->to);
}

TosaTensor apply_function(Lowerer *l, TosaTensor x, NpuGrid from, NpuGrid to, Function function) {
    Curve curve = {function, from, to};
    if (from.type == INT16)
        return interpolate(l, x, &curve);
    Int8Entries table;
    for (int i = 0; i < 256; i++)
        table.entries[i] = grid_round(to, evaluate(&curve, INT8_MIN + i));
    if (to.type == INT8)
        return table_operator(l, x, table.entries);
    return requantize(l, look_up(l, x, table), grid_within(INT32, to.scale, 0x1p15), to);
}
