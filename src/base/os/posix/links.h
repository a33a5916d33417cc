#pragma once

#include <limits.h>
#include <stdbool.h>

/* Where a path's links lead, whether or not a file is there. */
typedef struct Destination {
    char folder[PATH_MAX], path[PATH_MAX];
    int descriptor; /* the one of this process that it names, as /dev/stdout does; or -1 */
} Destination;

/* False, with errno set, if the links have no end. */
bool path_follow(const char *path, Destination *destination);
