/* The thread pool. rush_pool_create and rush_pool_destroy are in rushlight.h. */
#pragma once

#include "base/status.h"

typedef rush_pool Pool;
typedef void (*Task)(void *user, size_t index, int thread);

/* How many threads to divide work for, the caller's included. A NULL pool is that thread alone.
 * Fewer may do it, so no task may wait for another. */
int pool_threads(const Pool *pool);

/* Calls `task` for each index below `count`, and waits for them all. `thread` is below
 * pool_threads, and no two tasks of one call have the same at once. Callers may share a pool. */
void pool_run(Pool *pool, size_t count, Task task, void *user);
