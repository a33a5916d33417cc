#include "backends/cpu/lower/int8/int8.h"
#include "ops/element.h"

bool has_coding(const Value *value) {
    if (!value->quant)
        return value->dtype == RUSH_F32;
    const Quant *quant = value->quant;
    return quant->count == 1 && rush_dtype_size(value->dtype) <= 2 && isnormal(quant->scales[0]) &&
           quant->scales[0] > 0 && quant->zero_points[0] >= dtype_min(value->dtype) &&
           quant->zero_points[0] <= dtype_max(value->dtype);
}

bool has_byte_coding(const Value *value) {
    return has_coding(value) && rush_dtype_size(value->dtype) == 1;
}

Coding coding_of(const Value *value) {
    const Quant *quant = value->quant;
    if (!quant)
        return FLOAT_CODING;
    int32_t zero_point = quant->zero_points[0];
    return (Coding){value->dtype,
                    zero_point,
                    quant->scales[0],
                    (float)(quant->min - zero_point),
                    (float)(quant->max - zero_point),
                    NULL};
}

bool accept_codings(const Node *node, size_t count, Reason *reason) {
    bool coded = has_coding(node->outputs[0]);
    for (size_t i = 0; i < count; i++)
        coded &= has_coding(node->inputs[i]);
    return coded || decline(reason, "a quantized operand needs one scale, and at most 16 bits");
}

bool accept_coded_input(const Node *node, Reason *reason) {
    if (!accept_codings(node, 1, reason))
        return false;
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dtype != RUSH_F32)
            return decline(reason, "its parameters are not float32");
    return true;
}
