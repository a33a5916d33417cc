/* How the NPU holds a value. */
#ifndef RUSH_ETHOS_U_GRID_H
#define RUSH_ETHOS_U_GRID_H

#include "tosa.h"

/* An integer q of `type` stands for (q - zero) * scale. TOSA's types are signed, so an unsigned
 * value is held less half its range, and a plain integer has a scale of 1. */
typedef struct Grid {
    Type type;
    double scale;
    int64_t zero, min, max;
} Grid;

/* False unless the NPU has a type for the value's integers. */
bool has_grid(const rush_value *value);
/* Of a value with several scales, that of its first element. */
Grid grid_of(const rush_value *value);
/* All of a type's range, with a zero point of 0. */
Grid grid_of_type(Type type, double scale);
/* What is taken off each integer of this dtype. */
int64_t dtype_offset(rush_dtype dtype);

/* Every q - zero lies in [-reach, reach). */
double grid_reach(Grid grid);
/* Rounds as the reference kernels do. */
int64_t grid_round(Grid grid, double real);
double grid_real(Grid grid, int64_t q);

int64_t value_elements(const rush_value *value);
int64_t integer_at(const void *data, rush_dtype dtype, int64_t index);

#endif
