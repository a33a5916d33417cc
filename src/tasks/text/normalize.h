/* The first stage of a tokenizer, which rewrites the text. */
#pragma once

#include "tasks/text/pattern.h"

/* Start from {0}, with an arena. */
typedef struct Normalizer {
    Arena *arena;
    struct NormalStep *steps;
    size_t count;
} Normalizer;

Status normalizer_read(Normalizer *normalizer, const json_t *json);
void normalizer_release(Normalizer *normalizer);
/* The result is `text` itself, or lies in `room`. */
Status normalize_text(const Normalizer *normalizer, Chars text, Text room[2], Chars *result);
