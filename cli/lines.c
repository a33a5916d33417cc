#include "lines.h"

#include "base/os/mapping.h"
#include "tasks/text/utf8.h"

Status clean_text(char *text, size_t length, size_t first_line) {
    if (first_line == 1 && (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff")))
        return fail(RUSH_INVALID_FILE, "it is UTF-16\nhelp: save it as UTF-8");
    size_t valid = valid_length((Chars){text, strlen(text)}), line = first_line;
    for (size_t i = 0; valid < length && i < valid; i++)
        line += text[i] == '\n';
    if (valid < length)
        return fail(RUSH_INVALID_FILE, "line %zu is not UTF-8 text: it has the byte 0x%02x", line,
                    (unsigned char)text[valid]);
    char *to = text;
    for (const char *at = text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0); *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            *to++ = (char)(*at == '\r' ? '\n' : *at);
    *to = 0;
    return NULL;
}

Status read_text(const char *path, Arena *arena, char **text) {
    Mapping file;
    TRY(mapping_open(path, &file));
    size_t length = file.bytes.count;
    if ((*text = ARENA_NEW(arena, char, length + 1)) && length)
        memcpy(*text, file.bytes.data, length);
    TRY(mapping_close(&file, path, *text ? NULL : out_of_memory()));
    TRY(status_prefix(clean_text(*text, length, 1), "%s", path));
    return **text ? NULL : fail(RUSH_INVALID_FILE, "%s is empty", path);
}

Status read_lines(const char *path, Arena *arena, List *lines) {
    char *text;
    TRY(read_text(path, arena, &text));
    while (*text) {
        if (!ARENA_PUSH(arena, lines->items, lines->count, text))
            return out_of_memory();
        text += strcspn(text, "\n");
        if (*text)
            *text++ = 0;
    }
    return NULL;
}
