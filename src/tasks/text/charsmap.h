/* SentencePiece's compiled rules of normalization: a trie of texts, and what each becomes. */
#pragma once

#include "tasks/json.h"

typedef struct Charsmap {
    const uint32_t *units;
    size_t unit_count;
    Chars results; /* each ends with a zero */
} Charsmap;

Status charsmap_read(Chars base64, Arena *arena, Charsmap *map);
void charsmap_apply(const Charsmap *map, Chars text, Text *result);
