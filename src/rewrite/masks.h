/* Finds the values that serve only to hide scores from a softmax. */
#pragma once

#include "ir/graph.h"

/* Whether what the input hides is hidden in the node's result too. */
bool carries_mask(const Node *node, size_t input);
/* Sets rush_value.is_mask on every value of the graph. */
void tag_masks(Graph *graph);
