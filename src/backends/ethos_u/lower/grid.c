#include "grid.h"

#include <math.h>

bool has_grid(const rush_value *value) {
    Dtype dtype = value->dtype;
    return dtype == RUSH_I8 || dtype == RUSH_U8 || dtype == RUSH_I16 || dtype == RUSH_U16 ||
           dtype == RUSH_I32 || dtype == RUSH_I64 || dtype == RUSH_BOOL;
}

int64_t dtype_offset(Dtype dtype) {
    return dtype == RUSH_U8 ? -INT8_MIN : dtype == RUSH_U16 ? -INT16_MIN : 0;
}

NpuGrid grid_of_type(TosaType type, double scale) {
    int64_t half = INT64_C(1) << (8 * type_bytes(type) - 1);
    return (NpuGrid){type, scale, .min = -half, .max = half - 1};
}

NpuGrid grid_of(const rush_value *value) {
    Dtype dtype = value->dtype;
    if (dtype == RUSH_BOOL)
        return (NpuGrid){INT8, 1, .max = 1};
    TosaType type = dtype == RUSH_I8 || dtype == RUSH_U8     ? INT8
                    : dtype == RUSH_I16 || dtype == RUSH_U16 ? INT16
                                                             : INT32;
    NpuGrid grid = grid_of_type(type, 1);
    int64_t offset = dtype_offset(dtype);
    grid.zero = -offset;
    const Quant *quant = value->quant;
    return quant ? (NpuGrid){type, quant->scales[0], quant->zero_points[0] - offset,
                             quant->min - offset, quant->max - offset}
                 : grid;
}

double grid_reach(NpuGrid grid) {
    return fmax((double)(grid.zero - grid.min), (double)(grid.max - grid.zero + 1));
}

int64_t grid_round(NpuGrid grid, double real) {
    /* A plain int32 has more digits than a float. */
    double steps = grid.type == INT32 ? real / grid.scale : (float)real * (1 / (float)grid.scale);
    return (int64_t)fmin(fmax(rint(steps) + (double)grid.zero, (double)grid.min), (double)grid.max);
}

double grid_real(NpuGrid grid, int64_t q) {
    return (float)(q - grid.zero) * (float)grid.scale;
}
