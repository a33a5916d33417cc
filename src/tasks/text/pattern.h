/* What a tokenizer looks for: a text, a regular expression, or a class of characters. */
#pragma once

#include "tasks/json.h"

typedef struct TextPattern {
    Chars literal;
    void *expression;
    unsigned classes; /* see CharClass */
} TextPattern;

/* From {"String": ...} or {"Regex": ...}. The expression is in Oniguruma's dialect. */
Status pattern_read(const json_t *json, Arena *arena, TextPattern *pattern);
Status pattern_compile(Chars expression, TextPattern *pattern);
void pattern_release(TextPattern *pattern);

/* Finds the matches in a text, in turn. Start from {0}; one serves many texts. */
typedef struct PatternSearch {
    const TextPattern *pattern;
    Chars text, subject; /* the second has stand-ins */
    size_t start, end;   /* of the latest match */
    bool begun;
    Text copy;
    void *match;
    Status status;
} PatternSearch;

void search_begin(PatternSearch *search, const TextPattern *pattern, Chars text);
/* False past the last, or after a failure, which is left in `status`. */
bool search_next(PatternSearch *search);
/* Gives that failure. */
Status search_release(PatternSearch *search);
