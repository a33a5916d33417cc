/* Functions of several tensors that broadcast together. */
#include "import/graph/converter.h"
#include "ops/element.h"

#include <math.h>

/* Integers that give a float are computed as that float. */
static Dtype operand_dtype(Call *c, const char *other) {
    Dtype dtype = common_dtype(c, "self", other);
    return dtype_is_float(dtype) ? dtype : c->dtype;
}

/* A scalar beside a 16-bit float keeps its precision: 1e-6 or 1e5 is no float16. */
static Dtype precise_dtype(Call *c, const char *other) {
    Dtype dtype = operand_dtype(c, other);
    bool same = arg_tensor(c, "self")->dtype == arg_tensor(c, other)->dtype;
    return same || (arg_tensor(c, "self")->rank && arg_tensor(c, other)->rank)
               ? dtype
               : working_dtype(dtype);
}

static Value *combine_in(Call *c, const char *kind, Dtype dtype) {
    Value *x = arg_as(c, "self", dtype);
    return as_result(c, build_binary(c->b, kind, x, arg_as(c, "other", dtype)));
}

static Value *binary(Call *c) {
    return combine_in(c, c->row->kind, operand_dtype(c, "other"));
}

static Value *arithmetic(Call *c) {
    return combine_in(c, c->row->kind, precise_dtype(c, "other"));
}

static Value *logical(Call *c) {
    return combine_in(c, c->row->kind, RUSH_BOOL);
}

static Value *compare(Call *c) {
    return combine_in(c, c->row->kind, common_dtype(c, "self", "other"));
}

/* The option swaps the operands, for rsub. */
static Value *add(Call *c) {
    const char *names[] = {"self", "other"};
    bool scales = arg_differs(c, "alpha", 1);
    Dtype dtype = operand_dtype(c, "other");
    if (scales)
        dtype = working_dtype(dtype);
    Value *x = arg_as(c, names[c->row->option], dtype);
    Value *y = arg_as(c, names[!c->row->option], dtype);
    if (scales)
        y = build_mul(c->b, y, arg_as(c, "alpha", dtype));
    return as_result(c, build_binary(c->b, c->row->kind, x, y));
}

static Value *divide(Call *c) {
    const char *mode = arg_text(c, "rounding_mode", "");
    const char *kind = !*mode ? "div" : strcmp(mode, "floor") == 0 ? "div_floor" : "div_trunc";
    return combine_in(c, kind, precise_dtype(c, "other"));
}

static Value *power(Call *c) {
    Builder *b = c->b;
    Dtype dtype = dtype_part(c->dtype) == RUSH_F64 ? c->dtype : precise_dtype(c, "exponent");
    Value *x = arg_as(c, "self", dtype);
    if (arg_equals(c, "exponent", 0))
        return as_result(c, build_filled(b, x, 1));
    if (arg_equals(c, "exponent", 1))
        return as_result(c, x);
    if (arg_equals(c, "exponent", 2))
        return as_result(c, build_mul(b, x, x));
    if (arg_equals(c, "exponent", 3))
        return as_result(c, build_mul(b, build_mul(b, x, x), x));
    if (arg_equals(c, "exponent", 0.5))
        return as_result(c, build_unary(b, "sqrt", x));
    if (arg_equals(c, "exponent", -0.5))
        return as_result(c, build_unary(b, "rsqrt", x));
    return as_result(c, build_binary(b, "pow", x, arg_as(c, "exponent", dtype)));
}

static Value *skip_nan(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "self"), *y = arg_operand(c, "other");
    Value *extreme = build_binary(b, c->row->kind, x, y);
    extreme = build_where(b, build_binary(b, "ne", x, x), y, extreme);
    return build_where(b, build_binary(b, "ne", y, y), x, extreme);
}

static Value *copy_sign(Call *c) {
    Builder *b = c->b;
    Value *magnitude = build_unary(b, "abs", arg_operand(c, "self"));
    Value *negative = build_sign_bit(b, arg_operand(c, "other"));
    return build_where(b, negative, build_neg(b, magnitude), magnitude);
}

static Value *hypotenuse(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x = build_unary(b, "abs", arg_as(c, "self", dtype));
    Value *y = build_unary(b, "abs", arg_as(c, "other", dtype));
    return as_result(c, build_hypotenuse(b, x, y));
}

/* With the option, to base 2. */
static Value *log_add_exp(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x = arg_as(c, "self", dtype), *y = arg_as(c, "other", dtype);
    Value *high = build_binary(b, "max", x, y), *low = build_binary(b, "min", x, y);
    /* Equal infinities have no difference, but must count as equal. */
    Value *gap = build_masked(b, build_sub(b, low, high), build_binary(b, "eq", x, y), 0);
    Value *rest = build_unary(b, "softplus", c->row->option ? build_by(b, "mul", gap, M_LN2) : gap);
    return as_result(c,
                     build_add(b, high, c->row->option ? build_by(b, "div", rest, M_LN2) : rest));
}

static Value *x_log_y(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x = arg_as(c, "self", dtype), *y = arg_as(c, "other", dtype);
    Value *zero = build_binary(b, "and", build_by(b, "eq", x, 0), build_binary(b, "eq", y, y));
    return as_result(c, build_masked(b, build_mul(b, x, build_unary(b, c->row->kind, y)), zero, 0));
}

static Value *heaviside(Call *c) {
    Value *x = arg_tensor(c, "self"), *step = as_result(c, build_by(c->b, "gt", x, 0));
    return build_where(c->b, build_by(c->b, "eq", x, 0), arg_operand(c, "values"), step);
}

static Value *load_exponent(Call *c) {
    Value *factor = build_unary(c->b, "exp2", arg_as(c, "other", widest_dtype(c->dtype)));
    return as_result(c, build_mul(c->b, arg_as(c, "self", factor->dtype), factor));
}

static Value *add_product(Call *c) {
    Dtype dtype = working_dtype(c->dtype);
    Value *term = arg_as(c, "tensor1", dtype);
    if (arg_given(c, "value"))
        term = build_mul(c->b, term, arg_as(c, "value", dtype));
    term = build_binary(c->b, c->row->kind, term, arg_as(c, "tensor2", dtype));
    return as_result(c, build_add(c->b, arg_as(c, "self", dtype), term));
}

/* Measured from the nearer end, so that the weights 0 and 1 give the ends exactly. */
static Value *lerp(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *start = arg_as(c, "self", dtype), *end = arg_as(c, "end", dtype);
    Value *weight = arg_as(c, "weight", dtype), *span = build_sub(b, end, start);
    Value *forwards = build_add(b, start, build_mul(b, weight, span));
    Value *backwards = build_add(b, end, build_mul(b, build_by(b, "sub", weight, 1), span));
    if (weight->data && weight->rank == 0 && dtype_is_float(dtype))
        return as_result(c, fabs(load_real(weight->data, dtype, 0)) < 0.5 ? forwards : backwards);
    Value *near_start = build_by(b, "lt", build_unary(b, "abs", weight), 0.5);
    return as_result(c, build_where(b, near_start, forwards, backwards));
}

static Value *is_close(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *y = arg_as(c, "other", x->dtype);
    Value *close = build_binary(b, "eq", x, y);
    if (!dtype_is_float(dtype_part(x->dtype))) {
        x = build_convert(b, x, RUSH_F32);
        y = build_convert(b, y, RUSH_F32);
    }
    Value *error = build_unary(b, "abs", build_sub(b, x, y));
    Value *allowed = build_by(b, "mul", build_unary(b, "abs", y), arg_real(c, "rtol", 1e-5));
    allowed = build_by(b, "add", allowed, arg_real(c, "atol", 1e-8));
    Value *within = build_binary(b, "le", error, allowed);
    close =
        build_binary(b, "or", close, build_masked(b, within, build_unary(b, "isinf", error), 0));
    if (!arg_bool(c, "equal_nan", false))
        return close;
    Value *x_nan = build_unary(b, "isnan", x);
    return build_binary(b, "or", close, build_binary(b, "and", x_nan, build_unary(b, "isnan", y)));
}

static Value *where(Call *c) {
    Value *condition = arg_as(c, "condition", RUSH_BOOL), *x = arg_operand(c, "self");
    return build_where(c->b, condition, x, arg_operand(c, "other"));
}

static Value *masked_fill(Call *c) {
    Value *mask = arg_as(c, "mask", RUSH_BOOL), *value = arg_operand(c, "value");
    return build_where(c->b, mask, value, arg_operand(c, "self"));
}

const Converter binary_converters[] = {
    {OPS("aten.add.Tensor", "aten.add.Scalar"), add, "binary", "add"},
    {OPS("aten.sub.Tensor", "aten.sub.Scalar", "aten.subtract.Tensor", "aten.subtract.Scalar"), add,
     "binary", "sub"},
    {OPS("aten.rsub.Tensor", "aten.rsub.Scalar"), add, "binary", "sub", true},
    {OPS("aten.mul.Tensor", "aten.mul.Scalar", "aten.multiply.Tensor", "aten.multiply.Scalar"),
     arithmetic, "binary", "mul"},
    {OPS("aten.div.Tensor", "aten.div.Scalar", "aten.div.Tensor_mode", "aten.div.Scalar_mode",
         "aten.divide.Tensor", "aten.divide.Scalar", "aten.divide.Tensor_mode",
         "aten.divide.Scalar_mode", "aten.true_divide.Tensor", "aten.true_divide.Scalar"),
     divide, "binary"},
    {OPS("aten.floor_divide.default", "aten.floor_divide.Scalar"), arithmetic, "binary",
     "div_floor"},
    {OPS("aten.remainder.Tensor", "aten.remainder.Scalar", "aten.remainder.Scalar_Tensor"), binary,
     "binary", "remainder"},
    {OPS("aten.fmod.Tensor", "aten.fmod.Scalar"), binary, "binary", "fmod"},
    {OPS("aten.maximum.default", "aten.max.other"), binary, "binary", "max"},
    {OPS("aten.minimum.default", "aten.min.other"), binary, "binary", "min"},
    {OPS("aten.atan2.default", "aten.atan2.out", "aten.arctan2.default"), binary, "binary",
     "atan2"},
    {OPS("aten.bitwise_and.Tensor", "aten.bitwise_and.Scalar", "aten.bitwise_and.Scalar_Tensor",
         "aten.__and__.Tensor", "aten.__and__.Scalar"),
     binary, "binary", "and"},
    {OPS("aten.bitwise_or.Tensor", "aten.bitwise_or.Scalar", "aten.bitwise_or.Scalar_Tensor",
         "aten.__or__.Tensor", "aten.__or__.Scalar"),
     binary, "binary", "or"},
    {OPS("aten.bitwise_xor.Tensor", "aten.bitwise_xor.Scalar", "aten.bitwise_xor.Scalar_Tensor",
         "aten.__xor__.Tensor", "aten.__xor__.Scalar"),
     binary, "binary", "xor"},
    {OPS("aten.bitwise_left_shift.Tensor", "aten.bitwise_left_shift.Tensor_Scalar",
         "aten.bitwise_left_shift.Scalar_Tensor", "aten.__lshift__.Tensor",
         "aten.__lshift__.Scalar"),
     binary, "binary", "shift_left"},
    {OPS("aten.bitwise_right_shift.Tensor", "aten.bitwise_right_shift.Tensor_Scalar",
         "aten.bitwise_right_shift.Scalar_Tensor", "aten.__rshift__.Tensor",
         "aten.__rshift__.Scalar"),
     binary, "binary", "shift_right"},
    {OPS("aten.logical_and.default"), logical, "convert binary", "and"},
    {OPS("aten.logical_or.default"), logical, "convert binary", "or"},
    {OPS("aten.logical_xor.default"), logical, "convert binary", "xor"},
    {OPS("aten.eq.Tensor", "aten.eq.Scalar"), compare, "binary", "eq"},
    {OPS("aten.ne.Tensor", "aten.ne.Scalar", "aten.not_equal.Tensor", "aten.not_equal.Scalar"),
     compare, "binary", "ne"},
    {OPS("aten.lt.Tensor", "aten.lt.Scalar", "aten.less.Tensor", "aten.less.Scalar"), compare,
     "binary", "lt"},
    {OPS("aten.le.Tensor", "aten.le.Scalar", "aten.less_equal.Tensor", "aten.less_equal.Scalar"),
     compare, "binary", "le"},
    {OPS("aten.gt.Tensor", "aten.gt.Scalar", "aten.greater.Tensor", "aten.greater.Scalar"), compare,
     "binary", "gt"},
    {OPS("aten.ge.Tensor", "aten.ge.Scalar", "aten.greater_equal.Tensor",
         "aten.greater_equal.Scalar"),
     compare, "binary", "ge"},
    {OPS("aten.pow.Tensor_Tensor", "aten.pow.Tensor_Scalar", "aten.pow.Scalar",
         "aten.float_power.Tensor_Tensor", "aten.float_power.Tensor_Scalar",
         "aten.float_power.Scalar"),
     power, "unary binary"},
    {OPS("aten.fmax.default"), skip_nan, "unary binary select", "max"},
    {OPS("aten.fmin.default"), skip_nan, "unary binary select", "min"},
    {OPS("aten.copysign.Tensor", "aten.copysign.Scalar"), copy_sign, "bitcast unary binary select"},
    {OPS("aten.hypot.default"), hypotenuse, "unary binary select"},
    {OPS("aten.logaddexp.default"), log_add_exp, "unary binary select"},
    {OPS("aten.xlogy.Tensor", "aten.xlogy.Scalar_Self", "aten.xlogy.Scalar_Other",
         "aten.special_xlogy.default", "aten.special_xlogy.self_scalar",
         "aten.special_xlogy.other_scalar"),
     x_log_y, "unary binary select", "log"},
    {OPS("aten.special_xlog1py.default", "aten.special_xlog1py.self_scalar",
         "aten.special_xlog1py.other_scalar"),
     x_log_y, "unary binary select", "log1p"},
    {OPS("aten.logaddexp2.default"), log_add_exp, "unary binary select", .option = true},
    {OPS("aten.heaviside.default"), heaviside, "convert binary select"},
    {OPS("aten.ldexp.Tensor"), load_exponent, "unary binary"},
    {OPS("aten.addcmul.default"), add_product, "binary", "mul"},
    {OPS("aten.addcdiv.default"), add_product, "binary", "div"},
    {OPS("aten.lerp.Tensor", "aten.lerp.Scalar"), lerp, "unary binary select"},
    {OPS("aten.isclose.default"), is_close, "unary binary"},
    {OPS("aten.where.self", "aten.where.Scalar", "aten.where.ScalarSelf", "aten.where.ScalarOther"),
     where, "select"},
    {OPS("aten.masked_fill.Tensor", "aten.masked_fill.Scalar"), masked_fill, "select"},
    {0},
};
