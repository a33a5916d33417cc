/* The --shape options. An input that is named n times gives its method n sizes: the k-th shapes of
 * all such inputs go together, and an input that is named once has its shape in each. */
#pragma once

#include "ir/module.h"

/* A list of options, which ends with NULL, for each size. There is at least one. */
typedef struct PinSets {
    size_t count;
    const char *const **sets;
} PinSets;

Status pins_divide(const char *const *options, Arena *arena, PinSets *pins);
/* Fails for an option that names no input. */
Status pins_check(const char *const *options, const Module *module);
