/* Export keeps a dynamic axis through `squeeze`, where eager PyTorch drops it if its size is 1. The
 * elements are the same, so this follows the tensor until its rank no longer matters, and fails
 * such a call only if it gets to an output or an operator that would act otherwise. */
#pragma once

#include "import/graph/converter.h"

/* Bit i is set if a `squeeze` is asked to drop axis i. */
unsigned squeezed_axes(Call *c, int rank);

/* After a node is converted and its results have bindings. Its core nodes start at `first`. */
void squeezes_follow(Call *c, size_t first);
/* From here on, the tensor must have the rank that the archive declares. */
void squeezes_settle(Builder *b, Binding *binding);
