#include "tasks/text/unicode.h"

#include <utf8proc.h>

typedef struct CharRange {
    int32_t first, last, other;
} CharRange;

/* `runs` has each run's first character above its classes. A stand-in serves its whole range, and
 * a late capital's `other` is the distance to its small letter. */
#include "tasks/text/unicode.def"

unsigned char_classes(int32_t c) {
    if (c < (int32_t)COUNT_OF(ascii_classes))
        return ascii_classes[c];
    size_t low = 0;
    for (size_t count = COUNT_OF(runs); count > 1; count -= count / 2)
        low += runs[low + count / 2] >> 8 <= (uint32_t)c ? count / 2 : 0;
    return runs[low] & 0xff;
}

static const CharRange *find_range(const CharRange *ranges, size_t count, int32_t c) {
    if (c < ranges->first)
        return NULL;
    for (; count > 1; count -= count / 2)
        ranges += ranges[count / 2].first <= c ? count / 2 : 0;
    return c <= ranges->last ? ranges : NULL;
}

int32_t char_stand_in(int32_t c) {
    const CharRange *range = find_range(stand_ins, COUNT_OF(stand_ins), c);
    return range ? range->other : c;
}

void add_lowercase(Text *text, int32_t c) {
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307 };
    const CharRange *late = find_range(late_capitals, COUNT_OF(late_capitals), c);
    add_char(text, late ? c + late->other : utf8proc_tolower(c));
    if (c == DOTTED_I)
        add_char(text, DOT_ABOVE);
}

Chars chars_trimmed(Chars s, bool start, bool end) {
    size_t first = 0, last = s.length;
    for (size_t at = 0; start && at < last && char_classes(next_char(s, &at)) & CHAR_SPACE;)
        first = at;
    for (size_t at = last; end && at > first && char_classes(previous_char(s, &at)) & CHAR_SPACE;)
        last = at;
    return chars_between(s, first, last);
}
