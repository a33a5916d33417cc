/* Sorting and selection of the items of keys.h, in linear time whatever the keys are. Each function
 * takes items in the order of their positions, and `spare` memory for as many. */
#pragma once

#include "backends/cpu/kernels/select/keys.h"

/* Up to this many items, comparing every pair is quicker than counting digits. */
enum { FEW_ITEMS = 32 };

/* How many bits it takes to write the number. */
static inline int bit_length(uint64_t number) {
    return number ? 64 - __builtin_clzll(number) : 0;
}

void items_sort(uint64_t *items, uint64_t *spare, int64_t count);
/* The item that a sort would put at `rank`, which is below `count`. */
uint64_t items_select(const uint64_t *items, uint64_t *spare, int64_t count, int64_t rank);
/* Closes up the items that are not above `limit`, and says how many they are. */
int64_t items_keep(uint64_t *items, int64_t count, uint64_t limit);
