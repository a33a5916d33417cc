/* torch.special and its relatives, and functions of a number's bits. */
#include "ops/special/special.h"
#include "import/graph/converter.h"

#include <math.h>

/* The formulas below compute in float64, since many would lose digits or overflow in float32. */
static Value *wide(Call *c, const char *name) {
    return build_convert(c->b, arg_working(c, name), RUSH_F64);
}

static Value *of_one(Call *c) {
    return build_unary(c->b, c->row->kind, arg_operand(c, "0"));
}

static Value *of_two(Call *c) {
    Dtype dtype = working_dtype(c->dtype);
    Value *x = arg_as(c, "0", dtype);
    return as_result(c, build_binary(c->b, c->row->kind, x, arg_as(c, "1", dtype)));
}

/* From the scaled function. The option is the sign of the exponent that undoes the scaling. */
static Value *modified_bessel(Call *c) {
    Builder *b = c->b;
    Value *scaled = build_convert(b, build_unary(b, c->row->kind, arg_working(c, "0")), RUSH_F64);
    Value *exponent =
        build_by(b, "mul", build_unary(b, "abs", wide(c, "0")), (double)c->row->option);
    return as_result(c, build_mul(b, scaled, build_unary(b, "exp", exponent)));
}

static Value *spherical_bessel(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "0"), *y = build_div(b, build_unary(b, "sin", x), x);
    y = build_masked(b, y, build_by(b, "eq", x, 0), 1);
    return build_masked(b, y, build_unary(b, "isinf", x), 0);
}

/* (-1)^(n + 1) * n! * zeta(n + 1, x) */
static Value *polygamma(Call *c) {
    Builder *b = c->b;
    int64_t order = arg_int(c, "n", 0);
    Value *x = order <= 4 ? arg_working(c, "self") : wide(c, "self"); /* as the factor grows */
    if (!require(c, order >= 0, "its order is negative") || order == 0)
        return as_result(c, build_unary(b, "digamma", x));
    double next = (double)order + 1, factor = (order % 2 ? 1 : -1) * exp(log_gamma(next));
    Value *sum = build_binary(b, "zeta", build_real(b, x->dtype, next), x);
    return as_result(c, build_by(b, "mul", sum, factor));
}

static Value *multivariate_log_gamma(Call *c) {
    Builder *b = c->b;
    int64_t count = arg_int(c, "p", 1);
    Value *x = wide(c, "self");
    Value *halves = build_by(b, "mul", build_convert(b, build_iota(b, SIZE(count)), RUSH_F64), 0.5);
    Value *terms = build_unary(b, "lgamma", build_sub(b, build_unsqueeze(b, x, x->rank), halves));
    Value *sum = build_reduce(b, "sum", terms, 1U << x->rank, false);
    return as_result(c,
                     build_by(b, "add", sum, (double)count * ((double)count - 1) * log(M_PI) / 4));
}

static Value *entropy(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self");
    Value *y = build_mul(b, build_neg(b, x), build_unary(b, "log", x));
    y = build_masked(b, y, build_by(b, "eq", x, 0), 0);
    return as_result(c, build_masked(b, y, build_by(b, "lt", x, 0), -INFINITY));
}

/* Each tail by the form that neither underflows nor rounds to 1. */
static Value *log_normal_cdf(Call *c) {
    Builder *b = c->b;
    Value *t = build_by(b, "mul", wide(c, "self"), M_SQRT1_2);
    Value *scaled = build_by(b, "mul", build_unary(b, "erfcx", build_neg(b, t)), 0.5);
    Value *left = build_sub(b, build_unary(b, "log", scaled), build_mul(b, t, t));
    Value *right = build_unary(b, "log1p", build_by(b, "mul", build_unary(b, "erfc", t), -0.5));
    return as_result(c, build_where(b, build_by(b, "lt", t, 0), left, right));
}

/* The four kinds are U(n) + f * U(n - 1), where the row's kind names f. With the option, they are
 * shifted onto 0 to 1. */
static Value *chebyshev(Call *c) {
    Builder *b = c->b;
    Value *x = wide(c, "x"), *degree = build_unary(b, "trunc", wide(c, "n"));
    if (c->row->option)
        x = build_by(b, "sub", build_by(b, "mul", x, 2), 1);
    Value *y = build_binary(b, "chebyshev", x, degree);
    if (!c->row->kind)
        return as_result(c, y);
    Value *lower = build_binary(b, "chebyshev", x, build_by(b, "sub", degree, 1));
    if (strcmp(c->row->kind, "-x") == 0)
        lower = build_masked(b, build_mul(b, lower, x), build_by(b, "lt", degree, 1), 0);
    return as_result(c, build_binary(b, *c->row->kind == '-' ? "sub" : "add", y, lower));
}

/* He(n, x) = H(n, x / sqrt(2)) / sqrt(2)^n */
static Value *probabilists_hermite(Call *c) {
    Builder *b = c->b;
    Value *degree = build_unary(b, "trunc", wide(c, "n"));
    Value *y = build_binary(b, "hermite", build_by(b, "mul", wide(c, "x"), M_SQRT1_2), degree);
    Value *factor = build_unary(b, "exp2", build_by(b, "mul", build_by(b, "max", degree, 0), -0.5));
    return as_result(c, build_mul(b, y, factor));
}

static Value *common_multiple(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "self"), *y = arg_operand(c, "other");
    Value *divisor = build_binary(b, "gcd", x, y);
    divisor = build_masked(b, divisor, build_by(b, "eq", divisor, 0), 1);
    return build_unary(b, "abs", build_mul(b, build_binary(b, "div_trunc", x, divisor), y));
}

/* ---- Bits ---- */

/* The floats of one sign lie in the order of their bits. */
static Value *next_after(Call *c) {
    Builder *b = c->b;
    size_t size = rush_dtype_size(c->dtype);
    Dtype bits = size == 8 ? RUSH_I64 : size == 4 ? RUSH_I32 : RUSH_I16;
    Value *x = arg_operand(c, "self"), *goal = arg_operand(c, "other");
    Value *rises = build_binary(b, "gt", goal, x), *is_zero = build_by(b, "eq", x, 0);
    Value *grows =
        build_binary(b, "or", is_zero, build_binary(b, "eq", rises, build_by(b, "gt", x, 0)));
    Value *step = build_where(b, grows, build_int(b, bits, 1), build_int(b, bits, -1));
    Value *zero = build_where(b, rises, build_real(b, c->dtype, 0), build_real(b, c->dtype, -0.0));
    Value *start = build_bits_as(b, build_where(b, is_zero, zero, x), bits);
    Value *y = build_bits_as(b, build_add(b, start, step), c->dtype);
    y = build_where(b, build_binary(b, "eq", x, goal), goal, y);
    Value *is_nan =
        build_binary(b, "or", build_unary(b, "isnan", x), build_unary(b, "isnan", goal));
    return build_masked(b, y, is_nan, NAN);
}

static Value *split_exponent(Call *c) {
    enum { FRACTION_BITS = 52, EXPONENT_MASK = 0x7ff, EXPONENT_OF_HALF = 1022, LIFT = 64 };
    Builder *b = c->b;
    Value *x = arg_as(c, "self", RUSH_F64), *size = build_unary(b, "abs", x);
    /* A subnormal number has no exponent to read until it is lifted. */
    Value *lift = build_by(b, "mul", build_convert(b, build_by(b, "lt", size, 1), RUSH_I64), LIFT);
    Value *factor = build_unary(b, "exp2", build_convert(b, lift, RUSH_F64));
    Value *bits = build_bits_as(b, build_mul(b, x, factor), RUSH_I64);
    Value *field =
        build_by(b, "and", build_by(b, "shift_right", bits, FRACTION_BITS), EXPONENT_MASK);
    Value *excess = build_by(b, "sub", field, EXPONENT_OF_HALF);
    bits = build_sub(b, bits, build_by(b, "shift_left", excess, FRACTION_BITS));
    Value *splits =
        build_binary(b, "and", build_by(b, "gt", size, 0), build_by(b, "lt", size, INFINITY));
    Value *exponent = build_where(b, splits, build_sub(b, excess, lift), build_int(b, RUSH_I64, 0));
    give(c, 1, build_convert(b, exponent, RUSH_I32));
    return as_result(c, build_where(b, splits, build_bits_as(b, bits, RUSH_F64), x));
}

#define SPECIAL(name) "aten.special_" name ".default"
#define POLYNOMIAL(name)                                                                           \
    OPS(SPECIAL(name), "aten.special_" name ".x_scalar", "aten.special_" name ".n_scalar")

const Converter special_converters[] = {
    {OPS("aten.digamma.default", SPECIAL("digamma"), SPECIAL("psi")), of_one, "unary", "digamma"},
    {OPS("aten.polygamma.default", SPECIAL("polygamma")), polygamma, "unary binary"},
    {OPS("aten.mvlgamma.default", SPECIAL("multigammaln")), multivariate_log_gamma,
     "unary binary reduce"},
    {OPS("aten.igamma.default", SPECIAL("gammainc")), of_two, "binary", "igamma"},
    {OPS("aten.igammac.default", SPECIAL("gammaincc")), of_two, "binary", "igammac"},
    {OPS(SPECIAL("zeta"), "aten.special_zeta.self_scalar", "aten.special_zeta.other_scalar"),
     of_two, "binary", "zeta"},
    {OPS(SPECIAL("entr")), entropy, "unary binary select"},

    {OPS("aten.erfinv.default", SPECIAL("erfinv")), of_one, "unary", "erfinv"},
    {OPS(SPECIAL("erfcx")), of_one, "unary", "erfcx"},
    {OPS(SPECIAL("ndtri")), of_one, "unary", "ndtri"},
    {OPS(SPECIAL("log_ndtr")), log_normal_cdf, "unary binary select"},

    {OPS(SPECIAL("bessel_j0")), of_one, "unary", "j0"},
    {OPS(SPECIAL("bessel_j1")), of_one, "unary", "j1"},
    {OPS(SPECIAL("bessel_y0")), of_one, "unary", "y0"},
    {OPS(SPECIAL("bessel_y1")), of_one, "unary", "y1"},
    {OPS(SPECIAL("i0e")), of_one, "unary", "i0e"},
    {OPS(SPECIAL("i1e")), of_one, "unary", "i1e"},
    {OPS(SPECIAL("scaled_modified_bessel_k0")), of_one, "unary", "k0e"},
    {OPS(SPECIAL("scaled_modified_bessel_k1")), of_one, "unary", "k1e"},
    {OPS("aten.i0.default", SPECIAL("i0"), SPECIAL("modified_bessel_i0")), modified_bessel,
     "unary binary", "i0e", 1},
    {OPS(SPECIAL("i1"), SPECIAL("modified_bessel_i1")), modified_bessel, "unary binary", "i1e", 1},
    {OPS(SPECIAL("modified_bessel_k0")), modified_bessel, "unary binary", "k0e", -1},
    {OPS(SPECIAL("modified_bessel_k1")), modified_bessel, "unary binary", "k1e", -1},
    {OPS(SPECIAL("spherical_bessel_j0")), spherical_bessel, "unary binary select"},
    {OPS(SPECIAL("airy_ai")), of_one, "unary", "airy"},

    {POLYNOMIAL("chebyshev_polynomial_t"), chebyshev, "unary binary select", "-x"},
    {POLYNOMIAL("chebyshev_polynomial_u"), chebyshev, "unary binary"},
    {POLYNOMIAL("chebyshev_polynomial_v"), chebyshev, "unary binary", "-1"},
    {POLYNOMIAL("chebyshev_polynomial_w"), chebyshev, "unary binary", "1"},
    {POLYNOMIAL("shifted_chebyshev_polynomial_t"), chebyshev, "unary binary select", "-x", true},
    {POLYNOMIAL("shifted_chebyshev_polynomial_u"), chebyshev, "unary binary", NULL, true},
    {POLYNOMIAL("shifted_chebyshev_polynomial_v"), chebyshev, "unary binary", "-1", true},
    {POLYNOMIAL("shifted_chebyshev_polynomial_w"), chebyshev, "unary binary", "1", true},
    {POLYNOMIAL("hermite_polynomial_h"), of_two, "binary", "hermite"},
    {POLYNOMIAL("hermite_polynomial_he"), probabilists_hermite, "unary binary"},
    {POLYNOMIAL("laguerre_polynomial_l"), of_two, "binary", "laguerre"},
    {POLYNOMIAL("legendre_polynomial_p"), of_two, "binary", "legendre"},

    {OPS("aten.gcd.default"), of_two, "binary", "gcd"},
    {OPS("aten.lcm.default"), common_multiple, "unary binary select"},
    {OPS("aten.nextafter.default"), next_after, "bitcast unary binary select"},
    {OPS("aten.frexp.Tensor"), split_exponent, "bitcast unary binary select"},
    {0},
};
