/* Public structs begin with their size, so a caller may be older or newer than the library. */
#pragma once

#include "base/status.h"

/* Copies the caller's struct, which may be NULL, over ours. Fields that it lacks are zero; a field
 * that we lack is an error unless it is zero. */
Status options_read(void *ours, size_t our_size, const void *theirs, const char *type_name);
#define OPTIONS_READ(Type, ours, theirs) options_read(ours, sizeof(Type), theirs, #Type)

/* Of a list that ends with NULL, and may itself be NULL. */
static inline size_t list_length(const char *const *list) {
    size_t length = 0;
    while (list && list[length])
        length++;
    return length;
}
