/* Activation functions, and clamps. Those that are one kind of `unary` are rows of unary.c. */
#include "import/graph/converter.h"

static Value *silu(Call *c) {
    Value *x = arg_operand(c, "self");
    if (dtype_is_complex(x->dtype))
        return build_mul(c->b, x, build_unary(c->b, "sigmoid", x));
    return build_unary(c->b, "silu", x);
}

static Value *gelu(Call *c) {
    bool exact = strcmp(arg_text(c, "approximate", "none"), "none") == 0;
    return build_unary(c->b, exact ? "gelu" : "gelu_tanh", arg_tensor(c, "self"));
}

static Value *clamp_self(Call *c, Value *low, Value *high) {
    return build_clamp(c->b, arg_operand(c, "self"), low, high);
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
    Value *x = arg_working(c, "self"), *slope = arg_scalar(c, "negative_slope", x->dtype, 0.01);
    return as_result(c, positive_or(c->b, x, build_mul(c->b, x, slope)));
}

/* The option is set where the weight is still a plain list of one slope for each channel. */
static Value *prelu(Call *c) {
    Value *x = arg_tensor(c, "self"), *slope = arg_as(c, "weight", x->dtype);
    if (c->row->option)
        slope = x->rank < 2 ? build_reshape(c->b, slope, NULL, 0)
                            : build_along(c->b, build_vector(c->b, slope), 1, x->rank);
    return positive_or(c->b, x, build_mul(c->b, x, slope));
}

static Value *scaled(Builder *b, Value *x, double factor) {
    return factor == 1 ? x : build_by(b, "mul", x, factor);
}

static Value *exponential_unit(Call *c, double alpha, double scale, double input_scale) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self"), *curve = build_unary(b, "expm1", scaled(b, x, input_scale));
    return as_result(c, scaled(b, positive_or(b, x, scaled(b, curve, alpha)), scale));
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
    Value *x = arg_working(c, "self"), *steep = scaled(b, x, beta);
    Value *y = scaled(b, build_unary(b, "softplus", steep), 1 / beta);
    /* From 20 on, float32 cannot tell the curve from the line. */
    if (threshold < 20 || x->dtype == RUSH_F64)
        y = build_where(b, build_by(b, "gt", steep, threshold), x, y);
    return as_result(c, y);
}

static Value *log_sigmoid(Call *c) {
    Value *negated = build_neg(c->b, arg_tensor(c, "self"));
    return build_neg(c->b, build_unary(c->b, "softplus", negated));
}

/* The option is set for the soft form, which also moves what it keeps towards 0. */
static Value *shrink(Call *c) {
    Builder *b = c->b;
    double width = arg_real(c, "lambd", 0.5);
    Value *x = arg_tensor(c, "self");
    if (c->row->option)
        return build_sub(
            b, x,
            build_clamp(b, x, build_real(b, x->dtype, -width), build_real(b, x->dtype, width)));
    return build_masked(b, x, build_by(b, "le", build_unary(b, "abs", x), width), 0);
}

static Value *threshold(Call *c) {
    Value *x = arg_working(c, "self");
    Value *low = build_binary(c->b, "le", x, arg_as(c, "threshold", x->dtype));
    return as_result(c, build_where(c->b, low, arg_as(c, "value", x->dtype), x));
}

static Value *glu(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self");
    int axis = arg_axis(c, "dim", -1, x->rank);
    Size half = size_div(b, size_of(b, x, axis), SIZE(2));
    Value *gate = build_unary(b, "sigmoid", build_tail(b, x, axis, half));
    return as_result(c, build_mul(b, build_head(b, x, axis, half), gate));
}

static Value *randomized_relu(Call *c) {
    if (arg_bool(c, "training", false))
        return refuse_training(c, "its slope is random");
    Value *x = arg_working(c, "self");
    double slope = (arg_real(c, "lower", 1.0 / 8) + arg_real(c, "upper", 1.0 / 3)) / 2;
    return as_result(c, positive_or(c->b, x, scaled(c->b, x, slope)));
}

static Value *normal_cdf(Call *c) {
    Value *tail = build_unary(c->b, "erfc", scaled(c->b, arg_working(c, "self"), -M_SQRT1_2));
    return as_result(c, scaled(c->b, tail, 0.5));
}

const Converter activations_converters[] = {
    {OPS("aten.silu.default"), silu, "unary"},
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
    {OPS("aten.softshrink.default"), shrink, "clamp binary", .option = true},
    {OPS("aten.threshold.default"), threshold, "binary select"},
    {OPS("aten.glu.default"), glu, "slice unary binary"},
    {OPS("aten.rrelu.default"), randomized_relu, "binary select"},
    {OPS("aten.special_ndtr.default"), normal_cdf, "unary binary"},
    {0},
};
