#include "tasks/text/utf8.h"

#include <utf8proc.h>

int32_t previous_char(Chars s, size_t *at) {
    do
        --*at;
    while ((s.at[*at] & 0xc0) == 0x80);
    return next_char(s, &(size_t){*at});
}

void add_char(Text *text, int32_t c) {
    uint8_t bytes[4];
    text_add_bytes(text, bytes, (size_t)utf8proc_encode_char(c, bytes));
}

size_t valid_length(Chars s) {
    size_t at = 0;
    while (at < s.length) {
        const uint8_t *next = (const uint8_t *)s.at + at;
        utf8proc_ssize_t length =
            *next < 0x80 ? 1
                         : utf8proc_iterate(next, (utf8proc_ssize_t)(s.length - at), &(int32_t){0});
        if (length < 0)
            break;
        at += (size_t)length;
    }
    return at;
}

Status check_utf8(Chars s) {
    size_t valid = valid_length(s);
    return valid == s.length
               ? NULL
               : fail(RUSH_INVALID_ARGUMENT, "the text is not UTF-8, from byte %zu on", valid + 1);
}

/* How many bytes of what is not a character could begin one. Each such start is one U+FFFD. */
static size_t hopeful_length(Chars s) {
    uint8_t first = (uint8_t)s.at[0];
    size_t needed = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2, length = 0;
    for (; length < s.length && length + 1 < needed; length++) {
        char trial[] = {0, first == 0xe0 || first == 0xf0 ? '\xa0' : '\x80', '\x80', '\x80'};
        memcpy(trial, s.at, length + 1);
        if (first < 0xc2 || valid_length((Chars){trial, needed}) != needed)
            break;
    }
    return length;
}

void move_whole_chars(Text *bytes, Text *text, bool end) {
    Chars rest = chars_of(bytes);
    while (rest.length) {
        size_t used = valid_length(rest);
        text_add_bytes(text, rest.at, used);
        if (!used) {
            used = hopeful_length(rest);
            if (used == rest.length && !end)
                break;
            used += !used;
            add_char(text, 0xfffd);
        }
        rest = chars_between(rest, used, rest.length);
    }
    if (rest.length)
        memmove(bytes->chars, rest.at, rest.length);
    bytes->length = rest.length;
}

size_t chars_find(Chars s, Chars part, size_t from) {
    for (const char *at; from < s.length && (at = memchr(s.at + from, part.at[0], s.length - from));
         from++) {
        from = (size_t)(at - s.at);
        if (chars_start_with(chars_between(s, from, s.length), part))
            return from;
    }
    return s.length;
}

void add_replaced(Text *text, Chars s, Chars old, Chars new) {
    for (size_t from = 0, found; from < s.length; from = found + old.length) {
        found = chars_find(s, old, from);
        add_chars(text, chars_between(s, from, found));
        if (found < s.length)
            add_chars(text, new);
    }
}

/* The bytes that do not print take the characters from 256 on, in their order. */
enum { AFTER_SPACE = 0x21, DELETE = 0x7f, AFTER_CONTROLS = 0xa1, SOFT_HYPHEN = 0xad };
enum {
    FIRST_SPARE = 256,
    SPARE_DELETE = FIRST_SPARE + AFTER_SPACE,
    SPARE_HYPHEN = SPARE_DELETE + AFTER_CONTROLS - DELETE
};

static int spelling_of(int byte) {
    return byte < AFTER_SPACE                        ? FIRST_SPARE + byte
           : byte >= DELETE && byte < AFTER_CONTROLS ? SPARE_DELETE + byte - DELETE
           : byte == SOFT_HYPHEN                     ? SPARE_HYPHEN
                                                     : byte;
}

void add_spelled_bytes(Text *text, Chars bytes) {
    size_t start = text->length;
    uint8_t *to = text_add_bytes(text, NULL, 2 * bytes.length), *next = to;
    for (size_t i = 0; to && i < bytes.length; i++) {
        int c = spelling_of((uint8_t)bytes.at[i]);
        if (c >= 0x80)
            *next++ = (uint8_t)(0xc0 | c >> 6);
        *next++ = (uint8_t)(c < 0x80 ? c : 0x80 | (c & 0x3f));
    }
    text->length = to ? start + (size_t)(next - to) : start;
}

int spelled_byte(int32_t c) {
    int byte = c < FIRST_SPARE    ? c
               : c < SPARE_DELETE ? c - FIRST_SPARE
               : c < SPARE_HYPHEN ? c - SPARE_DELETE + DELETE
                                  : SOFT_HYPHEN;
    return spelling_of(byte) == c ? byte : -1;
}
