#define _GNU_SOURCE 1
#include "base/os/library.h"

#include "base/os/posix/dialect.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static Status load(const char *prefix, const char *name, const char *suffix, Library **library) {
    char file[PATH_MAX];
    if (snprintf(file, sizeof file, "%s%s%s", prefix, name, suffix) >= PATH_MAX)
        return fail(RUSH_UNSUPPORTED, "%s: the name is too long", name);
    *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    return *library ? NULL : fail(RUSH_UNSUPPORTED, "%s", dlerror());
}

Status library_open(const char *path, Library **library) {
    /* Without a slash, dlopen would search the library path instead of this folder. */
    return load(strchr(path, '/') ? "" : "./", path, "", library);
}

Status library_open_quietly(const char *path, Library **library) {
    (void)fflush(stdout);
    int saved = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDOUT_FILENO);
    Status status = library_open(path, library);
    (void)fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    close(nowhere);
    return status;
}

Status library_find(const char *name, Library **library) {
    return load(LIBRARY_PREFIX, name, ".so", library);
}

Status library_find_version(const char *name, int version, Library **library) {
    char suffix[32];
    (void)snprintf(suffix, sizeof suffix, VERSIONED_SUFFIX, version);
    return load(VERSIONED_PREFIX, name, suffix, library);
}

LibraryFunction library_function(Library *library, const char *name) {
    return (LibraryFunction)dlsym(library, name);
}

const char *library_path_of(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fname : NULL;
}
