/* If one tensor was the example for two inputs, export reads the last of them for both. The graph
 * is then right only for calls where they are equal again. */
#pragma once

#include "import/archive/archive.h"
#include "import/method/user_input.h"

/* Builds a check for each input that nothing reads, if the example shows that it was a twin. */
Status twins_check(Scope *scope, Archive *archive, const Program *program, const UserInput *inputs,
                   size_t count);
