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
    return (int64_t)host->load(data, dtype, index);
}
