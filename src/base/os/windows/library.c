#include "base/os/library.h"

#include "base/os/windows/system.h"

#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <string.h>

/* Neither the working folder nor PATH is searched, for a library or for what it needs. */
static bool load(const wchar_t *path, DWORD beside, Library **library) {
    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* or a damaged one opens a dialog */
    *library = (Library *)LoadLibraryExW(path, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside);
    DWORD error = GetLastError();
    SetThreadErrorMode(mode, NULL);
    SetLastError(error);
    return *library;
}

Status library_open(const char *path, Library **library) {
    WideText wide;
    return wide_path(path, &wide) && load(wide.text, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, library)
               ? NULL
               : fail_system(RUSH_UNSUPPORTED, "%s", path);
}

Status library_open_quietly(const char *path, Library **library) {
    (void)fflush(stdout);
    int output = _fileno(stdout), saved = output < 0 ? -1 : _dup(output);
    int nowhere = saved < 0 ? -1 : _open("NUL", _O_WRONLY | _O_NOINHERIT);
    if (nowhere >= 0)
        _dup2(nowhere, output), _close(nowhere);
    Status status = library_open(path, library);
    (void)fflush(stdout);
    if (saved >= 0)
        _dup2(saved, output), _close(saved);
    return status;
}

Status library_find(const char *name, Library **library) {
    static const char here = 0;
    const char *own = library_path_of(&here), *slash = own ? strrchr(own, '/') : NULL;
    int folder = slash ? (int)(slash + 1 - own) : 0;
    char path[3 * MOST_WIDE + 256];
    snprintf(path, sizeof path, "%.*slib%s.dll", folder, slash ? own : "", name);
    WideText wide;
    if (slash && wide_path(path, &wide) && GetFileAttributesW(wide.text) != INVALID_FILE_ATTRIBUTES)
        return library_open(path, library);
    return wide_text(path + folder, &wide) && load(wide.text, 0, library)
               ? NULL
               : fail_system(RUSH_UNSUPPORTED, "%s", path + folder);
}

Status library_find_version(const char *name, int version, Library **library) {
    (void)version;
    return library_find(name, library);
}

LibraryFunction library_function(Library *library, const char *name) {
    return (LibraryFunction)GetProcAddress((HMODULE)library, name);
}

const char *library_path_of(const void *address) {
    static _Thread_local char path[3 * MOST_WIDE];
    WideText wide;
    HMODULE module;
    if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                                GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                            address, &module) ||
        !GetModuleFileNameW(module, wide.text, MOST_WIDE) ||
        !WideCharToMultiByte(CP_UTF8, 0, wide.text, -1, path, sizeof path, NULL, NULL))
        return NULL;
    for (char *slash = path; (slash = strchr(slash, '\\'));)
        *slash = '/';
    return path;
}
