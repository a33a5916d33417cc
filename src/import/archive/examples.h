/* The inputs that a method was exported with, which its archive keeps unless they were cleared. */
#pragma once

#include "ir/module.h"

/* One tensor for each of the method's inputs. Along an axis that --shape has pinned to another
 * size, the example is repeated or cut. Fails with RUSH_INVALID_FILE if there are none that fit. */
Status examples_read(Bytes archive, const Method *method, Arena *arena, Tensor **inputs);
