/* What is known of the integers in a value, from the nodes that compute it. */
#pragma once

#include "ir/graph.h"

/* NULL if a device that keeps int64 in 32 bits computes the node exactly; else why not. An index
 * that no such device can have computed is allowed, since the runtime checks it on the way in. */
const char *needs_64_bits(const Node *node);
