/* The functions of complex numbers that no short formula in real ones gives accurately. */
#include "ops/complex.h"

/* Smith's method, in which no square overflows. PyTorch has its infinities and NaNs. */
static Complex divide(Complex x, Complex y) {
    double a = creal(x), b = cimag(x), c = creal(y), d = cimag(y);
    if (y == 0)
        return complex_of(a / 0.0, b / 0.0);
    if (fabs(c) >= fabs(d)) {
        double ratio = d / c, scale = c + d * ratio;
        return complex_of((a + b * ratio) / scale, (b - a * ratio) / scale);
    }
    double ratio = c / d, scale = d + c * ratio;
    return complex_of((a * ratio + b) / scale, (b * ratio - a) / scale);
}

static Complex exp_less_one(Complex z) {
    double x = creal(z), y = cimag(z), half_sine = sin(y / 2);
    return complex_of(expm1(x) * cos(y) - 2 * half_sine * half_sine, exp(x) * sin(y));
}

static Complex log_one_plus(Complex z) {
    double x = creal(z), y = cimag(z);
    if (cabs(z) < 0.5)
        return complex_of(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));
    return clog(1 + z);
}

Complex complex_log_add_exp(Complex a, Complex b) {
    Complex high = creal(a) < creal(b) ? b : a, low = creal(a) < creal(b) ? a : b;
    if (isnan(creal(a)) || isnan(cimag(a)) || isnan(creal(b)) || isnan(cimag(b)))
        return complex_of(NAN, NAN);
    if (isinf(creal(low)) && creal(low) == creal(high))
        return creal(low) < 0 ? low : clog(cexp(a) + cexp(b));
    return high + log_one_plus(cexp(low - high));
}

/* clang-format off */
static Complex sign(Complex z) { return z == 0 ? 0 : z / cabs(z); }
static Complex reciprocal(Complex z) { return divide(1, z); }
static Complex inverse_root(Complex z) { return reciprocal(csqrt(z)); }
static Complex power_of_two(Complex z) { return cexp(z * M_LN2); }
static Complex binary_log(Complex z) { return clog(z) / M_LN2; }
static Complex decimal_log(Complex z) { return clog(z) / M_LN10; }
static Complex logistic(Complex z) { return reciprocal(1 + cexp(-z)); }
static Complex silu(Complex z) { return z * logistic(z); }
/* clang-format on */

static const struct {
    const char *name;
    Complex (*of_one)(Complex);
    Complex (*of_two)(Complex, Complex);
} kinds[] = {
    {"sign", .of_one = sign},
    {"sqrt", .of_one = csqrt},
    {"rsqrt", .of_one = inverse_root},
    {"reciprocal", .of_one = reciprocal},
    {"exp2", .of_one = power_of_two},
    {"expm1", .of_one = exp_less_one},
    {"log", .of_one = clog},
    {"log2", .of_one = binary_log},
    {"log10", .of_one = decimal_log},
    {"log1p", .of_one = log_one_plus},
    {"sin", .of_one = csin},
    {"cos", .of_one = ccos},
    {"tan", .of_one = ctan},
    {"asin", .of_one = casin},
    {"acos", .of_one = cacos},
    {"atan", .of_one = catan},
    {"sinh", .of_one = csinh},
    {"cosh", .of_one = ccosh},
    {"tanh", .of_one = ctanh},
    {"asinh", .of_one = casinh},
    {"acosh", .of_one = cacosh},
    {"atanh", .of_one = catanh},
    {"sigmoid", .of_one = logistic},
    {"silu", .of_one = silu},
    {"div", .of_two = divide},
    {"pow", .of_two = cpow},
    {"logaddexp", .of_two = complex_log_add_exp},
};

static Status complex_infer(const Node *node, Value *out) {
    const Value *b = node->inputs[1];
    int kind = CHOICE(node, "kind", kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_operands(node, 0, 2, COMPLEXES));
    REQUIRE(!b == !kinds[kind].of_two, "%s has the wrong number of operands", kinds[kind].name);
    set_type_of(out, node->inputs[0]);
    return b ? broadcast_with(out, b->shape, b->rank) : NULL;
}

static Status complex_reference(const Node *node, const Evaluation *e) {
    const Tensor *a = e->in[0], *b = e->in[1], *y = e->out[0];
    int kind = CHOICE(node, "kind", kinds);
    Cursor left = cursor_broadcast(a, y), right = cursor_broadcast(b ? b : a, y);
    for (int64_t i = 0, count = ELEMENTS(y); i < count; i++) {
        Complex z = get_complex(a, cursor_next(&left));
        put_complex(y, i,
                    b ? kinds[kind].of_two(z, get_complex(b, cursor_next(&right)))
                      : kinds[kind].of_one(z));
    }
    return NULL;
}

const Op op_complex = {
    .name = "complex",
    .flags = OP_NO_QUANT,
    ARITY(2, 1),
    .optional_inputs = 1 << 1,
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}),
    .infer = complex_infer,
    .reference = complex_reference,
};
