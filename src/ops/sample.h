/* Where `resize` reads its operand, for kernels other than the reference. */
#pragma once

#include "ir/graph.h"

/* One pixel's share in a sample. */
typedef struct Tap {
    int64_t at;
    double weight;
} Tap;

/* Gives `count` taps to each output pixel on one axis of a node that does not antialias. `count` is
 * 1 for the nearest kinds, 2 for linear and 4 for cubic. */
void resize_axis_taps(const Node *node, int axis, int64_t count, Tap *taps);
