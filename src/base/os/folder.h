#pragma once

#include "base/memory.h"

/* A folder that is already there is no failure. */
Status folder_create(const char *path);
/* Likewise, with any that are missing above it, for this user alone. */
Status folder_create_private(const char *path);
/* A new one under TMPDIR, or on Windows TMP, for this user alone. `path` is NULL after a failure.
 */
Status folder_create_temporary(Arena *arena, const char **path);
/* With all that it holds. Accepts NULL. */
void folder_remove(const char *path);
/* Where this user's programs keep their caches. NULL if there is no such place. */
const char *folder_of_caches(Arena *arena);

typedef struct Listing {
    size_t count;
    const char **names;
} Listing;

/* Those that do not start with a dot, in natural order: a2 is before a10. */
Status folder_list(const char *path, Arena *arena, Listing *listing);
/* What each system's folder_list is made of. The first is false if memory ran out. */
bool listing_add(Listing *listing, Arena *arena, const char *name);
void listing_sort(Listing *listing);
