/* How the module nested and named its inputs and outputs. */
#pragma once

#include "import/archive/schema.h"

typedef struct Leaf {
    const char *path; /* "batch.images.0" */
    const char *name; /* "images.0": from the last key on, unless another leaf would share that */
    json_t *place;    /* in the structure */
} Leaf;

typedef struct Leaves {
    size_t count, filled;
    Leaf *items;
} Leaves;

/* Builds the `structure` of docs/format.md in an empty object, but for its leaves, which it lists.
 */
Status trees_read(Arena *arena, const json_t *model, json_t *structure, Leaves *inputs,
                  Leaves *outputs);
/* Puts `item` at the next leaf. `index` is the method's input or output that carries it, if any. */
Status leaves_fill(Leaves *leaves, Item item, size_t index, Leaf *leaf);
