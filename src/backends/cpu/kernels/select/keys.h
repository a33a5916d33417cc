/* A key is an unsigned integer that orders as an element does. An item is a key above the position
 * that it came from, so no two items of a row are equal, and their order is that of a stable sort.
 */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* An array of keys is read and written in whole groups of this many. */
enum { KEY_GROUP = 16 };

static inline uint64_t make_item(uint32_t key, int64_t position) {
    return (uint64_t)key << 32 | (uint64_t)position;
}

static inline uint32_t item_key(uint64_t item) {
    return (uint32_t)(item >> 32);
}

static inline int64_t item_position(uint64_t item) {
    return (uint32_t)item;
}

typedef struct KeyKernels {
    /* The two zeros are equal, and NaN is the largest. */
    void (*of_floats)(uint32_t *keys, const float *x, int64_t count, bool descending);
    /* Makes items of the keys that are not above `limit`, in their order, and says how many. The
     * first key is at position `first`. */
    int64_t (*keep)(uint64_t *items, const uint32_t *keys, int64_t count, int64_t first,
                    uint32_t limit);
} KeyKernels;
ISA_DECLARE(KeyKernels, key_kernels);
