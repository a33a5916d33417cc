/* Stretches of UTF-8. */
#pragma once

#include "base/status.h"
#include "base/text.h"

typedef struct Chars {
    const char *at;
    size_t length;
} Chars;

#define CHARS(literal) ((Chars){literal, sizeof(literal) - 1})

static inline Chars chars_of(const Text *text) {
    return (Chars){text->length ? text->chars : "", text->length};
}

static inline Chars chars_between(Chars s, size_t start, size_t end) {
    return (Chars){s.at + start, end - start};
}

static inline bool chars_start_with(Chars s, Chars start) {
    return s.length >= start.length && memcmp(s.at, start.at, start.length) == 0;
}

static inline void add_chars(Text *text, Chars s) {
    text_add_bytes(text, s.at, s.length);
}

static inline void text_clear(Text *text) {
    text->length = 0;
    text_add_bytes(text, "", 0);
}

/* These three are for valid text. Each moves `at` past the character, or back before it. */
static inline int32_t next_char(Chars s, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)s.at + *at;
    int length = bytes[0] < 0x80 ? 1 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    int32_t c = length == 1 ? bytes[0] : bytes[0] & (0xff >> (length + 1));
    for (int i = 1; i < length; i++)
        c = c << 6 | (bytes[i] & 0x3f);
    *at += (size_t)length;
    return c;
}
int32_t previous_char(Chars s, size_t *at);
void add_char(Text *text, int32_t c);

/* Of the longest start that is UTF-8. */
size_t valid_length(Chars s);
Status check_utf8(Chars s);
/* Moves the whole characters of `bytes` to `text`, with U+FFFD for what is none. An unfinished one
 * stays, unless this is the `end`. */
void move_whole_chars(Text *bytes, Text *text, bool end);

/* The offset of the first `part` from `from` on, or the length if there is none. */
size_t chars_find(Chars s, Chars part, size_t from);
/* Appends `s` with each `old`, which is not empty, replaced. */
void add_replaced(Text *text, Chars s, Chars old, Chars new);

/* Byte-level vocabularies spell each byte as a printable character. The second may give -1. */
void add_spelled_bytes(Text *text, Chars bytes);
int spelled_byte(int32_t c);
