#include "places.h"

#include <string.h>

void list_places(Mutation *m, json_t *parent, const char *outer_key) {
    const char *key;
    json_t *item;
    json_object_foreach(parent, key, item) {
        if (strcmp(key, "metadata") != 0 &&
            ARENA_PUSH(&m->arena, m->places, m->count, (Place){parent, item, key, 0}))
            list_places(m, item, key);
    }
    for (size_t i = 0; (item = json_array_get(parent, i)); i++)
        if (ARENA_PUSH(&m->arena, m->places, m->count, (Place){parent, item, outer_key, i}))
            list_places(m, item, outer_key);
}

const Place *any_place(Mutation *m, const char *key) {
    const Place *place = NULL;
    for (int tries = 0; tries < 200 && (!place || (key && strcmp(place->key, key) != 0)); tries++)
        place = &m->places[below(&m->seed, m->count)];
    return place;
}

/* Expressions, guards and patterns are languages within strings. */
static json_t *garbled(Mutation *m, const json_t *string) {
    size_t length = json_string_length(string), capacity = length + 16;
    char *chars = arena_data(&m->arena, capacity);
    if (!chars || !length)
        return NULL;
    memcpy(chars, json_string_value(string), length);
    return json_stringn(chars, LLVMFuzzerMutate((uint8_t *)chars, length, capacity));
}

json_t *variation(Mutation *m, const Place *place) {
    if (below(&m->seed, 8) == 0)
        return below(&m->seed, 2) ? NULL : json_deep_copy(any_place(m, NULL)->item);
    if (json_is_integer(place->item))
        return json_integer(vary(&m->seed, json_integer_value(place->item)));
    if (json_is_real(place->item))
        return json_real(vary_real(&m->seed)); /* NULL unless it is finite */
    if (json_is_string(place->item) && below(&m->seed, 4) == 0)
        return garbled(m, place->item);
    if (json_is_boolean(place->item))
        return json_boolean(!json_is_true(place->item));
    return json_deep_copy(any_place(m, place->key)->item);
}

void replace_at(Mutation *m, const Place *place, json_t *item) {
    if (json_is_object(place->parent))
        item ? json_object_set_new(place->parent, place->key, item)
             : json_object_del(place->parent, place->key);
    else if (item && below(&m->seed, 4) == 0)
        json_array_insert_new(place->parent, place->index, item);
    else
        item ? json_array_set_new(place->parent, place->index, item)
             : json_array_remove(place->parent, place->index);
}

Bytes rewritten(Mutation *m, json_t *root, Bytes text) {
    char *dump = json_dumps(root, JSON_COMPACT);
    const char *copy = dump ? arena_format(&m->arena, "%s", dump) : NULL;
    free(dump);
    json_decref(root);
    return copy ? (Bytes){(const uint8_t *)copy, strlen(copy)} : text;
}
