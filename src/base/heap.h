/* All of the library's memory comes from here. Every allocation may return NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MEMORY_ALIGNMENT 64

/* Aligned to MEMORY_ALIGNMENT and not cleared. A request for 0 bytes succeeds. */
void *memory_allocate(size_t bytes);
void memory_release(void *memory);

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
