/* Where Linux, Android and macOS differ. The first two share a folder. */
#pragma once

#include <stdbool.h>

#ifdef __APPLE__
#define DESCRIPTOR_FOLDER "/dev/fd"
#define LIBRARY_PREFIX "@rpath/lib" /* a bare name is also sought in the working folder */
#define VERSIONED_PREFIX "/opt/homebrew/lib/lib"
#define VERSIONED_SUFFIX ".%d.dylib"
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#else
#define DESCRIPTOR_FOLDER "/proc/self/fd"
#define LIBRARY_PREFIX "lib"
#define VERSIONED_PREFIX "lib"
#define VERSIONED_SUFFIX ".so.%d"
#endif

/* Gives `file` the access list of `path`, or none if that has none. */
bool copy_access_list(int file, const char *path);
/* A file to write, that has no name yet but the one in DESCRIPTOR_FOLDER. -1 if that cannot be. */
int open_unnamed(const char *folder, unsigned mode);
/* Whose ends no other program inherits. */
bool open_pipe(int ends[2]);
char **process_environment(void);
