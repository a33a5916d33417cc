#include "base/os/path.h"

#include "base/os/windows/system.h"

#include <string.h>
#include <wchar.h>

static DWORD attributes_of(const char *path) {
    WideText wide;
    return wide_path(path, &wide) ? GetFileAttributesW(wide.text) : INVALID_FILE_ATTRIBUTES;
}

static bool is_standard(const char *path) {
    return strcmp(path, PATH_STANDARD_INPUT) == 0 || strcmp(path, PATH_STANDARD_OUTPUT) == 0;
}

/* To open a named pipe, even to look at it, uses it up. */
static bool is_named_pipe(const char *path) {
    WideText wide;
    return wide_path(path, &wide) && _wcsnicmp(wide.text, L"\\\\.\\pipe\\", 9) == 0;
}

bool path_exists(const char *path) {
    return is_standard(path) || is_named_pipe(path) ||
           attributes_of(path) != INVALID_FILE_ATTRIBUTES;
}

bool path_is_stream(const char *path) {
    if (!is_standard(path))
        return is_named_pipe(path);
    HANDLE stream = path_open(path, 0);
    bool is_pipe = GetFileType(stream) == FILE_TYPE_PIPE;
    handle_close(stream);
    return is_pipe;
}

bool path_is_folder(const char *path) {
    DWORD attributes = is_named_pipe(path) ? 0 : attributes_of(path);
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY);
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *info) {
    HANDLE file = is_named_pipe(path) ? INVALID_HANDLE_VALUE : path_open(path, 0);
    bool known = file != INVALID_HANDLE_VALUE && GetFileType(file) == FILE_TYPE_DISK &&
                 GetFileInformationByHandle(file, info);
    handle_close(file);
    return known && !(info->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
}

bool paths_are_one_file(const char *path, const char *other_path) {
    BY_HANDLE_FILE_INFORMATION a, b;
    return identify(path, &a) && identify(other_path, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

Status path_resolve(const char *path, Arena *arena, const char **absolute) {
    WideText wide;
    if (!wide_path(path, &wide) || GetFileAttributesW(wide.text) == INVALID_FILE_ATTRIBUTES)
        return fail_system(RUSH_SYSTEM, "cannot find %s", path);
    return (*absolute = narrow_text(arena, wide.text)) ? NULL : out_of_memory();
}

/* What follows the glob's first element, if that matches the letter. The system's own wildcards
 * know no ranges, and ignore case. */
static const char *match_letter(const char *glob, unsigned char letter) {
    bool negated = *glob == '[' && (glob[1] == '!' || glob[1] == '^'), found = false;
    const char *set = glob + 1 + negated, *end = *glob == '[' && *set ? strchr(set + 1, ']') : NULL;
    if (!end) {
        bool escaped = *glob == '\\';
        return *glob == '?' || (unsigned char)glob[escaped] == letter ? glob + 1 + escaped : NULL;
    }
    for (; set < end; set++) {
        unsigned char low = (unsigned char)*set;
        set += set[1] == '-' && set + 2 < end ? 2 : 0;
        found |= low <= letter && letter <= (unsigned char)*set;
    }
    return found != negated ? end + 1 : NULL;
}

bool wildcards_match(const char *glob, const char *text) {
    for (const char *after_star = NULL, *starred = NULL, *next; *text;) {
        if (*glob == '*')
            after_star = ++glob, starred = text;
        else if ((next = match_letter(glob, (unsigned char)*text)))
            glob = next, text++;
        else if (after_star)
            glob = after_star, text = ++starred;
        else
            return false;
    }
    return !glob[strspn(glob, "*")];
}

Status path_for_system(const char *path, Arena *arena, const void **converted) {
    WideText *wide = ARENA_NEW(arena, WideText, 1);
    if (!(*converted = wide))
        return out_of_memory();
    return wide_path(path, wide) ? NULL : fail_system(RUSH_SYSTEM, "cannot open %s", path);
}
