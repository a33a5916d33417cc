#include "backends/cpu/plan/lowering.h"

#include <stdio.h>

bool decline(Reason *reason, const char *format, ...) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(reason->text, reason->capacity, format, args);
    va_end(args);
    return false;
}

bool accept_f32(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    return dtype == RUSH_F32 ||
           decline(reason, "no kernel for %s of %s", node->op_name, rush_dtype_name(dtype));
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
