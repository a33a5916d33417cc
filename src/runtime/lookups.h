/* A call reads a few rows of an embedding table, so only those are checked for damage. Checking all
 * of it would cost more time and memory than the rest of a small text model does. */
#ifndef RUSH_RUNTIME_LOOKUPS_H
#define RUSH_RUNTIME_LOOKUPS_H

#include "runtime/program.h"

/* A large constant whose rows a partition chooses by the elements of one of its inputs. */
typedef struct Lookup {
    size_t indices; /* that input's id in the whole graph */
    const uint8_t *table;
    int64_t rows, slab_rows; /* a layout may store several rows together, as a slab */
    size_t slab_bytes;
} Lookup;

/* Gives each unit its lookups, and tells the image what they alone read. */
Status lookups_find(rush_program *program);
/* `tensors` are those of the unit's frame. */
Status lookups_check(Image *image, const Unit *unit, const Tensor *tensors);

#endif
