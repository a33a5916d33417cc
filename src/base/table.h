/* A hash set of pointers, in an arena. Start from {.equal = ...}. */
#pragma once

#include "base/memory.h"

typedef struct Table {
    bool (*equal)(const void *a, const void *b);
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

/* The item in the table that equals `item`, which is added if there is none. NULL if memory ran
 * out. */
void *table_intern(Table *table, Arena *arena, uint64_t hash, void *item);
/* The same, but adds nothing: NULL if there is none. */
void *table_find(const Table *table, uint64_t hash, const void *item);

/* XXH3, whose results the file format relies on. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t count);
