/* Comparisons, logic and select, which only U85 has. A comparison is exact. */
#include "lowering.h"

static TosaTensor truth_of(Lowerer *l, const rush_node *node, size_t input) {
    const rush_value *value = node->inputs[input];
    rush_order order = operand_order(l, node, input);
    const Stored *stored = l->stored && !value->data ? &l->stored[value->id] : NULL;
    TosaTensor made = !stored ? (TosaTensor){0} : stored->truth.id ? stored->truth : stored->tensor;
    bool serves = made.type == TRUTH && memcmp(&l->orders[value->id], &order, sizeof order) == 0;
    return aligned(l, node, input, serves ? made : cast(l, fetch(l, value, order), TRUTH));
}

static TosaTensor negate(Lowerer *l, TosaTensor truth) {
    return tosa_operator(l->t, LOGICAL_NOT, TRUTH, truth.shape, IN(truth));
}

static double real_on(const rush_value *value, NpuGrid grid, int64_t q) {
    return value->quant ? grid_real(grid, q) : (double)(q - grid.zero);
}

/* Counted from the zero point: the first integer whose real is above the bound, or else `at` it. */
static int64_t first_past(const rush_value *value, double bound, bool at) {
    NpuGrid grid = grid_of(value), all = grid_of_type(grid.type, 1);
    int64_t low = all.min, high = all.max + 1;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        double real = real_on(value, grid, middle);
        if (real > bound || (at && real == bound))
            high = middle;
        else
            low = middle + 1;
    }
    return low - grid.zero;
}

/* Whether `x`, the widened input, is past the other operand, a constant. */
static TosaTensor is_past(Lowerer *l, const rush_node *node, size_t input, TosaTensor x, bool at) {
    const rush_value *bounds = node->inputs[1 - input];
    rush_order order = operand_order(l, node, 1 - input);
    TosaTensor firsts = tosa_constant(l->t, INT32, stored_shape(bounds, order));
    for (int64_t i = 0, count = ELEMENTS(bounds); i < count; i++) {
        int64_t first =
            first_past(node->inputs[input], real_at(bounds, logical_index(bounds, order, i)), at);
        require(l->t, first <= INT32_MAX, "its bound is at the end of 32 bits");
        tosa_element(l->t, first);
    }
    return decide(l, GREATER_EQUAL, x, aligned(l, node, 1 - input, firsts));
}

static TosaTensor compare_with_constant(Lowerer *l, const rush_node *node, size_t input) {
    TosaTensor x = widened(l, node, input, grid_of(node->inputs[input]).scale);
    if (has_kind(node, "eq") || has_kind(node, "ne")) {
        TosaTensor reaches = is_past(l, node, input, x, true);
        TosaTensor equal = decide(l, LOGICAL_XOR, reaches, is_past(l, node, input, x, false));
        return has_kind(node, "eq") ? equal : negate(l, equal);
    }
    bool above = (has_kind(node, "gt") || has_kind(node, "ge")) == (input == 0);
    bool strict = has_kind(node, "gt") || has_kind(node, "lt");
    TosaTensor past = is_past(l, node, input, x, above != strict);
    return above ? past : negate(l, past);
}

/* Each 8-bit element as its place among the reals that either operand can hold. */
static TosaTensor ranked(Lowerer *l, const rush_node *node, size_t input) {
    const rush_value *value = node->inputs[input];
    NpuGrid grid = grid_of(value);
    Int8Entries ranks;
    for (int q = INT8_MIN; q <= INT8_MAX; q++)
        ranks.entries[q - INT8_MIN] = first_past(node->inputs[0], real_on(value, grid, q), true) +
                                      first_past(node->inputs[1], real_on(value, grid, q), true);
    return look_up(l, broadcast_operand(l, node, input, grid), ranks);
}

static TosaTensor compare(Lowerer *l, const rush_node *node) {
    if (node->inputs[0]->data || node->inputs[1]->data)
        return compare_with_constant(l, node, node->inputs[0]->data != NULL);
    NpuGrid first = grid_of(node->inputs[0]), second = grid_of(node->inputs[1]);
    bool alike = first.scale == second.scale;
    REQUIRE(alike || (first.type == INT8 && second.type == INT8),
            "it compares two 16-bit tensors only if they have one scale");
    TosaTensor a = alike ? widened(l, node, 0, first.scale) : ranked(l, node, 0);
    TosaTensor b = alike ? widened(l, node, 1, first.scale) : ranked(l, node, 1);
    if (has_kind(node, "eq") || has_kind(node, "ne"))
        return has_kind(node, "eq") ? decide(l, EQUAL, a, b) : negate(l, decide(l, EQUAL, a, b));
    TosaOperator op = has_kind(node, "gt") || has_kind(node, "lt") ? GREATER : GREATER_EQUAL;
    return has_kind(node, "gt") || has_kind(node, "ge") ? decide(l, op, a, b) : decide(l, op, b, a);
}

TosaTensor lower_condition(Lowerer *l, const rush_node *node) {
    static const char *const comparisons[] = {"eq", "ne", "lt", "le", "gt", "ge"};
    if (is_op(node, "convert")) {
        TosaTensor x = widened(l, node, 0, grid_of(node->inputs[0]).scale);
        return negate(l, decide(l, EQUAL, x, tosa_scalar(l->t, INT32, x.shape.rank, 0)));
    }
    for (size_t i = 0; i < COUNT_OF(comparisons); i++)
        if (has_kind(node, comparisons[i]))
            return compare(l, node);
    bool either = has_kind(node, "or") || has_kind(node, "max");
    bool both = has_kind(node, "and") || has_kind(node, "min");
    REQUIRE(node->inputs[0]->dtype == RUSH_BOOL &&
                (either || both || has_kind(node, "xor") || has_kind(node, "not")),
            "it has no `%s` that gives bools", rush_attr_text(node, "kind"));
    TosaTensor a = truth_of(l, node, 0);
    if (has_kind(node, "not"))
        return negate(l, a);
    return decide(l,
                  either ? LOGICAL_OR
                  : both ? LOGICAL_AND
                         : LOGICAL_XOR,
                  a, truth_of(l, node, 1));
}

TosaTensor lower_select(Lowerer *l, const rush_node *node) {
    NpuGrid grid = grid_of(node->outputs[0]);
    TosaTensor truth = truth_of(l, node, 0), a = broadcast_operand(l, node, 1, grid);
    return choose(l, truth, a, broadcast_operand(l, node, 2, grid));
}
