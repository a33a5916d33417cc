/* A growing string. Start from {0}; running out of memory is reported once, by text_finish. */
#ifndef RUSH_BASE_TEXT_H
#define RUSH_BASE_TEXT_H

#include "base/macros.h"

#include <stdarg.h>

typedef struct Text {
    char *chars;
    size_t length, capacity;
    bool failed;
} Text;

void text_add(Text *text, const char *format, ...) PRINTF(2);
void text_add_with(Text *text, const char *format, va_list args);
void text_add_bytes(Text *text, const void *bytes, size_t count);
/* The string, for memory_release, or NULL if memory ran out. `text` is empty again. */
char *text_finish(Text *text);

#endif
