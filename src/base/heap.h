/* All of the library's memory comes from here. Every allocation may return NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MEMORY_ALIGNMENT 64

/* Aligned to MEMORY_ALIGNMENT and not cleared. A request for 0 bytes succeeds. */
void *memory_allocate(size_t bytes);
void memory_release(void *memory);

/* A count of bytes as a request: on a 32-bit system, one that is refused if it does not fit. */
static inline size_t request_of(uint64_t bytes) {
    return SIZE_MAX > UINT32_MAX || bytes <= PTRDIFF_MAX ? (size_t)bytes : (size_t)PTRDIFF_MAX + 1;
}

/* What the last request that failed would have brought the total to; 0 unless rush_limit_memory's
 * cap was what refused it. */
typedef struct Shortfall {
    size_t needed, limit;
} Shortfall;
Shortfall memory_shortfall(void);
/* For the status that reports one. */
void *memory_allocate_past_limit(size_t bytes);

/* Counts what another library allocates towards that cap. False if there is not so much to give. */
bool memory_charge(size_t bytes);
void memory_refund(size_t bytes);
