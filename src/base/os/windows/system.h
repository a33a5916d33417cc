/* Between our UTF-8 and the system's UTF-16. Whatever fails here leaves its cause in GetLastError.
 */
#pragma once

#include "base/memory.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

enum { MOST_WIDE = 4096 };

typedef struct WideText {
    wchar_t text[MOST_WIDE];
} WideText;

bool wide_text(const char *text, WideText *wide);
/* Absolute, and in the form that may pass 260 characters if it is long. */
bool wide_path(const char *path, WideText *wide);
/* NULL if memory ran out. */
char *narrow_text(Arena *arena, const wchar_t *wide);

/* A file, a folder, a device or a standard stream, and lets others do what they like with it. */
HANDLE path_open(const char *path, DWORD access);
/* Keeps the last error. Accepts INVALID_HANDLE_VALUE. */
void handle_close(HANDLE handle);

typedef struct Cause {
    char text[768];
} Cause;

/* What the last error means. */
Cause system_cause(void);
/* "<format>: <what the last error means>" */
__attribute__((returns_nonnull)) Status fail_system(rush_code code, const char *format, ...)
    PRINTF(2);
