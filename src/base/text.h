/* A growing string, or any bytes with a zero after them. Start from {0}. Once memory has run out
 * `failed` stays set, so one check at the end is enough. */
#pragma once

#include "base/macros.h"

#include <stdarg.h>
#include <string.h>

static inline bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

typedef struct Text {
    char *chars;
    size_t length, capacity;
    bool failed;
} Text;

void text_add(Text *text, const char *format, ...) PRINTF(2);
void text_add_with(Text *text, const char *format, va_list args);
/* Adds zeros if `bytes` is NULL. Gives where they went, or NULL. */
void *text_add_bytes(Text *text, const void *bytes, size_t count);
/* The string, for memory_release, or NULL if memory ran out. `text` is empty again. */
char *text_finish(Text *text);
void text_release(Text *text);
