/* The conditions on the inputs that export wrote down as Python: the archive's `guards_code`. */
#pragma once

#include "import/method/user_input.h"

/* Builds their checks, and sets each input's `is_size`. The inputs are bound. */
void guards_check(Scope *scope, const json_t *model, UserInput *inputs, size_t count);
