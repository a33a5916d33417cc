/* Between a state that is stored as a cache and the tensor that its caller knows. */
#pragma once

#include "ir/module.h"

/* Both have a row-major tensor of the state's `info`, on the host. Slots of zeros are left
 * untouched in `cache`, which must be empty. */
Status cache_from_tensor(const State *state, uint8_t *cache, const void *elements);
Status cache_to_tensor(const State *state, const uint8_t *cache, void *elements);
