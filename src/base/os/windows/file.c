#include "base/os/file.h"

#include "base/os/path.h"
#include "base/os/windows/system.h"

#include <stdatomic.h>
#include <string.h>
#include <wchar.h>

enum { MOST_WRITTEN = 1 << 24 }; /* at once: more may exhaust a network drive */

static bool write_all(HANDLE file, Bytes bytes) {
    for (DWORD count; bytes.count; bytes = (Bytes){bytes.data + count, bytes.count - count})
        if (!WriteFile(file, bytes.data,
                       (DWORD)(bytes.count < MOST_WRITTEN ? bytes.count : MOST_WRITTEN), &count,
                       NULL))
            return false;
    return true;
}

/* Who may get at a file. NULL leaves that to its folder. */
typedef struct AccessList {
    SECURITY_ATTRIBUTES attributes;
    uint64_t room[1 << 10];
} AccessList;

static bool read_access_list(const wchar_t *path, AccessList *list) {
    DWORD needed;
    if (GetFileSecurityW(path, DACL_SECURITY_INFORMATION, list->room, sizeof list->room, &needed))
        list->attributes.lpSecurityDescriptor = list->room;
    return list->attributes.lpSecurityDescriptor || GetLastError() == ERROR_NOT_SUPPORTED ||
           GetLastError() == ERROR_INVALID_FUNCTION;
}

static HANDLE draft_create(const WideText *destination, SECURITY_ATTRIBUTES *attributes) {
    static atomic_uint serial;
    wchar_t path[MOST_WIDE + 64];
    wcscpy(path, destination->text);
    wchar_t *name = wcsrchr(path, L'\\') + 1;
    HANDLE draft;
    do {
        swprintf(name, 64, L".rushlight-%lu-%u.part", GetCurrentProcessId(), serial++);
        draft = CreateFileW(path, GENERIC_WRITE | DELETE, FILE_SHARE_READ | FILE_SHARE_DELETE,
                            attributes, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    } while (draft == INVALID_HANDLE_VALUE && GetLastError() == ERROR_FILE_EXISTS);
    return draft;
}

/* A doomed file goes when its handle does, so that a kill leaves nothing behind. */
static bool set_doomed(HANDLE file, bool doomed) {
    FILE_DISPOSITION_INFO disposition = {doomed};
    return SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition);
}

/* POSIX's way also replaces a file that is open, but only NTFS has it. */
static bool rename_over(HANDLE draft, const WideText *destination) {
    enum { REPLACE = 1, AS_POSIX = 2 };
    union {
        FILE_RENAME_INFO info;
        char room[sizeof(FILE_RENAME_INFO) + sizeof(WideText)];
    } request = {.info = {.Flags = REPLACE | AS_POSIX}};
    size_t bytes = wcslen(destination->text) * sizeof(wchar_t);
    request.info.FileNameLength = (DWORD)bytes;
    memcpy(request.room + offsetof(FILE_RENAME_INFO, FileName), destination->text,
           bytes + sizeof(wchar_t));
    if (SetFileInformationByHandle(draft, FileRenameInfoEx, &request, sizeof request))
        return true;
    request.info.Flags = REPLACE;
    return SetFileInformationByHandle(draft, FileRenameInfo, &request, sizeof request);
}

static bool replace(const WideText *destination, bool exists, Bytes bytes) {
    AccessList list = {.attributes.nLength = sizeof list.attributes};
    if (exists && !read_access_list(destination->text, &list))
        return false;
    HANDLE draft = draft_create(destination, &list.attributes);
    if (draft == INVALID_HANDLE_VALUE)
        return false;
    bool doomed = set_doomed(draft, true);
    bool saved = write_all(draft, bytes) && FlushFileBuffers(draft) &&
                 (!doomed || set_doomed(draft, false)) && rename_over(draft, destination);
    DWORD error = GetLastError();
    if (!saved)
        set_doomed(draft, true);
    CloseHandle(draft);
    SetLastError(error);
    return saved;
}

static bool save(const char *path, Bytes bytes) {
    WideText destination;
    HANDLE old = path_open(path, GENERIC_WRITE);
    if (old == INVALID_HANDLE_VALUE && GetLastError() == ERROR_SHARING_VIOLATION)
        old = path_open(path, 0); /* it may be written, but for whoever has mapped it */
    if (old == INVALID_HANDLE_VALUE)
        return GetLastError() == ERROR_FILE_NOT_FOUND && wide_path(path, &destination) &&
               replace(&destination, false, bytes);
    if (GetFileType(old) != FILE_TYPE_DISK || strcmp(path, PATH_STANDARD_OUTPUT) == 0) {
        bool written = write_all(old, bytes);
        handle_close(old);
        return written;
    }
    /* Where its links lead. Some drives that programs provide cannot say. */
    DWORD length = GetFinalPathNameByHandleW(old, destination.text, MOST_WIDE, 0);
    handle_close(old);
    return ((length && length < MOST_WIDE) || wide_path(path, &destination)) &&
           replace(&destination, true, bytes);
}

Status file_replace(const char *path, Bytes bytes) {
    if (path_is_folder(path))
        return fail(RUSH_SYSTEM, "cannot write %s: it is a folder", path);
    return save(path, bytes) ? NULL : fail_system(RUSH_SYSTEM, "cannot write %s", path);
}

Status file_write(const char *path, Bytes bytes) {
    WideText wide;
    HANDLE file = wide_path(path, &wide) ? CreateFileW(wide.text, GENERIC_WRITE, 0, NULL,
                                                       CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL)
                                         : INVALID_HANDLE_VALUE;
    bool written = file != INVALID_HANDLE_VALUE && write_all(file, bytes);
    handle_close(file);
    return written ? NULL : fail_system(RUSH_SYSTEM, "cannot write %s", path);
}

Status file_read(const char *path, Text *contents) {
    HANDLE file = path_open(path, GENERIC_READ);
    char block[1 << 14];
    DWORD count = 1;
    while (file != INVALID_HANDLE_VALUE && count &&
           ReadFile(file, block, sizeof block, &count, NULL))
        text_add_bytes(contents, block, count), SetLastError(ERROR_SUCCESS);
    handle_close(file);
    if (GetLastError() != ERROR_SUCCESS)
        return fail_system(RUSH_SYSTEM, "cannot read %s", path);
    return contents->failed ? out_of_memory() : NULL;
}
