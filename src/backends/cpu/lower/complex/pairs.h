/* Steps that compute complex numbers from real and imaginary parts, wherever those lie. */
#pragma once

#include "backends/cpu/kernels/complex/product.h"
#include "backends/cpu/plan/loop.h"

/* All strides are in floats, and on the axes of the loop. */
typedef struct PairWork {
    ComplexFunction function;
    Strided to;       /* dense pairs */
    Strided parts[4]; /* of one operand, and then of the other if there is one */
    int part_count;
} PairWork;

void plan_pairs(Planner *p, const char *name, Loop loop, PairWork work);

/* The place of a float32 or complex64 value, with its strides in floats. */
Strided strided_in_floats(Strided where, const Value *value);
