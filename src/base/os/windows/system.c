#include "base/os/windows/system.h"

#include "base/os/error.h"
#include "base/os/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

bool wide_text(const char *text, WideText *wide) {
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide->text, MOST_WIDE))
        return true;
    if (GetLastError() == ERROR_INSUFFICIENT_BUFFER)
        SetLastError(ERROR_FILENAME_EXCED_RANGE);
    return false;
}

bool wide_path(const char *path, WideText *wide) {
    enum { SHORT_ENOUGH = 200, PREFIX = 8 }; /* the first leaves room for a draft's name */
    WideText given;
    if (!wide_text(path, &given))
        return false;
    DWORD length = GetFullPathNameW(given.text, MOST_WIDE - PREFIX, wide->text, NULL);
    if (length >= MOST_WIDE - PREFIX)
        SetLastError(ERROR_FILENAME_EXCED_RANGE);
    if (length == 0 || length >= MOST_WIDE - PREFIX)
        return false;
    bool is_share = wide->text[1] == L'\\';
    if (length < SHORT_ENOUGH || (is_share && wcschr(L"?.", wide->text[2])))
        return true;
    given = *wide;
    wcscpy(wide->text, is_share ? L"\\\\?\\UNC" : L"\\\\?\\");
    wcscat(wide->text, given.text + is_share);
    return true;
}

char *narrow_text(Arena *arena, const wchar_t *wide) {
    int bytes = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = ARENA_NEW(arena, char, bytes + 1);
    if (text)
        WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, bytes, NULL, NULL);
    return text;
}

HANDLE path_open(const char *path, DWORD access) {
    bool is_input = strcmp(path, PATH_STANDARD_INPUT) == 0;
    if (is_input || strcmp(path, PATH_STANDARD_OUTPUT) == 0) {
        HANDLE stream = GetStdHandle(is_input ? STD_INPUT_HANDLE : STD_OUTPUT_HANDLE), copy;
        return DuplicateHandle(GetCurrentProcess(), stream, GetCurrentProcess(), &copy, 0, FALSE,
                               DUPLICATE_SAME_ACCESS)
                   ? copy
                   : INVALID_HANDLE_VALUE;
    }
    WideText wide;
    if (!wide_path(path, &wide))
        return INVALID_HANDLE_VALUE;
    return CreateFileW(wide.text, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                       NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

void handle_close(HANDLE handle) {
    DWORD error = GetLastError();
    if (handle != INVALID_HANDLE_VALUE)
        CloseHandle(handle);
    SetLastError(error);
}

static Status fail_because(rush_code code, const char *cause, const char *format, va_list args) {
    char action[2 * MOST_WIDE];
    vsnprintf(action, sizeof action, format, args);
    return fail(code, "%s: %s", action, cause);
}

Cause system_cause(void) {
    DWORD error = GetLastError();
    wchar_t words[256] = {0};
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  error, 0, words, COUNT_OF(words), NULL);
    while (length && wcschr(L" .\r\n", words[length - 1]))
        words[--length] = 0;
    Cause cause;
    if (!length ||
        !WideCharToMultiByte(CP_UTF8, 0, words, -1, cause.text, sizeof cause.text, NULL, NULL))
        snprintf(cause.text, sizeof cause.text, "error %lu", error);
    return cause;
}

Status fail_system(rush_code code, const char *format, ...) {
    Cause cause = system_cause();
    va_list args;
    va_start(args, format);
    Status status = fail_because(code, cause.text, format, args);
    va_end(args);
    return status;
}

Status fail_errno(const char *format, ...) {
    const char *cause = strerror(errno); /* each thread has its own here */
    va_list args;
    va_start(args, format);
    Status status = fail_because(RUSH_SYSTEM, cause, format, args);
    va_end(args);
    return status;
}
