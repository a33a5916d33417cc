/* Reading JSON that nobody has checked. What is missing, or of another type, is empty. */
#pragma once

#include "base/memory.h"
#include "tasks/text/utf8.h"

#include <jansson.h>

#define MALFORMED(...) fail(RUSH_INVALID_FILE, __VA_ARGS__)

static inline Chars string_of(const json_t *string) {
    return json_is_string(string) ? (Chars){json_string_value(string), json_string_length(string)}
                                  : CHARS("");
}

static inline Chars string_at(const json_t *object, const char *key) {
    return string_of(json_object_get(object, key));
}

static inline bool string_is(const json_t *object, const char *key, const char *text) {
    return strcmp(string_at(object, key).at, text) == 0;
}

static inline bool flag_at(const json_t *object, const char *key, bool otherwise) {
    const json_t *flag = json_object_get(object, key);
    return json_is_boolean(flag) ? json_is_true(flag) : otherwise;
}

static inline double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* From 0 to INT32_MAX, or else -1. */
static inline int32_t whole_of(const json_t *number) {
    json_int_t whole = json_is_integer(number) ? json_integer_value(number) : -1;
    return whole >= 0 && whole <= INT32_MAX ? (int32_t)whole : -1;
}

/* The same, or else 0. */
static inline size_t count_at(const json_t *object, const char *key) {
    int32_t whole = whole_of(json_object_get(object, key));
    return whole < 0 ? 0 : (size_t)whole;
}

Status parse_json_text(Chars text, json_t **root);
/* A copy that outlasts the JSON, and ends with a zero. */
Status keep_chars(Arena *arena, Chars s, Chars *kept);
/* Calls `read` for a part of a tokenizer, or for each that its `key` lists if it is a Sequence. */
Status each_part(const json_t *part, const char *key,
                 Status (*read)(void *user, const json_t *part), void *user);
/* The failure for a part that is unknown. */
Status lacks_part(const char *kind, const json_t *part);
