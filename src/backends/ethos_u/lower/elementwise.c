/* unary, binary, clamp and convert. */
#include "lowering.h"

/* clang-format off */
static double negate(double x) { return -x; }
static double sign(double x) { return (x > 0) - (x < 0); }
static double inverse_root(double x) { return 1 / sqrt(x); }
static double reciprocal(double x) { return 1 / x; }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double gelu(double x) { return x * erfc(-x * M_SQRT1_2) / 2; }
static double gelu_tanh(double x) { return x * sigmoid(sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)); }
static double hardsigmoid(double x) { return fmin(fmax(x / 6 + 0.5, 0), 1); }
static double hardswish(double x) { return x * hardsigmoid(x); }
static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }
static double mish(double x) { return x * tanh(softplus(x)); }
static double sum(double a, double b) { return a + b; }
static double difference(double a, double b) { return a - b; }
static double product(double a, double b) { return a * b; }
static double quotient(double a, double b) { return a / b; }

static const struct {
    const char *kind;
    Function function;
} functions[] = {
#define UNARY(kind, f) {kind, {.unary = f}}
#define BINARY(kind, f) {kind, {.binary = f}}
    UNARY("abs", fabs), UNARY("neg", negate), UNARY("sign", sign), UNARY("floor", floor),
    UNARY("ceil", ceil), UNARY("round", rint), UNARY("trunc", trunc), UNARY("sqrt", sqrt),
    UNARY("rsqrt", inverse_root), UNARY("reciprocal", reciprocal), UNARY("exp", exp),
    UNARY("exp2", exp2), UNARY("expm1", expm1), UNARY("log", log), UNARY("log2", log2),
    UNARY("log10", log10), UNARY("log1p", log1p), UNARY("sin", sin), UNARY("cos", cos),
    UNARY("tan", tan), UNARY("asin", asin), UNARY("acos", acos), UNARY("atan", atan),
    UNARY("sinh", sinh), UNARY("cosh", cosh), UNARY("tanh", tanh), UNARY("asinh", asinh),
    UNARY("acosh", acosh), UNARY("atanh", atanh), UNARY("erf", erf), UNARY("erfc", erfc),
    UNARY("sigmoid", sigmoid), UNARY("silu", silu), UNARY("gelu", gelu),
    UNARY("gelu_tanh", gelu_tanh), UNARY("hardswish", hardswish),
    UNARY("hardsigmoid", hardsigmoid), UNARY("mish", mish), UNARY("softplus", softplus),
    BINARY("add", sum), BINARY("sub", difference), BINARY("mul", product),
    BINARY("div", quotient), BINARY("pow", pow), BINARY("fmod", fmod), BINARY("atan2", atan2),
};
/* clang-format on */

static const char wraps[] = "plain integers wrap around in PyTorch, and saturate on the NPU";

/* The node as a function of one operand; any other is a scalar constant. */
static Tensor tabulate(Lowering *l, const rush_node *node, size_t input) {
    size_t i = 0;
    while (i < COUNT_OF(functions) && !has_kind(node, functions[i].kind))
        i++;
    REQUIRE(i < COUNT_OF(functions), "it has no `%s`", rush_attr_text(node, "kind"));
    Function function = functions[i].function;
    function.constant = function.binary ? real_at(node->inputs[1 - input], 0) : 0;
    function.constant_first = input == 1;
    Grid from = grid_of(node->inputs[input]);
    return apply_function(l, operand_on(l, node, input, from), from, grid_of(node->outputs[0]),
                          function);
}

/* No interpolation follows the corners of hardsigmoid and hardswish. */
static Tensor hard_gate(Lowering *l, const rush_node *node) {
    enum { ONE = 1 << 20, KEPT_BITS = 12 };
    Grid from = grid_of(node->inputs[0]), to = grid_of(node->outputs[0]);
    Tensor gate = operand_on(l, node, 0, grid_of_type(INT32, 6.0 / ONE));
    gate = clamp(l, combine_scalar(l, ADD, gate, ONE / 2), 0, ONE);
    if (has_kind(node, "hardsigmoid")) {
        require_precision(l, 0.5 / ONE, to);
        return requantize(l, gate, grid_within(INT32, 1.0 / ONE, ONE + 1), to);
    }
    double unit = ldexp(from.scale, -KEPT_BITS);
    require_precision(l, fmin(3, grid_reach(from) * from.scale) * 0.5 / ONE + unit / 2, to);
    Tensor x = operand_on(l, node, 0, grid_of_type(INT32, from.scale));
    return requantize(l, multiply(l, x, gate, ilogb(ONE) - KEPT_BITS),
                      grid_within(INT32, unit, ldexp(grid_reach(from), KEPT_BITS)), to);
}

Tensor lower_unary(Lowering *l, const rush_node *node) {
    REQUIRE(node->outputs[0]->quant, "%s", wraps);
    if (grid_of(node->inputs[0]).type == INT16 &&
        (has_kind(node, "hardsigmoid") || has_kind(node, "hardswish")))
        return hard_gate(l, node);
    return tabulate(l, node, 0);
}

static Tensor broadcast_operand(Lowering *l, const rush_node *node, size_t input, Grid grid) {
    return aligned(l, node, input, operand_on(l, node, input, grid));
}

/* An operand's integers, widened to count in `unit`. A constant on a grid starts as narrow as any
 * other operand, since Vela then fuses the widening into the operator. */
static Tensor widened(Lowering *l, const rush_node *node, size_t input, double unit) {
    const rush_value *value = node->inputs[input];
    Grid wide = grid_of_type(INT32, unit);
    if (!is_on_grid(value))
        return broadcast_operand(l, node, input, wide);
    Tensor x = broadcast_operand(l, node, input, grid_of(value));
    /* The RESHAPE goes before the widening, for the same reason. */
    return requantize(l, settled(l->t, x), grid_of(value), wide);
}

static double largest_real(const rush_value *value, double (*of)(double)) {
    if (!value->data)
        return grid_reach(grid_of(value)) * grid_of(value).scale;
    double largest = 0;
    for (int64_t i = 0, count = value_elements(value); i < count; i++) {
        double size = fabs(of(real_at(value, i)));
        largest = isnan(size) ? INFINITY : fmax(largest, size);
    }
    return largest;
}

static Tensor add_reals(Lowering *l, const rush_node *node, Operator op) {
    double unit = 0, largest = 0;
    for (size_t i = 0; i < 2; i++) {
        const rush_value *value = node->inputs[i];
        double size = largest_real(value, fabs);
        largest += size;
        /* The NPU's own addition widens by these shifts. */
        Grid grid = grid_of(value);
        unit = fmax(unit, is_on_grid(value) ? ldexp(grid.scale, grid.type == INT8 ? -19 : -14)
                                            : ldexp(size, -29));
    }
    REQUIRE(isfinite(largest), "its constant is not finite");
    Grid to = grid_of(node->outputs[0]);
    require_precision(l, unit, to);
    Tensor a = widened(l, node, 0, unit), b = widened(l, node, 1, unit);
    return requantize(l, combine(l, op, a, b), grid_within(INT32, unit, largest / unit + 2), to);
}

/* The product of one operand with `of` the other, a constant that gets all the bits to spare. */
static Tensor multiply_by_constant(Lowering *l, const rush_node *node, size_t input,
                                   double (*of)(double)) {
    const rush_value *constant = node->inputs[1 - input];
    Grid from = grid_of(node->inputs[input]), to = grid_of(node->outputs[0]);
    double largest = largest_real(constant, of), reach = grid_reach(from);
    REQUIRE(isfinite(largest), "its constant factor is not finite");
    double unit = fmax(largest, 0x1p-100) / floor(0x1p30 / reach);
    if (value_elements(constant) > 1)
        require_precision(l, reach * from.scale * unit / 2, to);

    rush_order order = operand_order(l, node, 1 - input);
    Tensor factors = tosa_constant(l->t, INT32, stored_shape(constant, order));
    for (int64_t i = 0, count = l->t->dry ? 0 : value_elements(constant); i < count; i++)
        tosa_element(l->t, llrint(of(real_at(constant, logical_index(constant, order, i))) / unit));
    Tensor y =
        multiply(l, widened(l, node, input, from.scale), aligned(l, node, 1 - input, factors), 0);
    return requantize(l, y, grid_within(INT32, from.scale * unit, 0x1p30 + 1), to);
}

static double itself(double x) {
    return x;
}

static Tensor multiply_reals(Lowering *l, const rush_node *node) {
    for (size_t i = 0; i < 2; i++)
        if (!is_on_grid(node->inputs[1 - i]))
            return multiply_by_constant(l, node, i, itself);
    Grid a = grid_of(node->inputs[0]), b = grid_of(node->inputs[1]);
    Tensor left = widened(l, node, 0, a.scale), right = widened(l, node, 1, b.scale);
    return requantize(l, multiply(l, left, right, 0),
                      grid_within(INT32, a.scale * b.scale, grid_reach(a) * grid_reach(b) + 1),
                      grid_of(node->outputs[0]));
}

/* Of integers on one grid. TOSA has these operators only for int32. */
static Tensor combine_widened(Lowering *l, Operator op, Tensor a, Tensor b) {
    Grid narrow = grid_of_type(a.type, 1), wide = grid_of_type(INT32, 1);
    a = requantize(l, settled(l->t, a), narrow, wide);
    b = requantize(l, settled(l->t, b), narrow, wide);
    Tensor y = op == MUL ? multiply(l, a, b, 0) : combine(l, op, a, b);
    return requantize(l, y, grid_within(INT32, 1, grid_reach(narrow)), narrow);
}

static Tensor combine_on_result_grid(Lowering *l, const rush_node *node, Operator op) {
    Grid grid = grid_of(node->outputs[0]);
    Tensor a = broadcast_operand(l, node, 0, grid), b = broadcast_operand(l, node, 1, grid);
    return combine_widened(l, op, a, b);
}

static bool is_scalar_constant(const rush_value *value) {
    return value->data && value_elements(value) == 1;
}

Tensor lower_binary(Lowering *l, const rush_node *node) {
    /* Rounding keeps the order of numbers, so it may come first. */
    if (has_kind(node, "max") || has_kind(node, "min"))
        return combine_on_result_grid(l, node, has_kind(node, "max") ? MAXIMUM : MINIMUM);

    bool adds = has_kind(node, "add") || has_kind(node, "sub"), multiplies = has_kind(node, "mul");
    Operator op = multiplies ? MUL : has_kind(node, "add") ? ADD : SUB;
    /* The host offers int64 only where the result is known to fit. */
    if (node->outputs[0]->dtype == RUSH_I64 && (adds || multiplies))
        return combine_on_result_grid(l, node, op);
    REQUIRE(node->outputs[0]->quant, "%s", wraps);

    size_t input = node->inputs[0]->data ? 1 : 0;
    bool has_scalar = is_scalar_constant(node->inputs[1 - input]);
    if (has_scalar && grid_of(node->inputs[input]).type == INT8)
        return tabulate(l, node, input);
    if (adds)
        return add_reals(l, node, op);
    if (multiplies)
        return multiply_reals(l, node);
    if (has_kind(node, "div") && node->inputs[1]->data)
        return multiply_by_constant(l, node, 0, reciprocal);
    REQUIRE(has_scalar, "it has `%s` only with a scalar constant", rush_attr_text(node, "kind"));
    return tabulate(l, node, input);
}

Tensor lower_clamp(Lowering *l, const rush_node *node) {
    Grid grid = grid_of(node->outputs[0]), all = grid_of_type(grid.type, 1);
    Tensor x = broadcast_operand(l, node, 0, grid);
    const rush_value *low = node->inputs[1], *high = node->inputs[2];
    if ((low && !is_scalar_constant(low)) || (high && !is_scalar_constant(high))) {
        x = low ? combine_widened(l, MAXIMUM, x, broadcast_operand(l, node, 1, grid)) : x;
        return high ? combine_widened(l, MINIMUM, x, broadcast_operand(l, node, 2, grid)) : x;
    }
    int64_t min = low ? grid_round(grid, real_at(low, 0)) : grid.min;
    int64_t max = high ? grid_round(grid, real_at(high, 0)) : grid.max;
    /* `x` is within the grid's own range already. */
    return clamp(l, x, min > grid.min ? min : all.min, max < grid.max ? max : all.max);
}

Tensor lower_convert(Lowering *l, const rush_node *node) {
    Grid from = grid_of(node->inputs[0]), to = grid_of(node->outputs[0]);
    if (!node->outputs[0]->quant) {
        REQUIRE(!node->inputs[0]->quant, "it rounds to the nearest, where a cast rounds to zero");
        REQUIRE(from.min - from.zero >= to.min - to.zero &&
                    from.max - from.zero <= to.max - to.zero,
                "%s", wraps);
    }
    return operand_on(l, node, 0, to);
}
