/* The HTP's float16 has neither NaN nor infinity, and saturates. This keeps such numbers from it.
 */
#pragma once

#include "types.h"

/* What a float tensor holds beyond float16's range. */
typedef struct Excess {
    bool found;
    double number; /* the first element that the HTP cannot stand in for, if one is found */
    /* Set by a mask that cannot be told from others once it has saturated, because it holds -inf or
     * has two depths. That matters only where a whole row is hidden. */
    bool blurred;
} Excess;

/* `data` has the value's elements, row-major. A mask's may be far below zero. */
Excess excess_of(const rush_value *value, const void *data);
/* Takes what has saturated in a mask that the HTP made far below zero again. */
void deepen_mask(const rush_value *value, void *data);
