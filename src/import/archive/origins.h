/* Where a node of the archive comes from in the user's model. */
#pragma once

#include "import/archive/schema.h"

/* An object with a key for the path of each of a program's modules. NULL if memory ran out. */
json_t *module_paths(const json_t *model);
/* NULL if memory ran out. */
const Origin *node_origin(Arena *arena, const json_t *modules, const json_t *node);
