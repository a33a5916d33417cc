#include "backends/cpu/plan/lowering.h"

#include <stdio.h>

bool decline(Reason *reason, const char *format, ...) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(reason->text, reason->capacity, format, args);
    va_end(args);
    return false;
}

static bool accept_dtype(const Node *node, Dtype wanted, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    return dtype == wanted ||
           decline(reason, "no kernel for %s of %s", node->op_name, rush_dtype_name(dtype));
}

bool accept_f32(const Node *node, Reason *reason) {
    return accept_dtype(node, RUSH_F32, reason);
}

bool accept_f64(const Node *node, Reason *reason) {
    return accept_dtype(node, RUSH_F64, reason);
}

bool accept_move(const Node *node, size_t count, Reason *reason) {
    const Value *result = node->outputs[0];
    for (size_t i = 0; i < count; i++) {
        const Value *input = node->inputs[i];
        if (input && (input->dtype != result->dtype || !quant_equal(input->quant, result->quant)))
            return decline(reason, "its operands and its result are quantized differently");
    }
    return true;
}
