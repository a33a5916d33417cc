/* Temporary files and caches lie in the user's own profile, whose access they inherit. */
#include "base/os/folder.h"

#include "base/os/process.h"
#include "base/os/windows/system.h"

#include <inttypes.h>
#include <string.h>

static bool create(const char *path) {
    WideText wide;
    return wide_path(path, &wide) && CreateDirectoryW(wide.text, NULL);
}

Status folder_create(const char *path) {
    return create(path) || GetLastError() == ERROR_ALREADY_EXISTS
               ? NULL
               : fail_system(RUSH_SYSTEM, "cannot create %s", path);
}

Status folder_create_private(const char *path) {
    Arena arena = {0};
    for (const char *slash = strpbrk(path, "/\\"); slash; slash = strpbrk(slash + 1, "/\\")) {
        const char *above = arena_format(&arena, "%.*s", (int)(slash - path), path);
        if (above)
            create(above);
    }
    arena_release(&arena);
    return folder_create(path);
}

Status folder_create_temporary(Arena *arena, const char **path) {
    *path = NULL;
    WideText wide = {0};
    uint64_t number;
    TRY(random_seed(&number));
    if (!GetTempPathW(MOST_WIDE, wide.text))
        return fail_system(RUSH_SYSTEM, "cannot find the folder of temporary files");
    const char *parent = narrow_text(arena, wide.text);
    const char *name = parent ? arena_format(arena, "%srushlight-%" PRIx64, parent, number) : NULL;
    if (!name)
        return out_of_memory();
    if (!create(name))
        return fail_system(RUSH_SYSTEM, "cannot create %s", name);
    *path = name;
    return NULL;
}

typedef bool (*EntryVisitor)(const char *folder, const char *name, DWORD attributes, Arena *arena,
                             void *user);

/* A visitor is false if memory ran out. */
static Status visit_entries(const char *path, Arena *arena, EntryVisitor visit, void *user) {
    const char *pattern = arena_format(arena, "%s/*", path);
    if (!pattern)
        return out_of_memory();
    WideText wide;
    WIN32_FIND_DATAW entry;
    HANDLE search =
        wide_path(pattern, &wide) ? FindFirstFileW(wide.text, &entry) : INVALID_HANDLE_VALUE;
    if (search == INVALID_HANDLE_VALUE)
        return fail_system(RUSH_SYSTEM, "cannot read %s", path);
    bool visited;
    do {
        const char *name = narrow_text(arena, entry.cFileName);
        visited = name && visit(path, name, entry.dwFileAttributes, arena, user);
    } while (visited && FindNextFileW(search, &entry));
    Status status = !visited ? out_of_memory()
                    : GetLastError() == ERROR_NO_MORE_FILES
                        ? NULL
                        : fail_system(RUSH_SYSTEM, "cannot read %s", path);
    FindClose(search);
    return status;
}

static bool remove_entry(const char *folder, const char *name, DWORD attributes, Arena *arena,
                         void *user) {
    (void)user;
    const char *path = arena_format(arena, "%s/%s", folder, name);
    WideText wide;
    if (!path || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || !wide_path(path, &wide))
        return path;
    if (!(attributes & FILE_ATTRIBUTE_DIRECTORY))
        DeleteFileW(wide.text);
    else if (attributes & FILE_ATTRIBUTE_REPARSE_POINT) /* a link, which is not followed */
        RemoveDirectoryW(wide.text);
    else
        folder_remove(path);
    return true;
}

void folder_remove(const char *path) {
    Arena arena = {0};
    WideText wide;
    if (!path || !wide_path(path, &wide))
        return;
    rush_status_free(visit_entries(path, &arena, remove_entry, NULL));
    RemoveDirectoryW(wide.text);
    arena_release(&arena);
}

const char *folder_of_caches(Arena *arena) {
    return environment_get(arena, "LOCALAPPDATA");
}

static bool list_entry(const char *folder, const char *name, DWORD attributes, Arena *arena,
                       void *listing) {
    (void)folder, (void)attributes;
    return listing_add(listing, arena, name);
}

Status folder_list(const char *path, Arena *arena, Listing *listing) {
    *listing = (Listing){0};
    TRY(visit_entries(path, arena, list_entry, listing));
    listing_sort(listing);
    return NULL;
}
