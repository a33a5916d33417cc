/* What a path stands for. */
#ifndef RUSH_BASE_OS_PATH_H
#define RUSH_BASE_OS_PATH_H

#include "base/status.h"

#include <limits.h>

#define PATH_STANDARD_INPUT "/dev/stdin"
#define PATH_STANDARD_OUTPUT "/dev/stdout"

/* Where a path's links lead, whether or not a file is there. */
typedef struct Destination {
    char folder[PATH_MAX], path[PATH_MAX];
    int descriptor; /* the one of this process that it names, as /dev/stdout does; or -1 */
} Destination;

/* False, with errno set, if the links have no end. */
bool path_follow(const char *path, Destination *destination);

/* True of a pipe or a socket, which can be read only once. */
bool path_is_stream(const char *path);
bool path_is_folder(const char *path);
bool paths_are_one_file(const char *path, const char *other_path);

#endif
