/* From tokens back to text, a token at a time. */
#pragma once

#include "tasks/text/vocabulary.h"

enum { MOST_DECODE_STEPS = 32 };

/* Start from {0}, with an arena. */
typedef struct TokenDecoder {
    Arena *arena;
    struct DecodeStep *steps;
    size_t count;
    bool fused; /* later steps see the whole text as one token */
} TokenDecoder;

Status token_decoder_read(TokenDecoder *decoder, const json_t *json);

/* One text that is being decoded. Set the first two, and zero the rest. */
typedef struct Detokenizing {
    const TokenDecoder *decoder;
    const Vocabulary *vocabulary;
    bool continues; /* a token has come before */
    bool owes_space, ends;
    Text bytes, rooms[2], held[MOST_DECODE_STEPS];
} Detokenizing;

/* Appends the characters that the token completes. A special or unknown one has none. */
void decode_token(Detokenizing *decoding, int32_t token, Text *text);
/* Appends what is left, and frees the memory. */
void decoding_end(Detokenizing *decoding, Text *text);
