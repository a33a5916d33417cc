#include "base/heap.h"

#include "base/os/pages.h"
#include "rushlight.h"

#include <stdatomic.h>

/* Of the whole process, as memory is. */
static atomic_size_t bytes_in_use, most_bytes = SIZE_MAX, bytes_refused;

void rush_limit_memory(size_t bytes) {
    most_bytes = bytes ? bytes : SIZE_MAX;
    bytes_refused = 0;
}

Shortfall memory_shortfall(void) {
    return (Shortfall){bytes_refused, most_bytes};
}

void *memory_allocate_past_limit(size_t bytes) {
    void *memory = pages_allocate(bytes ? bytes : 1, MEMORY_ALIGNMENT);
    if (memory)
        bytes_in_use += pages_size(memory);
    else
        bytes_refused = 0;
    return memory;
}

void *memory_allocate(size_t bytes) {
    if (bytes > PTRDIFF_MAX)
        return NULL;
    size_t needed = bytes_in_use + bytes;
    if (needed <= most_bytes)
        return memory_allocate_past_limit(bytes);
    bytes_refused = needed;
    return NULL;
}

void memory_release(void *memory) {
    bytes_in_use -= pages_size(memory);
    pages_release(memory);
}

bool memory_charge(size_t bytes) {
    void *trial = memory_allocate(bytes);
    if (!trial)
        return false;
    memory_release(trial);
    bytes_in_use += bytes;
    return true;
}

void memory_refund(size_t bytes) {
    bytes_in_use -= bytes;
}
