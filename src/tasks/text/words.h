/* The second stage of a tokenizer, which cuts the text into words. No token spans two of them. */
#pragma once

#include "tasks/text/pattern.h"

enum { MOST_CUTS = 24 };

/* Start from {0}, with an arena. */
typedef struct WordCutter {
    Arena *arena;
    struct WordCut *cuts;
    size_t count, rewriting;
} WordCutter;

Status cutter_read(WordCutter *cutter, const json_t *json);
void cutter_release(WordCutter *cutter);

/* One caller's use of it. Set the first three, and zero the rest. */
typedef struct Cutting {
    const WordCutter *cutter;
    Status (*take)(void *user, Chars word);
    void *user;
    PatternSearch searches[MOST_CUTS];
    Text rooms[MOST_CUTS];
} Cutting;

/* Gives `take` each word in turn. `first` is true of what begins the whole text. */
Status cut_into_words(Cutting *cutting, Chars text, bool first);
void cutting_release(Cutting *cutting);
