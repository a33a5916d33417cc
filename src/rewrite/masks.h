/* Finds the values that serve only to hide scores from a softmax. */
#pragma once

#include "ir/graph.h"

/* Sets rush_value.is_mask on every value of the graph. */
void tag_masks(Graph *graph);
