#include "tasks/text/charsmap.h"

#include "tasks/text/unicode.h"

#include <utf8proc.h>

static size_t decode_base64(Chars s, uint8_t *bytes) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t count = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < s.length; i++) {
        const char *digit = memchr(digits, s.at[i], sizeof digits - 1);
        if (!digit)
            break;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (i % 4)
            bytes[count++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return count;
}

Status charsmap_read(Chars base64, Arena *arena, Charsmap *map) {
    uint32_t *words = ARENA_NEW(arena, uint32_t, base64.length / 4 + 2);
    if (!words)
        return out_of_memory();
    size_t bytes = decode_base64(base64, (uint8_t *)words), trie_bytes = words[0];
    if (bytes < 4 || trie_bytes > bytes - 4)
        return MALFORMED("the rules of a Precompiled normalizer are cut short");
    *map = (Charsmap){words + 1,
                      trie_bytes / 4,
                      {(const char *)(words + 1) + trie_bytes, bytes - 4 - trie_bytes}};
    return valid_length(map->results) == map->results.length
               ? NULL
               : MALFORMED("the rules of a Precompiled normalizer are not UTF-8");
}

/* The trie is a double array, as in Darts-clone: a unit has its byte, whether a text ends there,
 * and the way to its children. */
static size_t children_of(uint32_t unit) {
    return (unit >> 10) << (unit & 1 << 9 ? 8 : 0);
}

/* By the shortest rule that the text begins with, as `tokenizers` has it. */
static bool replace_whole(const Charsmap *map, Chars s, Text *result) {
    size_t node = map->unit_count ? children_of(map->units[0]) : 0;
    for (size_t i = 0; i < s.length && s.at[i]; i++) {
        node ^= (uint8_t)s.at[i];
        if (node >= map->unit_count || (map->units[node] & 0x800000ff) != (uint8_t)s.at[i])
            return false;
        bool ends = map->units[node] & 1 << 8;
        node ^= children_of(map->units[node]);
        if (!ends)
            continue;
        size_t at = node < map->unit_count ? map->units[node] & INT32_MAX : SIZE_MAX;
        if (at >= map->results.length || (map->results.at[at] & 0xc0) == 0x80)
            return false;
        text_add_bytes(result, map->results.at + at, strlen(map->results.at + at));
        return true;
    }
    return false;
}

static void apply_to_grapheme(const Charsmap *map, Chars s, Text *result) {
    enum { SHORT_GRAPHEME = 6 };
    if (s.length < SHORT_GRAPHEME && replace_whole(map, s, result))
        return;
    for (size_t at = 0, start = 0; at < s.length; start = at) {
        next_char(s, &at);
        Chars one = chars_between(s, start, at);
        if ((one.length == s.length) || !replace_whole(map, one, result))
            add_chars(result, one);
    }
}

void charsmap_apply(const Charsmap *map, Chars text, Text *result) {
    int32_t state = 0, previous = 0;
    size_t first = 0;
    for (size_t at = 0, start = 0; at < text.length; start = at) {
        int32_t c = char_stand_in(next_char(text, &at));
        if (start && utf8proc_grapheme_break_stateful(previous, c, &state)) {
            apply_to_grapheme(map, chars_between(text, first, start), result);
            first = start;
        }
        previous = c;
    }
    apply_to_grapheme(map, chars_between(text, first, text.length), result);
}
