/* How the NPU holds a value. */
#pragma once

#include "tosa.h"

/* An integer q of `type` stands for (q - zero) * scale. TOSA's types are signed, so an unsigned
 * value is held less half its range, and a plain integer has a scale of 1. A bool is an
 * int8 of 0 or 1. */
typedef struct NpuGrid {
    TosaType type;
    double scale;
    int64_t zero, min, max;
} NpuGrid;

/* False unless the NPU has a type for the value's integers. */
bool has_grid(const rush_value *value);
/* Of a value with several scales, that of its first element. */
NpuGrid grid_of(const rush_value *value);
/* All of a type's range, with a zero point of 0. */
NpuGrid grid_of_type(TosaType type, double scale);
/* What is taken off each integer of this dtype. */
int64_t dtype_offset(Dtype dtype);

/* Every q - zero lies in [-reach, reach). */
double grid_reach(NpuGrid grid);
/* Rounds as the reference kernels do. */
int64_t grid_round(NpuGrid grid, double real);
double grid_real(NpuGrid grid, int64_t q);
