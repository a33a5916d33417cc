/* The caller's inputs: their ranges, the sizes that --shape pins, and the conditions on them. */
#pragma once

#include "import/method/user_input.h"

/* Makes each an input of the graph, in order, and builds the checks of their sizes. `pins` are the
 * --shape options. */
void inputs_bind(Scope *scope, const json_t *model, const char *const *pins, UserInput *inputs,
                 size_t count);

/* The text after "NAME=" in a --shape option, or NULL if it is for another input. */
const char *pinned_shape(const char *option, const char *name);
