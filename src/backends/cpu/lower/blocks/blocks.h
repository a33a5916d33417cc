/* What block_matmul and block_index share. Both want one layout, so a tied embedding is stored
 * once. */
#pragma once

#include "backends/cpu/kernels/narrow/blocks.h"
#include "backends/cpu/plan/lowering.h"

/* The parts of Lowering. They prepare a BlockWeights. */
bool block_weights_accept(const Node *node, Reason *reason);
Status block_weights_prepare(Loader *loader, const Node *node, const void **prepared);

enum { MOST_SIBLINGS = 4 };
/* As one step. They have the same `x`, and round it alike. */
void plan_block_matmuls(Planner *p, const Node *const *siblings, size_t count);
