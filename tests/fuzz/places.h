/* Changes one place in a tree of JSON. */
#pragma once

#include "base/os/file.h"
#include "fuzz.h"

#include <jansson.h>

typedef struct Place {
    json_t *parent, *item;
    const char *key; /* that of the nearest object's member */
    size_t index;
} Place;

typedef struct Mutation {
    Arena arena;
    unsigned seed;
    Place *places;
    size_t count;
} Mutation;

void list_places(Mutation *m, json_t *parent, const char *outer_key);
/* One under that key, if that is not NULL and one can be found. */
const Place *any_place(Mutation *m, const char *key);
/* Something to put in its place. NULL removes it. */
json_t *variation(Mutation *m, const Place *place);
void replace_at(Mutation *m, const Place *place, json_t *item);
/* Releases `root`. Gives `text` if it cannot be written. */
Bytes rewritten(Mutation *m, json_t *root, Bytes text);
