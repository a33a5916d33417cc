#define _GNU_SOURCE 1
#include "base/os/path.h"

#include "base/os/error.h"
#include "base/os/posix/dialect.h"
#include "base/os/posix/links.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

static bool same_inode(const char *path, const char *other_path, struct stat *info) {
    struct stat other;
    return stat(path, info) == 0 && stat(other_path, &other) == 0 && info->st_dev == other.st_dev &&
           info->st_ino == other.st_ino;
}

static int named_descriptor(const char *folder, const char *name) {
    char *end;
    long number = strtol(name, &end, 10);
    struct stat info;
    bool is_number = end != name && !*end && number >= 0 && number <= INT_MAX;
    return is_number && same_inode(folder, DESCRIPTOR_FOLDER, &info) ? (int)number : -1;
}

static bool join(char to[PATH_MAX], const char *folder, const char *name) {
    errno = ENAMETOOLONG;
    return snprintf(to, PATH_MAX, "%s%s", *name == '/' ? "" : folder, name) < PATH_MAX;
}

bool path_follow(const char *path, Destination *destination) {
    if (!join(destination->path, "./", path))
        return false;
    for (int links = 0; links < MOST_LINKS; links++) {
        const char *name = strrchr(destination->path, '/') + 1;
        snprintf(destination->folder, PATH_MAX, "%.*s", (int)(name - destination->path),
                 destination->path);
        destination->descriptor = named_descriptor(destination->folder, name);
        char target[PATH_MAX] = {0};
        if (destination->descriptor >= 0 || readlink(destination->path, target, PATH_MAX - 1) < 0)
            return true;
        if (!join(destination->path, destination->folder, target))
            return false;
    }
    errno = ELOOP;
    return false;
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_stream(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode));
}

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool paths_are_one_file(const char *path, const char *other_path) {
    struct stat info;
    return same_inode(path, other_path, &info) && S_ISREG(info.st_mode);
}

Status path_resolve(const char *path, Arena *arena, const char **absolute) {
    char found[PATH_MAX];
    if (!realpath(path, found))
        return fail_errno("cannot find %s", path);
    return (*absolute = arena_format(arena, "%s", found)) ? NULL : out_of_memory();
}

bool wildcards_match(const char *glob, const char *text) {
    return fnmatch(glob, text, 0) == 0;
}

Status path_for_system(const char *path, Arena *arena, const void **converted) {
    (void)arena;
    *converted = path;
    return NULL;
}
