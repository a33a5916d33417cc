#include "import/converters/program/signature.h"

#include <string.h>

#define SPACE " \t\r\n"

size_t span_outside(const char *text, const char *stops) {
    const char *at = text;
    char quote = 0;
    for (long depth = 0; *at && (quote || depth > 0 || !strchr(stops, *at)); at++) {
        if (quote && *at == '\\' && at[1])
            at++;
        else if (quote)
            quote = (char)(*at == quote ? 0 : quote);
        else if (*at == '"' || *at == '\'')
            quote = *at;
        else
            depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
    }
    return (size_t)(at - text);
}

/* Copies up to one of `stops`, and goes on to what follows any spaces there. */
static const char *take(Arena *arena, const char **at, const char *stops) {
    size_t length = span_outside(*at, stops);
    const char *word = arena_format(arena, "%.*s", (int)length, *at);
    *at += length + strspn(*at + length, SPACE);
    return word;
}

/* Up to the closing bracket or the end, where it leaves `at`. */
static Status parse_formals(Arena *arena, const char **at, Formals *list) {
    while (*(*at += strspn(*at, SPACE ",*")) && **at != ')') {
        Formal formal = {.type = take(arena, at, SPACE ",)")};
        formal.name = take(arena, at, SPACE "=,)");
        *at += strspn(*at, SPACE "=");
        formal.fallback = take(arena, at, SPACE ",)");
        if (!formal.type || !formal.name || !formal.fallback)
            return out_of_memory();
        const char *note = formal.type + strcspn(formal.type, "(");
        note += *note == '(';
        formal.alias = take(arena, &note, "! )");
        formal.written = strchr(formal.type, '!') != NULL;
        if (!formal.alias || !ARENA_PUSH(arena, list->items, list->count, formal))
            return out_of_memory();
    }
    return NULL;
}

Status signature_parse(Arena *arena, const char *schema, Signature *signature) {
    *signature = (Signature){0};
    const char *at = schema + strcspn(schema, "(");
    at += *at == '(';
    TRY(parse_formals(arena, &at, &signature->arguments));
    at += strspn(at, SPACE ")");
    if (strncmp(at, "->", 2) != 0)
        return fail(RUSH_INVALID_ARGUMENT,
                    "its schema must be of the form \"name(Tensor x) -> Tensor\", not \"%s\"",
                    schema);
    at += strspn(at, SPACE "->(");
    return parse_formals(arena, &at, &signature->results);
}
