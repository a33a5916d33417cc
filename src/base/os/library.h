/* Shared libraries. One that has been opened stays until the process ends. */
#pragma once

#include "base/status.h"

typedef struct Library Library;
typedef void (*LibraryFunction)(void);

/* Opens that very file, and searches for none. Fails with RUSH_UNSUPPORTED. */
Status library_open(const char *path, Library **library);
/* The same, and drops what the library prints to standard output as it loads. */
Status library_open_quietly(const char *path, Library **library);
/* Searches for libNAME.so, or .dll, where the system does, and beside the library that this code is
 * in. */
Status library_find(const char *name, Library **library);
/* The same for a library of the system's, which on Linux and macOS has a version in its name. */
Status library_find_version(const char *name, int version, Library **library);
/* To be cast to its type. NULL if there is none. */
LibraryFunction library_function(Library *library, const char *name);
/* Of the library or program that holds a static object; NULL if that is unknown. It has forward
 * slashes, and lasts until this thread's next call. */
const char *library_path_of(const void *address);
