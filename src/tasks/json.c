#include "tasks/json.h"

Status parse_json_text(Chars text, json_t **root) {
    if (chars_start_with(text, CHARS("\xef\xbb\xbf")))
        text = chars_between(text, 3, text.length);
    json_error_t error;
    if ((*root = json_loadb(text.at, text.length, JSON_ALLOW_NUL, &error)))
        return NULL;
    Chars message = {error.text, strlen(error.text)};
    return MALFORMED("it is not JSON: on line %d, %.*s", error.line, (int)valid_length(message),
                     error.text);
}

Status keep_chars(Arena *arena, Chars s, Chars *kept) {
    char *copy = ARENA_NEW(arena, char, s.length + 1);
    if (!copy)
        return out_of_memory();
    *kept = (Chars){memcpy(copy, s.at, s.length), s.length};
    return NULL;
}

Status each_part(const json_t *part, const char *key,
                 Status (*read)(void *user, const json_t *part), void *user) {
    if (!part || json_is_null(part))
        return NULL;
    if (!string_is(part, "type", "Sequence"))
        return read(user, part);
    const json_t *parts = json_object_get(part, key);
    for (size_t i = 0; i < json_array_size(parts); i++)
        TRY(each_part(json_array_get(parts, i), key, read, user));
    return NULL;
}

Status lacks_part(const char *kind, const json_t *part) {
    return fail(RUSH_UNSUPPORTED, "Rushlight has no %s of the type `%.40s`", kind,
                string_at(part, "type").at);
}
