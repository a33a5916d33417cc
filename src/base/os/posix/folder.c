#define _GNU_SOURCE 1
#include "base/os/folder.h"

#include "base/os/error.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Status create(const char *path, mode_t mode) {
    return mkdir(path, mode) == 0 || errno == EEXIST ? NULL : fail_errno("cannot create %s", path);
}

Status folder_create(const char *path) {
    return create(path, 0777);
}

Status folder_create_private(const char *path) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char above[PATH_MAX];
        snprintf(above, sizeof above, "%.*s", (int)(slash - path), path);
        mkdir(above, 0700);
    }
    return create(path, 0700);
}

Status folder_create_temporary(Arena *arena, const char **path) {
    const char *parent = getenv("TMPDIR");
    char *name = arena_format(arena, "%s/rushlight-XXXXXX", parent && *parent ? parent : "/tmp");
    *path = name ? mkdtemp(name) : NULL;
    return *path ? NULL : name ? fail_errno("cannot create %s", name) : out_of_memory();
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void folder_remove(const char *path) {
    if (path)
        nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#ifndef __GLIBC__
#define secure_getenv getenv
#endif

const char *folder_of_caches(Arena *arena) {
    const char *chosen = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    if (chosen && *chosen == '/')
        return chosen;
    return home && *home == '/' ? arena_format(arena, "%s/.cache", home) : NULL;
}

Status folder_list(const char *path, Arena *arena, Listing *listing) {
    *listing = (Listing){0};
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);
    if (count < 0)
        return fail_errno("cannot read %s", path);
    bool listed = true;
    for (int i = 0; i < count; i++) {
        listed = listed && listing_add(listing, arena, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    listing_sort(listing);
    return listed ? NULL : out_of_memory();
}
