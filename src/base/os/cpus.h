/* What only the system knows of the processors. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The CPUs that this thread may run on. At least 1. */
int allowed_cpus(void);
/* Those worth a thread: within the process's quota, and not the slow cores of a phone or a Mac. */
int usable_cpus(void);
/* Of one core's data cache at level 1 or 2; `usual` if the system does not say. */
size_t cpu_cache_bytes(int level, size_t usual);

/* On x86-64: asks that this process may use AMX's tiles. */
bool cpu_request_tiles(void);
/* On aarch64. */
bool cpu_has_dotprod(void);
bool cpu_has_i8mm(void);
