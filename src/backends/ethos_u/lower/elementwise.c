/* unary, binary, clamp and convert. */
#include "lowering.h"

/* clang-format off */
static double reciprocal(double x) { return 1 / x; }
static double sum(double a, double b) { return a + b; }
static double difference(double a, double b) { return a - b; }
static double product(double a, double b) { return a * b; }
static double quotient(double a, double b) { return a / b; }
/* clang-format on */

static const struct {
    const char *kind;
    double (*function)(double, double);
} binaries[] = {{"add", sum}, {"sub", difference}, {"mul", product}, {"div", quotient},
                {"pow", pow}, {"fmod", fmod},      {"atan2", atan2}};

static const char wraps[] = "plain integers wrap around in PyTorch, and saturate on the NPU";

/* The node as a function of one operand; any other is a scalar constant. */
static TosaTensor tabulate(Lowerer *l, const rush_node *node, size_t input) {
    const char *kind = rush_attr_text(node, "kind");
    Function function = {.unary = host->unary_function(kind)};
    for (size_t i = 0; i < COUNT_OF(binaries); i++)
        if (has_kind(node, binaries[i].kind))
            function.binary = binaries[i].function;
    REQUIRE(function.unary || function.binary, "it has no `%s`", kind);
    function.constant = function.binary ? real_at(node->inputs[1 - input], 0) : 0;
    function.constant_first = input == 1;
    NpuGrid from = grid_of(node->inputs[input]);
    return apply_function(l, operand_on(l, node, input, from), from, grid_of(node->outputs[0]),
                          function);
}

/* No interpolation follows the corners of hardsigmoid and hardswish. */
static TosaTensor hard_gate(Lowerer *l, const rush_node *node) {
    enum { ONE = 1 << 20, KEPT_BITS = 12 };
    NpuGrid from = grid_of(node->inputs[0]), to = grid_of(node->outputs[0]);
    TosaTensor gate = operand_on(l, node, 0, grid_of_type(INT32, 6.0 / ONE));
    gate = clamp(l, combine_scalar(l, ADD, gate, ONE / 2), 0, ONE);
    if (has_kind(node, "hardsigmoid")) {
        require_precision(l, 0.5 / ONE, to);
        return requantize(l, gate, grid_within(INT32, 1.0 / ONE, ONE + 1), to);
    }
    double unit = ldexp(from.scale, -KEPT_BITS);
    require_precision(l, fmin(3, grid_reach(from) * from.scale) * 0.5 / ONE + unit / 2, to);
    TosaTensor x = operand_on(l, node, 0, grid_of_type(INT32, from.scale));
    return requantize(l, multiply(l, x, gate, ilogb(ONE) - KEPT_BITS),
                      grid_within(INT32, unit, ldexp(grid_reach(from), KEPT_BITS)), to);
}

TosaTensor lower_unary(Lowerer *l, const rush_node *node) {
    if (node->outputs[0]->dtype == RUSH_BOOL)
        return lower_condition(l, node);
    REQUIRE(node->outputs[0]->quant, "%s", wraps);
    if (grid_of(node->inputs[0]).type == INT16 &&
        (has_kind(node, "hardsigmoid") || has_kind(node, "hardswish")))
        return hard_gate(l, node);
    return tabulate(l, node, 0);
}

static TosaTensor add_reals(Lowerer *l, const rush_node *node, TosaOperator op) {
    double unit = 0, largest = 0;
    for (size_t i = 0; i < 2; i++) {
        const rush_value *value = node->inputs[i];
        double size = largest_real(value, fabs);
        largest += size;
        /* The NPU's own addition widens by these shifts. */
        NpuGrid grid = grid_of(value);
        unit = fmax(unit, is_on_grid(value) ? ldexp(grid.scale, grid.type == INT8 ? -19 : -14)
                                            : ldexp(size, -29));
    }
    REQUIRE(isfinite(largest), "its constant is not finite");
    NpuGrid to = grid_of(node->outputs[0]);
    require_precision(l, unit, to);
    TosaTensor a = widened(l, node, 0, unit), b = widened(l, node, 1, unit);
    return requantize(l, combine(l, op, a, b), grid_within(INT32, unit, largest / unit + 2), to);
}

/* The product of one operand with `of` the other, a constant that gets all the bits to spare. */
static TosaTensor multiply_by_constant(Lowerer *l, const rush_node *node, size_t input,
                                       double (*of)(double)) {
    const rush_value *constant = node->inputs[1 - input];
    NpuGrid from = grid_of(node->inputs[input]), to = grid_of(node->outputs[0]);
    double largest = largest_real(constant, of), reach = grid_reach(from);
    REQUIRE(isfinite(largest), "its constant factor is not finite");
    double unit = fmax(largest, 0x1p-100) / floor(0x1p30 / reach);
    if (ELEMENTS(constant) > 1)
        require_precision(l, reach * from.scale * unit / 2, to);

    rush_order order = operand_order(l, node, 1 - input);
    TosaTensor factors = tosa_constant(l->t, INT32, stored_shape(constant, order));
    for (int64_t i = 0, count = l->t->dry ? 0 : ELEMENTS(constant); i < count; i++)
        tosa_element(l->t, llrint(of(real_at(constant, logical_index(constant, order, i))) / unit));
    TosaTensor y =
        multiply(l, widened(l, node, input, from.scale), aligned(l, node, 1 - input, factors), 0);
    return requantize(l, y, grid_within(INT32, from.scale * unit, 0x1p30 + 1), to);
}

static double itself(double x) {
    return x;
}

static TosaTensor multiply_reals(Lowerer *l, const rush_node *node) {
    for (size_t i = 0; i < 2; i++)
        if (!is_on_grid(node->inputs[1 - i]))
            return multiply_by_constant(l, node, i, itself);
    NpuGrid a = grid_of(node->inputs[0]), b = grid_of(node->inputs[1]);
    TosaTensor left = widened(l, node, 0, a.scale), right = widened(l, node, 1, b.scale);
    return requantize(l, multiply(l, left, right, 0),
                      grid_within(INT32, a.scale * b.scale, grid_reach(a) * grid_reach(b) + 1),
                      grid_of(node->outputs[0]));
}

/* Of integers on one grid. TOSA has these operators only for int32. */
static TosaTensor combine_widened(Lowerer *l, TosaOperator op, TosaTensor a, TosaTensor b) {
    NpuGrid narrow = grid_of_type(a.type, 1), wide = grid_of_type(INT32, 1);
    a = requantize(l, settled(l->t, a), narrow, wide);
    b = requantize(l, settled(l->t, b), narrow, wide);
    TosaTensor y = op == MUL ? multiply(l, a, b, 0) : combine(l, op, a, b);
    return requantize(l, y, grid_within(INT32, 1, grid_reach(narrow)), narrow);
}

static TosaTensor combine_on_result_grid(Lowerer *l, const rush_node *node, TosaOperator op) {
    NpuGrid grid = grid_of(node->outputs[0]);
    TosaTensor a = broadcast_operand(l, node, 0, grid), b = broadcast_operand(l, node, 1, grid);
    return combine_widened(l, op, a, b);
}

static bool is_scalar_constant(const rush_value *value) {
    return value->data && ELEMENTS(value) == 1;
}

TosaTensor lower_binary(Lowerer *l, const rush_node *node) {
    if (node->outputs[0]->dtype == RUSH_BOOL)
        return lower_condition(l, node);
    /* Rounding keeps the order of numbers, so it may come first. */
    if (has_kind(node, "max") || has_kind(node, "min"))
        return combine_on_result_grid(l, node, has_kind(node, "max") ? MAXIMUM : MINIMUM);

    bool adds = has_kind(node, "add") || has_kind(node, "sub"), multiplies = has_kind(node, "mul");
    TosaOperator op = multiplies ? MUL : has_kind(node, "add") ? ADD : SUB;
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

TosaTensor lower_clamp(Lowerer *l, const rush_node *node) {
    NpuGrid grid = grid_of(node->outputs[0]), all = grid_of_type(grid.type, 1);
    TosaTensor x = broadcast_operand(l, node, 0, grid);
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

TosaTensor lower_convert(Lowerer *l, const rush_node *node) {
    if (node->outputs[0]->dtype == RUSH_BOOL)
        return lower_condition(l, node);
    NpuGrid from = grid_of(node->inputs[0]), to = grid_of(node->outputs[0]);
    if (!node->outputs[0]->quant) {
        REQUIRE(!node->inputs[0]->quant, "it rounds to the nearest, where a cast rounds to zero");
        REQUIRE(from.min - from.zero >= to.min - to.zero &&
                    from.max - from.zero <= to.max - to.zero,
                "%s", wraps);
    }
    return operand_on(l, node, 0, to);
}
