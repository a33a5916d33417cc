/* Memory as the system gives it. Only the heap allocates it. */
#pragma once

#include <stddef.h>

/* NULL if there is none. */
void *pages_allocate(size_t bytes, size_t alignment);
/* What an allocation takes, which may be more than was asked for. Both accept NULL. */
size_t pages_size(void *memory);
void pages_release(void *memory);
/* Gives back the whole pages of a range. A mapped file's are read again; others are lost. */
void pages_drop(const void *data, size_t bytes);
/* Zeroes a part of an allocation. Its whole pages then take no memory until they are written, and
 * come back one at a time. */
void pages_clear(void *data, size_t bytes);
