/* Traces an unknown size back towards where it was first named, which is all the algebra there is.
 */
#pragma once

#include "ir/graph.h"

/* One axis of a tensor, or with an axis of -1, a computed scalar. */
typedef struct SizeSource {
    Value *value;
    int axis;
} SizeSource;

SizeSource trace_size(Value *value, int axis);

/* True if two sizes are equal for certain. */
bool same_size(Value *a, int a_axis, Value *b, int b_axis);
