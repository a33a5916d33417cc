/* Windows can forbid others to write to a file, so a mapped one never changes. One that is being
 * written, or that lies on a network, whose loss would end the process, is copied instead. */
#include "base/os/mapping.h"

#include "base/os/windows/system.h"

#include <io.h>
#include <stdlib.h>

enum { VIEW_ALIGNMENT = 1 << 16, MOST_READ = 1 << 24 };

/* A region is the address of a view. */
static bool map(Mapping *mapping, HANDLE file, uint64_t offset, size_t bytes) {
    FILE_REMOTE_PROTOCOL_INFO remote;
    if (GetFileInformationByHandleEx(file, FileRemoteProtocolInfo, &remote, sizeof remote))
        return false;
    HANDLE guard = ReOpenFile(file, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, 0);
    HANDLE section = guard == INVALID_HANDLE_VALUE
                         ? NULL
                         : CreateFileMappingW(guard, NULL, PAGE_READONLY, 0, 0, NULL);
    size_t skipped = offset % VIEW_ALIGNMENT;
    uint8_t *view = section ? MapViewOfFile(section, FILE_MAP_READ, (DWORD)(offset >> 32),
                                            (DWORD)(offset - skipped), skipped + bytes)
                            : NULL;
    if (section)
        CloseHandle(section);
    if (!view) {
        handle_close(guard);
        return false;
    }
    *mapping = (Mapping){
        .bytes = {view + skipped, bytes}, .region = (struct Region *)view, .file = (intptr_t)guard};
    return true;
}

/* Up to the part's length, or to the end of the file. */
static Status copy(Bytes *bytes, HANDLE file, FilePart part, const char *path, size_t capacity,
                   bool is_stream) {
    TRY(bytes_enlarge(bytes, capacity));
    while (!part.length || bytes->count < part.length) {
        if (bytes->count == capacity)
            TRY(bytes_enlarge(bytes, capacity *= 2));
        uint64_t at = part.offset + bytes->count;
        OVERLAPPED place = {.Offset = (DWORD)at, .OffsetHigh = (DWORD)(at >> 32)};
        size_t room = capacity - bytes->count;
        DWORD count = 0;
        if (!ReadFile(file, (void *)(bytes->data + bytes->count),
                      (DWORD)(room < MOST_READ ? room : MOST_READ), &count,
                      is_stream ? NULL : &place) &&
            GetLastError() != ERROR_HANDLE_EOF && GetLastError() != ERROR_BROKEN_PIPE)
            return fail_system(RUSH_SYSTEM, "cannot read %s", path);
        if (!count)
            break;
        bytes->count += count;
    }
    return NULL;
}

static uint64_t length_of(const BY_HANDLE_FILE_INFORMATION *info) {
    return (uint64_t)info->nFileSizeHigh << 32 | info->nFileSizeLow;
}

static Status read_contents(Mapping *mapping, HANDLE file, FilePart part, const char *path) {
    DWORD type = GetFileType(file);
    if (type == FILE_TYPE_PIPE)
        return part.offset || part.length
                   ? fail(RUSH_INVALID_ARGUMENT, "%s is a pipe, which is read whole", path)
                   : copy(&mapping->bytes, file, part, path, FIRST_STREAM_BYTES, true);
    if (type != FILE_TYPE_DISK)
        return fail(RUSH_INVALID_FILE, "%s is neither a file nor a pipe", path);
    BY_HANDLE_FILE_INFORMATION before, after;
    if (!GetFileInformationByHandle(file, &before))
        return fail_system(RUSH_SYSTEM, "cannot read %s", path);
    if (before.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)
        return fail(RUSH_INVALID_FILE, "%s is a folder, not a file", path);
    size_t bytes;
    TRY(file_part_measure(part, length_of(&before), path, &bytes));
    if (bytes >= FEWEST_MAPPED_BYTES && part.offset % MEMORY_ALIGNMENT == 0 &&
        map(mapping, file, part.offset, bytes))
        return NULL;
    LARGE_INTEGER position = {0}; /* which is the caller's, and which even a placed read moves */
    SetFilePointerEx(file, position, &position, FILE_CURRENT);
    Status status = copy(&mapping->bytes, file, part, path, bytes + !part.length, false);
    SetFilePointerEx(file, position, NULL, FILE_BEGIN);
    if (!status &&
        !(GetFileInformationByHandle(file, &after) && length_of(&after) == length_of(&before) &&
          CompareFileTime(&after.ftLastWriteTime, &before.ftLastWriteTime) == 0))
        return fail(RUSH_INVALID_FILE, "%s was changed while it was being read", path);
    return status;
}

static Status open_handle(HANDLE file, FilePart part, const char *path, Mapping *mapping) {
    *mapping = (Mapping){0};
    if (file == INVALID_HANDLE_VALUE)
        return fail_system(RUSH_SYSTEM, "cannot open %s", path);
    Status status = read_contents(mapping, file, part, path);
    return status ? mapping_close(mapping, path, status) : NULL;
}

Status mapping_open(const char *path, Mapping *mapping) {
    HANDLE file = path_open(path, GENERIC_READ);
    Status status = open_handle(file, (FilePart){0}, path, mapping);
    handle_close(file);
    return status;
}

/* Of the C library, whose headers for MinGW lack it. */
_invalid_parameter_handler _set_thread_local_invalid_parameter_handler(_invalid_parameter_handler);

static void overlook(const wchar_t *expression, const wchar_t *function, const wchar_t *file,
                     unsigned line, uintptr_t reserved) {
    (void)expression, (void)function, (void)file, (void)line, (void)reserved;
}

Status mapping_open_part(FilePart part, const char *name, Mapping *mapping) {
    /* By default the C library ends the process over a descriptor that is not open. */
    _invalid_parameter_handler theirs = _set_thread_local_invalid_parameter_handler(overlook);
    HANDLE file = (HANDLE)_get_osfhandle(part.descriptor);
    _set_thread_local_invalid_parameter_handler(theirs);
    SetLastError(ERROR_INVALID_HANDLE);
    return open_handle(file, part, name, mapping);
}

Status mapping_close(Mapping *mapping, const char *path, Status status) {
    (void)path;
    if (mapping->region) {
        UnmapViewOfFile(mapping->region);
        CloseHandle((HANDLE)mapping->file);
    } else {
        memory_release((void *)mapping->bytes.data);
    }
    *mapping = (Mapping){0};
    return status;
}
