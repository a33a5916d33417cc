#include "tolerance.h"

#include "chips.h"
#include "types.h"

enum { USUAL_16_BIT_STEPS = 3, EARLY_PRODUCT_STEPS = 64 };

/* With 16 bits the HTP approximates these. Each is an operator, or a kind of unary or binary. */
static const struct {
    const char *name;
    int32_t steps;
} approximated[] = {
    {"sin", 8},      {"cos", 8},   {"atan", 8},        {"tanh", 8},
    {"sigmoid", 8},  {"div", 8},   {"grid_sample", 8}, {"gelu", 64},
    {"softmax", 64}, {"sqrt", 64}, {"reciprocal", 64}, {"attention", 64},
};

int32_t tolerance_of(const rush_node *node, const rush_settings *settings) {
    const char *name = node->op_name;
    if (type_of(node->outputs[0]).dtype == RUSH_U8)
        return 1;
    bool multiplies = is_op(node, "matmul") || is_op(node, "conv") ||
                      is_op(node, "conv_transpose") || is_op(node, "scan");
    if (multiplies && chip_of(settings)->generation < FULL_HTP)
        return EARLY_PRODUCT_STEPS;
    if (is_op(node, "matmul") && !node->inputs[1]->data)
        return 8;
    if (is_op(node, "unary") || is_op(node, "binary"))
        name = rush_attr_text(node, "kind");
    for (size_t i = 0; i < COUNT_OF(approximated); i++)
        if (strcmp(name, approximated[i].name) == 0)
            return approximated[i].steps;
    return USUAL_16_BIT_STEPS;
}
