/* Fixed-point steps that the lowerings are made of. */
#include "lowering.h"

enum { MIN_SHIFT = 2, MAX_SHIFT = 62 };

FixedFactor scaling_for(TosaType input, double factor) {
    int bits = input == INT48 ? 15 : 31, exponent;
    frexp(factor, &exponent);
    int shift = bits - exponent < MAX_SHIFT ? bits - exponent : MAX_SHIFT;
    int64_t multiplier = llrint(ldexp(factor, shift));
    return multiplier >> bits ? (FixedFactor){multiplier / 2, shift - 1}
                              : (FixedFactor){multiplier, shift};
}

void require_scaling(Lowerer *l, TosaType input, double factor, double reach) {
    int shift = scaling_for(input, factor).shift;
    bool fits = input == INT48 ? reach * factor < INT32_MAX : reach <= ldexp(1, shift - 1);
    require(l->t, shift >= MIN_SHIFT && fits,
            "its output's scale is so much finer than its inputs' that 32 bits could overflow");
}

void require_precision(Lowerer *l, double error, NpuGrid result) {
    require(l->t, error <= result.scale / 2,
            "at these scales, 32-bit arithmetic could be off by more than one step");
}

NpuGrid grid_within(TosaType type, double scale, double reach) {
    int64_t bound = (int64_t)fmin(ceil(reach), 0x1p62);
    return (NpuGrid){type, scale, .min = -bound, .max = bound - 1};
}

/* An elementwise operator takes `x` as it was declared, so no RESHAPE parts it from the operator
 * before, which Vela may fuse it with. */
static TosaTensor as_declared(TosaTensor x) {
    return reshaped(x, x.declared);
}

TosaTensor clamp(Lowerer *l, TosaTensor x, int64_t min, int64_t max) {
    NpuGrid all = grid_of_type(x.type, 1);
    if (x.type == INT32) {
        x = min > all.min ? combine_scalar(l, MAXIMUM, x, min) : x;
        return max < all.max ? combine_scalar(l, MINIMUM, x, max) : x;
    }
    if (min <= all.min && max >= all.max)
        return x;
    /* The bounds are little-endian bytes, of which an int8 has only the first. */
    uint16_t low = (uint16_t)(min < max ? min : max), high = (uint16_t)max;
    TosaTensor y = tosa_operator_with(
        l->t, CLAMP, x.type, x.declared, IN(as_declared(x)),
        "min_val:[%d,%d,0,0,0,0,0,0],max_val:[%d,%d,0,0,0,0,0,0],nan_mode:PROPAGATE", low & 255,
        low >> 8, high & 255, high >> 8);
    return reshaped(y, x.shape);
}

TosaTensor rescale_by(Lowerer *l, TosaTensor x, int64_t zero, TosaTensor multipliers,
                      TosaTensor shifts, NpuGrid to) {
    TosaTensor from_zero = tosa_scalar(l->t, x.type, 1, zero);
    TosaTensor to_zero = tosa_scalar(l->t, to.type, 1, to.zero);
    TosaTensor y = tosa_operator_with(l->t, RESCALE, to.type, x.declared,
                                      IN(as_declared(x), multipliers, shifts, from_zero, to_zero),
                                      "scale32:%d,rounding_mode:SINGLE_ROUND,per_channel:%d",
                                      x.type != INT48, shifts.shape.sizes[0] > 1);
    return reshaped(to.type == INT32 ? y : clamp(l, y, to.min, to.max), x.shape);
}

TosaTensor requantize(Lowerer *l, TosaTensor x, NpuGrid from, NpuGrid to) {
    if (from.type == to.type && from.scale == to.scale && from.zero == to.zero)
        return from.min < to.min || from.max > to.max ? clamp(l, x, to.min, to.max) : x;
    double factor = from.scale / to.scale;
    require_scaling(l, x.type, factor, grid_reach(from));
    FixedFactor scaling = scaling_for(x.type, factor);
    TosaTensor multiplier =
        tosa_scalar(l->t, x.type == INT48 ? INT16 : INT32, 1, scaling.multiplier);
    return rescale_by(l, x, from.zero, multiplier, tosa_scalar(l->t, INT8, 1, scaling.shift), to);
}

static Shape broadcast_shape(TosaTensor a, TosaTensor b) {
    for (int axis = 0; axis < a.shape.rank; axis++)
        if (a.shape.sizes[axis] == 1)
            a.shape.sizes[axis] = b.shape.sizes[axis];
    return a.shape;
}

TosaTensor combine(Lowerer *l, TosaOperator op, TosaTensor a, TosaTensor b) {
    return tosa_operator_with(l->t, op, a.type, broadcast_shape(a, b), IN(a, b), "%s",
                              op == MAXIMUM || op == MINIMUM ? "nan_mode:PROPAGATE" : "");
}

TosaTensor combine_scalar(Lowerer *l, TosaOperator op, TosaTensor a, int64_t b) {
    return combine(l, op, a, tosa_scalar(l->t, a.type, a.shape.rank, b));
}

TosaTensor multiply(Lowerer *l, TosaTensor a, TosaTensor b, int shift) {
    TosaTensor amount = tosa_scalar(l->t, INT8, 1, shift);
    return tosa_operator(l->t, MUL, INT32, broadcast_shape(a, b), IN(a, b, amount));
}

TosaTensor decide(Lowerer *l, TosaOperator op, TosaTensor a, TosaTensor b) {
    return tosa_operator(l->t, op, TRUTH, broadcast_shape(a, b), IN(a, b));
}

TosaTensor choose(Lowerer *l, TosaTensor truth, TosaTensor a, TosaTensor b) {
    Shape shape = broadcast_shape(reshaped(a, broadcast_shape(a, b)), truth);
    return tosa_operator(l->t, SELECT, a.type, shape, IN(truth, a, b));
}

TosaTensor cast(Lowerer *l, TosaTensor x, TosaType type) {
    return reshaped(tosa_operator(l->t, CAST, type, x.declared, IN(as_declared(x))), x.shape);
}
