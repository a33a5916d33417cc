/* The third stage of a tokenizer, which spells a word in tokens. */
#pragma once

#include "tasks/json.h"
#include "tasks/text/links.h"

typedef struct Token {
    Chars text;   /* `at` is NULL for a number that no token has */
    double score; /* Unigram's */
    bool special; /* it is left out of decoded text */
    bool control; /* a user's text never becomes it */
    /* For one that is found in the text before it is cut into words. */
    bool single_word, takes_left, takes_right;
} Token;

typedef struct Spelling Spelling;
typedef Status Speller(Spelling *spelling, Chars word);
Speller spell_by_merges, spell_by_pieces, spell_by_scores, spell_by_words;

/* Start from {0}, with an arena. */
typedef struct Vocabulary {
    Arena *arena;
    Speller *spell;
    Token *tokens;
    size_t count;
    Links trie, merges;
    int32_t unknown, bytes[256]; /* may be NO_TOKEN */
    Chars prefix, suffix;        /* of a word's later tokens, and of its last */
    bool joins_unknown, tries_whole;
    size_t longest_word;
    double unknown_score;
} Vocabulary;

/* `added` lists further tokens, for which it leaves room. */
Status vocabulary_read(Vocabulary *vocabulary, const json_t *model, const json_t *added);
void vocabulary_release(Vocabulary *vocabulary);

/* One caller's use of it. */
struct Spelling {
    const Vocabulary *vocabulary;
    bool guarded; /* the word may be a user's */
    Text tokens;  /* of int32_t */
    Text rooms[2];
};

/* The token that a link of the trie ends, if that may be used. */
static inline int32_t usable_token(const Spelling *s, const Link *link) {
    bool usable = link && link->token != NO_TOKEN &&
                  !(s->guarded && s->vocabulary->tokens[link->token].control);
    return usable ? link->token : NO_TOKEN;
}

static inline void add_token(Text *tokens, int32_t token) {
    text_add_bytes(tokens, &token, sizeof token);
}

/* False, having added nothing, unless each byte has a token. */
bool add_byte_tokens(const Vocabulary *vocabulary, Chars bytes, Text *tokens);
Status add_unknown(Spelling *spelling);
