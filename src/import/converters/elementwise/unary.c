/* Functions of one tensor, activations included. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

#include <math.h>

static Value *unary(Call *c) {
    return build_unary(c->b, c->row->kind, arg_as(c, "self", c->dtype));
}

static Value *silu(Call *c) {
    Value *x = arg_as(c, "self", c->dtype);
    if (dtype_is_complex(x->dtype))
        return build_binary(c->b, "mul", x, build_unary(c->b, "sigmoid", x));
    return build_unary(c->b, "silu", x);
}

/* A formula begins with the first of these, and ends with the second. */
static Value *working_self(Call *c) {
    return arg_as(c, "self", working_dtype(c->dtype));
}

static Value *result(Call *c, Value *y) {
    return build_convert(c->b, y, c->dtype);
}

static Value *logical_not(Call *c) {
    return result(c, build_unary(c->b, "not", arg_as(c, "self", RUSH_BOOL)));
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
    Value *x = arg_as(c, "self", c->dtype);
    return build_binary(c->b, "mul", x, x);
}

static Value *fraction(Call *c) {
    Value *x = arg_tensor(c, "self");
    return build_binary(c->b, "sub", x, build_unary(c->b, "trunc", x));
}

static Value *round_decimals(Call *c) {
    double decimals = (double)arg_int(c, "decimals", 0), power = pow(10, fabs(decimals));
    if (decimals == 0)
        return build_unary(c->b, "round", arg_as(c, "self", c->dtype));
    Value *scaled = build_by(c->b, decimals < 0 ? "div" : "mul", working_self(c), power);
    Value *rounded = build_unary(c->b, "round", scaled);
    return result(c, build_by(c->b, decimals < 0 ? "mul" : "div", rounded, power));
}

static Value *change_angle(Call *c) {
    return result(c, build_by(c->b, c->row->kind, working_self(c), M_PI / 180));
}

static Value *sinc(Call *c) {
    Builder *b = c->b;
    Value *angle = build_by(b, "mul", working_self(c), M_PI);
    Value *ratio = build_binary(b, "div", build_unary(b, "sin", angle), angle);
    return result(c, build_masked(b, ratio, build_by(b, "eq", angle, 0), 1));
}

static Value *logit(Call *c) {
    Builder *b = c->b;
    Value *x = working_self(c);
    double margin = arg_real(c, "eps", -1);
    if (margin >= 0) {
        Value *capped = build_by(b, "min", x, 1 - margin);
        x = build_masked(b, capped, build_by(b, "lt", x, margin), margin);
    }
    Value *rest = build_binary(b, "sub", build_real(b, x->dtype, 1), x);
    return result(c, build_unary(b, "log", build_binary(b, "div", x, rest)));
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
    Value *y = build_masked(b, x, build_unary(b, "isnan", x), arg_real(c, "nan", 0));
    y = build_masked(b, y, build_by(b, "eq", x, INFINITY), arg_real(c, "posinf", most));
    y = build_masked(b, y, build_by(b, "eq", x, -INFINITY), arg_real(c, "neginf", -most));
    return is_complex ? build_from_pairs(b, y) : y;
}

static Value *gelu(Call *c) {
    bool exact = strcmp(arg_text(c, "approximate", "none"), "none") == 0;
    return build_unary(c->b, exact ? "gelu" : "gelu_tanh", arg_tensor(c, "self"));
}

static Value *clamp_self(Call *c, Value *low, Value *high) {
    return build(c->b, &op_clamp, IN(arg_as(c, "self", c->dtype), low, high), NO_ATTRS);
}

static Value *relu(Call *c) {
    return clamp_self(c, build_int(c->b, c->dtype, 0),
                      c->row->option ? build_int(c->b, c->dtype, c->row->option) : NULL);
}

static Value *hardtanh(Call *c) {
    return clamp_self(c, arg_scalar(c, "min_val", c->dtype, -1),
                      arg_scalar(c, "max_val", c->dtype, 1));
}

static Value *clamp(Call *c) {
    return clamp_self(c, arg_optional(c, "min", c->dtype), arg_optional(c, "max", c->dtype));
}

/* `x` where it is positive, and `other` elsewhere. */
static Value *positive_or(Builder *b, Value *x, Value *other) {
    return build_where(b, build_by(b, "gt", x, 0), x, other);
}

static Value *leaky_relu(Call *c) {
    Value *x = working_self(c), *slope = arg_scalar(c, "negative_slope", x->dtype, 0.01);
    return result(c, positive_or(c->b, x, build_binary(c->b, "mul", x, slope)));
}

/* The option is set where the weight is still a plain list of one slope for each channel. */
static Value *prelu(Call *c) {
    Value *x = arg_tensor(c, "self"), *slope = arg_as(c, "weight", x->dtype);
    if (c->row->option)
        slope = x->rank < 2 ? build_reshape(c->b, slope, NULL, 0)
                            : build_along(c->b, build_vector(c->b, slope), 1, x->rank);
    return positive_or(c->b, x, build_binary(c->b, "mul", x, slope));
}

static Value *scaled(Builder *b, Value *x, double factor) {
    return factor == 1 ? x : build_by(b, "mul", x, factor);
}

static Value *exponential_unit(Call *c, double alpha, double scale, double input_scale) {
    Builder *b = c->b;
    Value *x = working_self(c), *curve = build_unary(b, "expm1", scaled(b, x, input_scale));
    return result(c, scaled(b, positive_or(b, x, scaled(b, curve, alpha)), scale));
}

static Value *elu(Call *c) {
    return exponential_unit(c, arg_real(c, "alpha", 1), arg_real(c, "scale", 1),
                            arg_real(c, "input_scale", 1));
}

static Value *celu(Call *c) {
    double alpha = arg_real(c, "alpha", 1);
    return exponential_unit(c, alpha, 1, 1 / alpha);
}

static Value *selu(Call *c) {
    return exponential_unit(c, 1.6732632423543772, 1.0507009873554805, 1);
}

static Value *softplus(Call *c) {
    Builder *b = c->b;
    double beta = arg_real(c, "beta", 1), threshold = arg_real(c, "threshold", 20);
    Value *x = working_self(c), *steep = scaled(b, x, beta);
    Value *y = scaled(b, build_unary(b, "softplus", steep), 1 / beta);
    /* From 20 on, float32 cannot tell the curve from the line. */
    if (threshold < 20 || x->dtype == RUSH_F64)
        y = build_where(b, build_by(b, "gt", steep, threshold), x, y);
    return result(c, y);
}

static Value *log_sigmoid(Call *c) {
    Value *negated = build_unary(c->b, "neg", arg_tensor(c, "self"));
    return build_unary(c->b, "neg", build_unary(c->b, "softplus", negated));
}

/* The option is set for the soft form, which also moves what it keeps towards 0. */
static Value *shrink(Call *c) {
    Builder *b = c->b;
    double width = arg_real(c, "lambd", 0.5);
    Value *x = arg_tensor(c, "self"), *y = x;
    if (c->row->option)
        y = build_binary(b, "sub", x, build_by(b, "mul", build_unary(b, "sign", x), width));
    return build_masked(b, y, build_by(b, "le", build_unary(b, "abs", x), width), 0);
}

static Value *threshold(Call *c) {
    Value *x = working_self(c);
    Value *low = build_binary(c->b, "le", x, arg_as(c, "threshold", x->dtype));
    return result(c, build_where(c->b, low, arg_as(c, "value", x->dtype), x));
}

static Value *glu(Call *c) {
    Builder *b = c->b;
    Value *x = working_self(c);
    int axis = arg_axis(c, "dim", -1, x->rank);
    Size half = size_binary(b, "div_floor", size_of(b, x, axis), SIZE(2));
    Value *gate =
        build_unary(b, "sigmoid", build_slice(b, x, axis, half, SIZE(INT64_MAX), SIZE(1)));
    return result(c, build_binary(b, "mul", build_slice(b, x, axis, SIZE(0), half, SIZE(1)), gate));
}

static Value *randomized_relu(Call *c) {
    if (arg_bool(c, "training", false))
        return refuse(
            c, "its slope is random, so it was exported in training mode; call model.eval() first");
    Value *x = working_self(c);
    double slope = (arg_real(c, "lower", 1.0 / 8) + arg_real(c, "upper", 1.0 / 3)) / 2;
    return result(c, positive_or(c->b, x, scaled(c->b, x, slope)));
}

static Value *normal_cdf(Call *c) {
    Value *tail = build_unary(c->b, "erfc", scaled(c->b, working_self(c), -M_SQRT1_2));
    return result(c, scaled(c->b, tail, 0.5));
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
    {OPS("aten.silu.default"), silu, "unary"},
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
    {OPS("aten.gelu.default"), gelu, "unary"},
    {OPS("aten.relu.default"), relu, "clamp"},
    {OPS("aten.relu6.default"), relu, "clamp", .option = 6},
    {OPS("aten.hardtanh.default"), hardtanh, "clamp"},
    {OPS("aten.clamp.default", "aten.clamp.Tensor", "aten.clip.default", "aten.clip.Tensor",
         "aten.clamp_min.default", "aten.clamp_min.Tensor", "aten.clamp_max.default",
         "aten.clamp_max.Tensor"),
     clamp, "clamp"},
    {OPS("aten.leaky_relu.default"), leaky_relu, "binary select"},
    {OPS("aten.prelu.default"), prelu, "binary select", .option = true},
    {OPS("aten._prelu_kernel.default"), prelu, "binary select"},
    {OPS("aten.elu.default"), elu, "unary binary select"},
    {OPS("aten.celu.default"), celu, "unary binary select"},
    {OPS("aten.selu.default"), selu, "unary binary select"},
    {OPS("aten.softplus.default"), softplus, "unary binary select"},
    {OPS("aten.log_sigmoid.default", "aten.log_sigmoid_forward.default"), log_sigmoid, "unary"},
    {OPS("aten.hardshrink.default"), shrink, "unary binary select"},
    {OPS("aten.softshrink.default"), shrink, "unary binary select", .option = true},
    {OPS("aten.threshold.default"), threshold, "binary select"},
    {OPS("aten.glu.default"), glu, "slice unary binary"},
    {OPS("aten.rrelu.default"), randomized_relu, "binary select"},
    {OPS("aten.special_ndtr.default"), normal_cdf, "unary binary"},
    {0},
};
