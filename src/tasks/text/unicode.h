/* Characters as the `tokenizers` library sees them. Its parts follow several releases of Unicode,
 * from 8 to 16 and on, and a model has learnt the tokens that those give. */
#pragma once

#include "tasks/text/utf8.h"

/* In the order of scripts/probe-unicode. */
typedef enum CharClass {
    CHAR_SPACE = 1,
    CHAR_PUNCTUATION = 2,
    CHAR_NUMERIC = 4,
    CHAR_WORD = 8,
    CHAR_CONTROL = 16,
    CHAR_NONSPACING = 32,
    CHAR_MARK = 64,
    CHAR_NORMALIZES = 128, /* a normal form may change it, move it, or join it to another */
} CharClass;

unsigned char_classes(int32_t c);
/* For a character that PCRE2 and utf8proc may not know: one of its category and length that they
 * do. Any other stands for itself. */
int32_t char_stand_in(int32_t c);
void add_lowercase(Text *text, int32_t c);
/* Without the white space at its start, its end, or both. */
Chars chars_trimmed(Chars s, bool start, bool end);
