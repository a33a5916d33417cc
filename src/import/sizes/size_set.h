/* Tells whether an expression is the size of one of a graph's tensors, without any algebra: two
 * expressions are taken for equal if they agree at a few arbitrary values of their symbols. */
#pragma once

#include "import/archive/schema.h"
#include "import/sizes/numbers.h"

/* Start from {.graph = ...}, and do not move it. */
typedef struct SizeSet {
    const json_t *graph;
    bool is_filled;
    size_t count;
    struct Trials *sizes;
    Arena arena;
    Graph scratch;
    Builder b;
} SizeSet;

/* Gives the archive's entry for the size that a path such as "x.size.0" stands for, or NULL. */
typedef const json_t *(*SizeFinder)(void *user, const char *path);

/* Whether the Python expression is a size, or a product of sizes such as a count of elements. */
Status size_set_has(SizeSet *set, const char *text, SizeFinder find, void *user, bool *has);
void size_set_release(SizeSet *set);
