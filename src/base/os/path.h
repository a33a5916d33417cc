/* What a path stands for. */
#pragma once

#include "base/memory.h"

#define PATH_STANDARD_INPUT "/dev/stdin"
#define PATH_STANDARD_OUTPUT "/dev/stdout"

bool path_exists(const char *path);
/* True of a pipe or a socket, which can be read only once. */
bool path_is_stream(const char *path);
bool path_is_folder(const char *path);
bool paths_are_one_file(const char *path, const char *other_path);
/* The absolute path of something that exists. */
Status path_resolve(const char *path, Arena *arena, const char **absolute);
/* As the system's own functions take it, which on Windows is in UTF-16. */
Status path_for_system(const char *path, Arena *arena, const void **converted);

/* With `*`, `?` and `[a-z]` as a shell has them, but a dot or a slash is like any other letter. */
bool wildcards_match(const char *glob, const char *text);
