#include "half.h"

#include <math.h>

/* A number that is not this low may be meant as one, even in a mask. */
#define HIGHEST_MASK (-1e8)

/* Every run asks this of its inputs and outputs. */
static bool is_within_range(const rush_value *value, const void *data) {
    size_t count = ELEMENTS(value);
    unsigned beyond = 0;
    for (size_t i = 0; value->dtype == RUSH_F32 && i < count; i++)
        beyond |= !(fabsf(((const float *)data)[i]) <= (float)HALF_MAX);
    for (size_t i = 0; value->dtype == RUSH_F16 && i < count; i++)
        beyond |= (((const uint16_t *)data)[i] & 0x7c00) == 0x7c00;
    return !beyond;
}

Excess excess_of(const rush_value *value, const void *data) {
    Excess excess = {0};
    bool is_quantized_constant = value->quant && value->data;
    if (!is_quantized_constant && is_within_range(value, data))
        return excess;
    double depth = 0;
    for (int64_t i = 0, count = ELEMENTS(value); i < count; i++) {
        double x = is_quantized_constant ? real_at(value, i) : host->load(data, value->dtype, i);
        if (fabs(x) <= HALF_MAX)
            continue;
        if (!value->is_mask || !(x <= HIGHEST_MASK))
            return (Excess){true, x, false};
        excess.blurred |= isinf(x) || (depth != 0 && x != depth);
        depth = x;
    }
    return excess;
}

/* It is deep enough to absorb any score, and many such can be added without reaching -inf. */
void deepen_mask(const rush_value *value, void *data) {
    float *x = data;
    for (int64_t i = 0, count = value->dtype == RUSH_F32 ? ELEMENTS(value) : 0; i < count; i++)
        x[i] = x[i] < -0.99F * (float)HALF_MAX ? -1e30F : x[i];
}
