#pragma once

#include "ir/graph.h"

/* By value id: the floats on the way from integers, such as a text's positions, to their sines and
 * cosines, and those too. NULL if memory ran out. */
bool *find_angles(Arena *arena, const Graph *graph);
