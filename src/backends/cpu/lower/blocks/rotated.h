/* What the fusion of sibling products needs of rotated_matmul. */
#pragma once

#include "backends/cpu/lower/blocks/blocks.h"
#include "ops/rotated.h"

/* As one step. They have the same `x` and gains, and if there are several, no experts. */
void plan_rotated_matmuls(Planner *p, const Node *const *siblings, size_t count);
