/* A tokenizer.json, as the other tasks use it. */
#pragma once

#include "rushlight_tasks.h"
#include "tasks/text/decode.h"
#include "tasks/text/normalize.h"
#include "tasks/text/words.h"

typedef struct TokenList {
    int32_t *items;
    size_t count;
} TokenList;

static inline TokenList tokens_in(const Text *text) {
    return (TokenList){(int32_t *)text->chars, text->length / sizeof(int32_t)};
}

struct rush_tokenizer {
    Arena arena;
    Links added[2]; /* the tokens that are found in the text as it is, and once it is normalized */
    Normalizer normalizer;
    WordCutter cutter;
    Vocabulary vocabulary;
    TokenList before, after; /* a text */
    TokenDecoder decoder;
};

/* Appends the tokens of a text, and none around them. `trusted` is NULL, or has a flag for each
 * byte: only those with one can spell a control token. */
Status tokenize_bare(const rush_tokenizer *tokenizer, Chars text, const char *trusted,
                     Text *tokens);
/* Appends all of them, by the flags of rush_tokenize. */
Status tokenize_text(const rush_tokenizer *tokenizer, Chars text, unsigned flags, Text *tokens);
/* Makes a control token of each added token that the text holds. */
void mark_control_tokens(rush_tokenizer *tokenizer, Chars text);
