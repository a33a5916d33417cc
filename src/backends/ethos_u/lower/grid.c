#include "grid.h"

#include <math.h>

bool has_grid(const rush_value *value) {
    rush_dtype dtype = value->dtype;
    return dtype == RUSH_I8 || dtype == RUSH_U8 || dtype == RUSH_I16 || dtype == RUSH_U16 ||
           dtype == RUSH_I32 || dtype == RUSH_I64;
}

int64_t dtype_offset(rush_dtype dtype) {
    return dtype == RUSH_U8 ? -INT8_MIN : dtype == RUSH_U16 ? -INT16_MIN : 0;
}

Grid grid_of_type(Type type, double scale) {
    int64_t half = INT64_C(1) << (8 * type_bytes(type) - 1);
    return (Grid){type, scale, .min = -half, .max = half - 1};
}

Grid grid_of(const rush_value *value) {
    rush_dtype dtype = value->dtype;
    Type type = dtype == RUSH_I8 || dtype == RUSH_U8     ? INT8
                : dtype == RUSH_I16 || dtype == RUSH_U16 ? INT16
                                                         : INT32;
    Grid grid = grid_of_type(type, 1);
    int64_t offset = dtype_offset(dtype);
    grid.zero = -offset;
    const rush_quant *quant = value->quant;
    return quant ? (Grid){type, quant->scales[0], quant->zero_points[0] - offset,
                          quant->min - offset, quant->max - offset}
                 : grid;
}

double grid_reach(Grid grid) {
    return fmax((double)(grid.zero - grid.min), (double)(grid.max - grid.zero + 1));
}

int64_t grid_round(Grid grid, double real) {
    /* A plain int32 has more digits than a float. */
    double steps = grid.type == INT32 ? real / grid.scale : (float)real * (1 / (float)grid.scale);
    return (int64_t)fmin(fmax(rint(steps) + (double)grid.zero, (double)grid.min), (double)grid.max);
}

double grid_real(Grid grid, int64_t q) {
    return (float)(q - grid.zero) * (float)grid.scale;
}

int64_t value_elements(const rush_value *value) {
    int64_t count = 1;
    for (int axis = 0; axis < value->rank; axis++)
        count *= value->shape[axis];
    return count;
}

int64_t integer_at(const void *data, rush_dtype dtype, int64_t index) {
    switch (dtype) {
    case RUSH_I8:
        return ((const int8_t *)data)[index];
    case RUSH_U8:
        return ((const uint8_t *)data)[index];
    case RUSH_I16:
        return ((const int16_t *)data)[index];
    case RUSH_U16:
        return ((const uint16_t *)data)[index];
    case RUSH_I32:
        return ((const int32_t *)data)[index];
    default:
        return ((const int64_t *)data)[index];
    }
}

void integer_put(void *data, rush_dtype dtype, int64_t index, int64_t value) {
    if (dtype == RUSH_I64)
        ((int64_t *)data)[index] = value;
    else if (dtype == RUSH_I32)
        ((int32_t *)data)[index] = (int32_t)value;
    else if (dtype == RUSH_I16 || dtype == RUSH_U16)
        ((uint16_t *)data)[index] = (uint16_t)value;
    else
        ((uint8_t *)data)[index] = (uint8_t)value;
}

size_t block_at(const rush_value *constant, int64_t index) {
    int64_t block = 0, blocks = 1;
    for (int axis = constant->rank; constant->quant->count > 1 && axis-- > 0;) {
        int64_t size = constant->shape[axis], shared = constant->quant->block[axis];
        if (shared) {
            block += index % size / shared * blocks;
            blocks *= (size + shared - 1) / shared;
        }
        index /= size;
    }
    return (size_t)block;
}

double real_at(const rush_value *constant, int64_t index) {
    if (constant->dtype == RUSH_F32)
        return ((const float *)constant->data)[index];
    int64_t q = integer_at(constant->data, constant->dtype, index);
    if (!constant->quant)
        return (double)q;
    size_t block = block_at(constant, index);
    return (float)(q - constant->quant->zero_points[block]) * constant->quant->scales[block];
}
