#include "base/text.h"

#include "base/heap.h"

#include <stdio.h>
#include <string.h>

/* Room for `count` more characters and the terminator. */
static bool reserve(Text *text, size_t count) {
    if (text->failed || count < text->capacity - text->length)
        return !text->failed;
    size_t capacity = 2 * text->length + count + 64;
    char *chars = count < SIZE_MAX / 4 ? memory_allocate(capacity) : NULL;
    if (!chars) {
        text->failed = true;
        return false;
    }
    if (text->length)
        memcpy(chars, text->chars, text->length);
    memory_release(text->chars);
    text->chars = chars;
    text->capacity = capacity;
    return true;
}

void *text_add_bytes(Text *text, const void *bytes, size_t count) {
    if (!reserve(text, count))
        return NULL;
    char *place = text->chars + text->length;
    text->length += count;
    place[count] = '\0';
    return bytes ? memcpy(place, bytes, count) : memset(place, 0, count);
}

void text_add_with(Text *text, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    int count = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (count >= 0 && reserve(text, (size_t)count))
        text->length += (size_t)vsnprintf(text->chars + text->length, count + 1UL, format, args);
}

void text_add(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    text_add_with(text, format, args);
    va_end(args);
}

char *text_finish(Text *text) {
    text_add_bytes(text, "", 0);
    char *chars = text->chars;
    if (text->failed) {
        memory_release(chars);
        chars = NULL;
    }
    *text = (Text){0};
    return chars;
}

void text_release(Text *text) {
    memory_release(text->chars);
    *text = (Text){0};
}
