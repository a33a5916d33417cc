#include "base/os/mathematics.h"
#include "emit/operators.h"

#include <float.h>
/* A kind is one ONNX operator, or else what `compose` makes of several. */
typedef struct HtpFunction {
    const char *name;
    Domain domains;
    const char *op;
    HtpTensor (*compose)(OnnxEmitter *e, HtpTensor a, HtpTensor b);
    const HtpType *range; /* of a bounded function */
} HtpFunction;

static HtpTensor negate(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    return e->domain == INTEGER ? step(e, "Sub", scalar(e, 0), x) : step(e, "Neg", x, none);
}

/* Qualcomm's compiler merges x * number + number, and so loses the saturation between the two. */
static HtpTensor before_adding_number(OnnxEmitter *e, HtpTensor x) {
    return e->domain & QUANTIZED ? kept_apart(e, x) : x;
}

/* The HTP's sum is rough once one step of an operand spans a quarter of the result's range. */
static HtpTensor sum_of(OnnxEmitter *e, const char *op, HtpTensor a, HtpTensor b) {
    if (e->domain & QUANTIZED &&
        4 * fmaxf(a.type.scale, b.type.scale) > type_high(e->result) - type_low(e->result))
        return refuse(e, "its result has far finer steps than an operand");
    return step(e, op, a, b);
}

static HtpTensor add(OnnxEmitter *e, HtpTensor a, HtpTensor b) {
    if (is_uniform(e->node->inputs[0]))
        return sum_of(e, "Add", before_adding_number(e, b), a);
    return sum_of(e, "Add", is_uniform(e->node->inputs[1]) ? before_adding_number(e, a) : a, b);
}

/* Qualcomm's compiler simplifies a quantized (constant - x) + x wrongly, and x - number too. */
static HtpTensor subtract(OnnxEmitter *e, HtpTensor a, HtpTensor b) {
    if (e->domain & QUANTIZED && e->node->inputs[0]->data)
        return add(e, a, mirror(e, b));
    const rush_value *number = e->node->inputs[1];
    if (!(e->domain & QUANTIZED) || !is_uniform(number))
        return sum_of(e, "Sub", a, b);
    return add(e, a, filled(e, type_negated(b.type), shape_of(number), -real_at(number, 0)));
}

/* The minimum of `x` and an operand. With a number, it needs the care that `clip` takes. */
static HtpTensor capped(OnnxEmitter *e, HtpTensor x, size_t input, HtpTensor cap) {
    const rush_value *bound = e->node->inputs[input], *result = e->node->outputs[0];
    if (!(e->domain & QUANTIZED) || !is_uniform(bound))
        return step(e, "Min", x, cap);
    x = clip(e, x, e->result, -INFINITY, real_at(bound, 0));
    return bound->rank ? expand(e, x, shape_of(result)) : x;
}

static HtpTensor minimum(OnnxEmitter *e, HtpTensor a, HtpTensor b) {
    return e->node->inputs[0]->data ? capped(e, b, 0, a) : capped(e, a, 1, b);
}

static HtpTensor reciprocal(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    (void)none;
    return step(e, "Div", scalar(e, 1), x);
}

static HtpTensor rsqrt(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    HtpType root = intermediate(e, 0, sqrt(type_high(x.type)));
    return reciprocal(e, compute(e, "Sqrt", root, IN(x), NULL), none);
}

/* Fused into a product, a float16 function is 1% off, and a 16-bit one misses a clamp before it. */
static HtpTensor unfused(OnnxEmitter *e, const char *op, HtpType type, HtpTensor x) {
    return compute(e, op, type, IN(e->domain == QUANTIZED_8 ? x : kept_apart(e, x)), NULL);
}

/* With 16 bits, the HTP has one output type for a sigmoid and one for a tanh, whichever is asked
 * for. Its other bounded functions wrap around in a type that does not hold them. */
static const HtpType sigmoid_type = {RUSH_U16, 0x1p-16F, 0},
                     tanh_type = {RUSH_U16, 0x1p-15F, 32768},
                     angle_type = {RUSH_U16, 0x1p-14F, 32768};

static HtpTensor bounded(OnnxEmitter *e, const char *op, HtpType wide, HtpTensor x) {
    if (e->domain == QUANTIZED_16 && 32 * e->result.scale < wide.scale)
        return refuse(e, "its result has far finer steps than the HTP's %s", op);
    /* In 8 bits, the sine and cosine of a large angle are several steps off. */
    bool periodic = has_kind(e->node, "sin") || has_kind(e->node, "cos");
    return unfused(e, op, e->domain & (periodic ? QUANTIZED : QUANTIZED_16) ? wide : e->result, x);
}

static HtpTensor sigmoid(OnnxEmitter *e, HtpTensor x) {
    return bounded(e, "Sigmoid", sigmoid_type, x);
}

/* Its table is 0.002 off, whatever the types. */
static HtpTensor gelu(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    (void)none;
    if (e->domain == QUANTIZED_16 && e->result.scale < 0x1p-17F)
        return refuse(e, "its result has far finer steps than the HTP's Gelu");
    return unfused(e, "Gelu", e->result, x);
}

static HtpTensor hardswish(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    return e->domain == FLOAT ? step(e, "HardSwish", x, none)
                              : unfused(e, "HardSwish", e->result, x);
}

/* The HTP fuses a quantized x * sigmoid(x) into the convolution before it, wrongly. So the gate is
 * written 1 - sigmoid(-x). */
static HtpTensor silu(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    (void)none;
    if (e->domain == FLOAT)
        return step(e, "Mul", x, sigmoid(e, x));
    if (e->domain == QUANTIZED_8 &&
        2 * type_magnitude(x.type) * sigmoid_type.scale > e->result.scale)
        return refuse(e, "its result has finer steps than the HTP's sigmoid");
    HtpTensor gate = compute(e, "Sigmoid", sigmoid_type, IN(mirror(e, x)), NULL);
    return step(e, "Mul", x, compute(e, "Sub", sigmoid_type, IN(scalar(e, 1), gate), NULL));
}

static HtpTensor hardsigmoid(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    (void)none;
    x = before_adding_number(e, x);
    HtpTensor shifted = compute(e, "Add", intermediate(e, 0, 6), IN(x, scalar(e, 3)), NULL);
    if (e->domain == FLOAT)
        shifted = clip(e, shifted, shifted.type, 0, 6);
    return step(e, "Mul", shifted, scalar(e, 1.0 / 6));
}

static HtpTensor exp_(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    (void)none;
    return exponential(e, x);
}

/* The HTP's float one is rough near zero, and overflows far from it. Its table for 8 bits adds 1 to
 * the exponential in float32. */
static HtpTensor softplus(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    if (e->domain != FLOAT && e->result.scale < FLT_EPSILON)
        return refuse(e, "its result has far finer steps than the HTP's Softplus");
    if (e->domain != FLOAT)
        return step(e, "Softplus", x, none);
    HtpTensor tail = exponential(e, step(e, "Neg", step(e, "Abs", x, none), none));
    tail = step(e, "Log", step(e, "Add", tail, scalar(e, 1)), none);
    return step(e, "Add", step(e, "Relu", x, none), tail);
}

/* exp(x) - 1 cancels near zero, where 2t / (1 - t) with t = tanh(x / 2) does not. This is the same
 * as t * (exp(x) + 1). */
static HtpTensor expm1_(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    (void)none;
    HtpTensor t = unfused(e, "Tanh", e->result, step(e, "Mul", x, scalar(e, 0.5)));
    return step(e, "Mul", t, step(e, "Add", exponential(e, x), scalar(e, 1)));
}

static HtpTensor gelu_tanh(OnnxEmitter *e, HtpTensor x, HtpTensor none) {
    HtpTensor near = clip(e, x, x.type, -8, 8), square = step(e, "Mul", near, near);
    HtpTensor cubic = step(e, "Mul", square, scalar(e, 0.044715 * sqrt(8 / M_PI)));
    HtpTensor slope = step(e, "Add", cubic, scalar(e, sqrt(8 / M_PI)));
    return step(e, "Mul", x, step(e, "Sigmoid", step(e, "Mul", near, slope), none));
}

static HtpTensor not_equal(OnnxEmitter *e, HtpTensor a, HtpTensor b) {
    return step(e, "Not", step(e, "Equal", a, b), ABSENT);
}

/* The HTP takes exp(b * log(a)), and with a larger b that could wrap: see exponential(). */
#define LARGEST_POWER 5

static HtpTensor power(OnnxEmitter *e, HtpTensor a, HtpTensor b) {
    const rush_value *exponent = e->node->inputs[1];
    double known = exponent->data && exponent->rank == 0 ? real_at(exponent, 0) : 0;
    if (known == 2)
        return step(e, "Mul", a, a);
    require_domain(e, FLOAT, "power other than a square");
    if (known == 0 || !(fabs(known) <= LARGEST_POWER))
        return refuse(e, "the HTP's power needs one constant exponent from -%d to %d, other than 0",
                      LARGEST_POWER, LARGEST_POWER);
    return step(e, "Pow", a, b);
}

static const HtpFunction unary_kinds[] = {
    {"abs", NUMBERS, .op = "Abs"},
    {"sign", REALS, .op = "Sign"},
    {"not", BOOLEAN, .op = "Not"},
    {"floor", FLOAT | QUANTIZED_8, .op = "Floor"},
    {"ceil", FLOAT | QUANTIZED_8, .op = "Ceil"},
    {"round", FLOAT | QUANTIZED_8, .op = "Round"},
    {"sqrt", REALS, .op = "Sqrt"},
    {"log", FLOAT | QUANTIZED_8, .op = "Log"},
    {"sin", REALS, .op = "Sin", .range = &angle_type},
    {"cos", REALS, .op = "Cos", .range = &angle_type},
    {"asin", QUANTIZED, .op = "Asin"},
    {"atan", REALS, .op = "Atan", .range = &angle_type},
    {"hardswish", REALS, .compose = hardswish},
    {"isnan", FLOAT, .op = "IsNaN"},
    {"neg", NUMBERS, .compose = negate},
    {"exp", REALS, .compose = exp_},
    {"reciprocal", REALS, .compose = reciprocal},
    {"rsqrt", REALS, .compose = rsqrt},
    {"sigmoid", REALS, .op = "Sigmoid", .range = &sigmoid_type},
    {"tanh", REALS, .op = "Tanh", .range = &tanh_type},
    {"gelu", REALS, .compose = gelu},
    {"silu", REALS, .compose = silu},
    {"hardsigmoid", REALS, .compose = hardsigmoid},
    {"softplus", FLOAT | QUANTIZED_8, .compose = softplus},
    {"expm1", FLOAT, .compose = expm1_},
    {"gelu_tanh", FLOAT, .compose = gelu_tanh},
    {0},
};

static const HtpFunction binary_kinds[] = {
    {"mul", NUMBERS, .op = "Mul"},
    {"div", REALS, .op = "Div"},
    {"max", NUMBERS, .op = "Max"},
    {"min", NUMBERS, .compose = minimum},
    {"and", BOOLEAN, .op = "And"},
    {"or", BOOLEAN, .op = "Or"},
    {"xor", BOOLEAN, .op = "Xor"},
    {"eq", NUMBERS, .op = "Equal"},
    {"lt", NUMBERS, .op = "Less"},
    {"le", NUMBERS, .op = "LessOrEqual"},
    {"gt", NUMBERS, .op = "Greater"},
    {"ge", NUMBERS, .op = "GreaterOrEqual"},
    {"add", NUMBERS, .compose = add},
    {"sub", NUMBERS, .compose = subtract},
    {"ne", NUMBERS, .compose = not_equal},
    {"pow", REALS, .compose = power},
    {0},
};

static HtpTensor emit_kind(OnnxEmitter *e, const HtpFunction *kind) {
    while (kind->name && !has_kind(e->node, kind->name))
        kind++;
    if (!kind->name)
        return refuse(e, "the HTP has no %s", rush_attr_text(e->node, "kind"));
    require_domain(e, kind->domains, kind->name);

    HtpTensor a = operand(e, 0), b = e->node->input_count > 1 ? operand(e, 1) : ABSENT;
    rush_value *const *in = e->node->inputs;
    if (e->node->outputs[0]->dtype == RUSH_BOOL && b.type.scale && !in[0]->data && !in[1]->data &&
        !type_equal(a.type, b.type))
        return refuse(e, "the HTP rounds to compare two scales, so near ties would differ");
    if (kind->range)
        return bounded(e, kind->op, *kind->range, a);
    return kind->op ? step(e, kind->op, a, b) : kind->compose(e, a, b);
}

HtpTensor emit_unary(OnnxEmitter *e) {
    return emit_kind(e, unary_kinds);
}

HtpTensor emit_binary(OnnxEmitter *e) {
    return emit_kind(e, binary_kinds);
}

static bool is_number(const rush_value *bound) {
    return !bound || (bound->data && bound->rank == 0 && !isnan(real_at(bound, 0)));
}

HtpTensor emit_clamp(OnnxEmitter *e) {
    const rush_value *low = e->node->inputs[1], *high = e->node->inputs[2];
    HtpTensor x = operand(e, 0);
    if (e->domain == INTEGER || !is_number(low) || !is_number(high)) {
        x = low ? step(e, "Max", x, operand_as(e, 1, e->result)) : x;
        return high ? capped(e, x, 2, operand_as(e, 2, e->result)) : x;
    }
    HtpType y = e->result;
    double top = high ? real_at(high, 0) : INFINITY;
    double bottom = fmin(low ? real_at(low, 0) : -INFINITY, top);
    /* The type's own range usually does all the clamping. */
    if (y.scale && bottom < type_low(y) + y.scale / 2 && top > type_high(y) - y.scale / 2)
        return x;
    if (bottom == 0 && top == INFINITY && e->domain == FLOAT)
        return step(e, "Relu", x, ABSENT);
    return clip(e, x, y, bottom, top);
}

HtpTensor emit_select(OnnxEmitter *e) {
    HtpTensor condition = operand(e, 0), a = operand_as(e, 1, e->result);
    return apply(e, "Where", e->result, IN(condition, a, operand_as(e, 2, e->result)), NULL);
}

HtpTensor emit_convert(OnnxEmitter *e) {
    const rush_value *from = e->node->inputs[0], *to = e->node->outputs[0];
    HtpTensor x = operand_as(e, 0, type_of(from));
    HtpType type = type_of(to);
    bool from_real = from->quant || from->dtype == RUSH_F32 || from->dtype == RUSH_F16;
    if (type.dtype == RUSH_I32 && from_real)
        return refuse(e, "the HTP rounds a float to an integer, where PyTorch truncates");
    if (type.scale && from->dtype == RUSH_BOOL)
        return apply(e, "Where", type, IN(x, scalar_as(e, type, 1), scalar_as(e, type, 0)), NULL);
    if (type.scale && !from_real)
        return refuse(e, "the HTP quantizes an integer by way of float16");
    if (type.dtype == RUSH_BOOL && from->dtype != RUSH_BOOL) {
        x = operand(e, 0);
        return not_equal(e, x, scalar_as(e, x.type, 0));
    }
    return x;
}
