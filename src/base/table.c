#include "base/table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct TableEntry {
    uint64_t hash;
    void *item;
} Entry;

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t count) {
    return XXH3_64bits_withSeed(count ? bytes : "", count, seed);
}

static Entry *probe(const Table *table, uint64_t hash, const void *item) {
    for (size_t i = hash;; i++) {
        Entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->item || (item && entry->hash == hash && table->equal(entry->item, item)))
            return entry;
    }
}

void *table_intern(Table *table, Arena *arena, uint64_t hash, void *item) {
    if (2 * table->count >= table->capacity) {
        Table larger = *table;
        larger.capacity = table->capacity ? 2 * table->capacity : 64;
        larger.entries = ARENA_NEW(arena, Entry, larger.capacity);
        if (!larger.entries)
            return NULL;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->entries[i].item)
                *probe(&larger, table->entries[i].hash, NULL) = table->entries[i];
        *table = larger;
    }
    Entry *entry = probe(table, hash, item);
    if (!entry->item) {
        *entry = (Entry){hash, item};
        table->count++;
    }
    return entry->item;
}

void *table_find(const Table *table, uint64_t hash, const void *item) {
    return table->count ? probe(table, hash, item)->item : NULL;
}
