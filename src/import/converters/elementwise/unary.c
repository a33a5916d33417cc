/* Functions of one tensor. */
#include "import/graph/converter.h"

#include <math.h>

static Value *unary(Call *c) {
    return build_unary(c->b, c->row->kind, arg_operand(c, "self"));
}

static Value *logical_not(Call *c) {
    return as_result(c, build_unary(c->b, "not", arg_as(c, "self", RUSH_BOOL)));
}

static Value *float_self(Call *c) {
    Value *x = arg_tensor(c, "self");
    return dtype_is_float(x->dtype) ? x : build_convert(c->b, x, RUSH_F32);
}

static Value *classify(Call *c) {
    return build_unary(c->b, c->row->kind, float_self(c));
}

static Value *is_finite(Call *c) {
    return build_by(c->b, "lt", build_unary(c->b, "abs", float_self(c)), INFINITY);
}

static Value *is_infinity(Call *c) {
    return build_by(c->b, "eq", float_self(c), (double)c->row->option * INFINITY);
}

static Value *sign_bit(Call *c) {
    return build_sign_bit(c->b, float_self(c));
}

static Value *square(Call *c) {
    Value *x = arg_operand(c, "self");
    return build_mul(c->b, x, x);
}

static Value *fraction(Call *c) {
    Value *x = arg_tensor(c, "self");
    return build_sub(c->b, x, build_unary(c->b, "trunc", x));
}

static Value *round_decimals(Call *c) {
    double decimals = (double)arg_int(c, "decimals", 0), power = pow(10, fabs(decimals));
    if (decimals == 0)
        return build_unary(c->b, "round", arg_operand(c, "self"));
    Value *scaled = build_by(c->b, decimals < 0 ? "div" : "mul", arg_working(c, "self"), power);
    Value *rounded = build_unary(c->b, "round", scaled);
    return as_result(c, build_by(c->b, decimals < 0 ? "mul" : "div", rounded, power));
}

static Value *change_angle(Call *c) {
    return as_result(c, build_by(c->b, c->row->kind, arg_working(c, "self"), M_PI / 180));
}

static Value *sinc(Call *c) {
    Builder *b = c->b;
    Value *angle = build_by(b, "mul", arg_working(c, "self"), M_PI);
    Value *ratio = build_div(b, build_unary(b, "sin", angle), angle);
    return as_result(c, build_masked(b, ratio, build_by(b, "eq", angle, 0), 1));
}

static Value *logit(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self");
    double margin = arg_real(c, "eps", -1);
    if (margin >= 0) {
        Value *capped = build_by(b, "min", x, 1 - margin);
        x = build_masked(b, capped, build_by(b, "lt", x, margin), margin);
    }
    Value *rest = build_from_one(b, x);
    return as_result(c, build_unary(b, "log", build_div(b, x, rest)));
}

static Value *nan_to_num(Call *c) {
    static const double largest[] = {[RUSH_F32] = 0x1.fffffep127,
                                     [RUSH_F64] = 0x1.fffffffffffffp1023,
                                     [RUSH_F16] = 65504,
                                     [RUSH_BF16] = 0x1.fep127};
    Builder *b = c->b;
    bool is_complex = dtype_is_complex(c->dtype);
    Value *x = is_complex ? build_as_pairs(b, arg_tensor(c, "self")) : arg_tensor(c, "self");
    if (!dtype_is_float(x->dtype))
        return x;
    double most = largest[x->dtype];
    Value *y = build_masked(b, x, build_binary(b, "ne", x, x), arg_real(c, "nan", 0));
    y = build_masked(b, y, build_by(b, "eq", x, INFINITY), arg_real(c, "posinf", most));
    y = build_masked(b, y, build_by(b, "eq", x, -INFINITY), arg_real(c, "neginf", -most));
    return is_complex ? build_from_pairs(b, y) : y;
}

const Converter unary_converters[] = {
    {OPS("aten.abs.default", "aten.absolute.default"), unary, "unary", "abs"},
    {OPS("aten.neg.default", "aten.negative.default"), unary, "unary", "neg"},
    {OPS("aten.sign.default", "aten.sgn.default"), unary, "unary", "sign"},
    {OPS("aten.floor.default"), unary, "unary", "floor"},
    {OPS("aten.ceil.default"), unary, "unary", "ceil"},
    {OPS("aten.round.default"), unary, "unary", "round"},
    {OPS("aten.trunc.default", "aten.fix.default"), unary, "unary", "trunc"},
    {OPS("aten.sqrt.default"), unary, "unary", "sqrt"},
    {OPS("aten.rsqrt.default"), unary, "unary", "rsqrt"},
    {OPS("aten.reciprocal.default"), unary, "unary", "reciprocal"},
    {OPS("aten.exp.default"), unary, "unary", "exp"},
    {OPS("aten.exp2.default", "aten.special_exp2.default"), unary, "unary", "exp2"},
    {OPS("aten.expm1.default", "aten.special_expm1.default"), unary, "unary", "expm1"},
    {OPS("aten.log.default"), unary, "unary", "log"},
    {OPS("aten.log2.default"), unary, "unary", "log2"},
    {OPS("aten.log10.default"), unary, "unary", "log10"},
    {OPS("aten.log1p.default", "aten.special_log1p.default"), unary, "unary", "log1p"},
    {OPS("aten.sin.default"), unary, "unary", "sin"},
    {OPS("aten.cos.default"), unary, "unary", "cos"},
    {OPS("aten.tan.default"), unary, "unary", "tan"},
    {OPS("aten.asin.default", "aten.arcsin.default"), unary, "unary", "asin"},
    {OPS("aten.acos.default", "aten.arccos.default"), unary, "unary", "acos"},
    {OPS("aten.atan.default", "aten.arctan.default"), unary, "unary", "atan"},
    {OPS("aten.sinh.default"), unary, "unary", "sinh"},
    {OPS("aten.cosh.default"), unary, "unary", "cosh"},
    {OPS("aten.tanh.default"), unary, "unary", "tanh"},
    {OPS("aten.asinh.default", "aten.arcsinh.default"), unary, "unary", "asinh"},
    {OPS("aten.acosh.default", "aten.arccosh.default"), unary, "unary", "acosh"},
    {OPS("aten.atanh.default", "aten.arctanh.default"), unary, "unary", "atanh"},
    {OPS("aten.erf.default", "aten.special_erf.default"), unary, "unary", "erf"},
    {OPS("aten.erfc.default", "aten.special_erfc.default"), unary, "unary", "erfc"},
    {OPS("aten.lgamma.default", "aten.special_gammaln.default"), unary, "unary", "lgamma"},
    {OPS("aten.sigmoid.default", "aten.special_expit.default"), unary, "unary", "sigmoid"},
    {OPS("aten.hardswish.default"), unary, "unary", "hardswish"},
    {OPS("aten.hardsigmoid.default"), unary, "unary", "hardsigmoid"},
    {OPS("aten.mish.default"), unary, "unary", "mish"},
    {OPS("aten.bitwise_not.default"), unary, "unary", "not"},
    {OPS("aten.logical_not.default"), logical_not, "convert unary"},
    {OPS("aten.isnan.default"), classify, "unary", "isnan"},
    {OPS("aten.isinf.default"), classify, "unary", "isinf"},
    {OPS("aten.isfinite.default"), is_finite, "unary binary"},
    {OPS("aten.isposinf.default"), is_infinity, "binary", .option = 1},
    {OPS("aten.isneginf.default"), is_infinity, "binary", .option = -1},
    {OPS("aten.signbit.default"), sign_bit, "bitcast binary"},
    {OPS("aten.square.default"), square, "binary"},
    {OPS("aten.frac.default"), fraction, "unary binary"},
    {OPS("aten.round.decimals", "aten.special_round.default"), round_decimals, "unary binary"},
    {OPS("aten.deg2rad.default"), change_angle, "binary", "mul"},
    {OPS("aten.rad2deg.default"), change_angle, "binary", "div"},
    {OPS("aten.sinc.default", "aten.special_sinc.default"), sinc, "unary binary select"},
    {OPS("aten.logit.default", "aten.special_logit.default"), logit, "unary binary clamp"},
    {OPS("aten.nan_to_num.default"), nan_to_num, "unary binary select"},
    {0},
};
