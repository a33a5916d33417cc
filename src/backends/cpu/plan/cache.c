#include "backends/cpu/plan/cache.h"

/* A header, which begins with this if it is true, and then entries in the order of their nodes. */
static const char all_finite[] = "finite 1";
enum { HEADER_BYTES = 64 };

/* Its bytes follow it. */
typedef struct CacheEntry {
    _Alignas(64) uint64_t node;
    uint64_t form, bytes;
} CacheEntry;

static size_t entry_bytes(const CacheEntry *entry) {
    return sizeof *entry + align_up(entry->bytes, sizeof *entry);
}

static void *find_entry(Loader *loader, const CacheEntry *wanted) {
    for (Bytes rest = loader->cache; rest.count >= sizeof(CacheEntry);) {
        const CacheEntry *entry = (const CacheEntry *)rest.data;
        if (entry->node > wanted->node || entry->bytes > rest.count ||
            entry_bytes(entry) > rest.count)
            break;
        if (entry->node == wanted->node && entry->form == wanted->form &&
            entry->bytes == wanted->bytes)
            return (void *)(entry + 1);
        rest = (Bytes){rest.data + entry_bytes(entry), rest.count - entry_bytes(entry)};
        if (entry->node < wanted->node)
            loader->cache = rest;
    }
    return NULL;
}

void *loader_derive(Loader *loader, const Node *node, DerivedForm form, size_t bytes, bool *fresh) {
    const CacheEntry wanted = {node->index, form, bytes};
    Recording *r = loader->recording;
    void *found = find_entry(loader, &wanted);
    *fresh = !found;
    if (!r || form == DERIVED_NOTHING)
        return found ? found : arena_data(loader->arena, bytes);
    CacheEntry *entry = arena_data(&r->arena, entry_bytes(&wanted));
    if (!entry || !ARENA_PUSH(&r->arena, r->entries, r->count, entry))
        return NULL;
    memset(entry, 0, entry_bytes(&wanted));
    memcpy(entry, &wanted, offsetof(CacheEntry, bytes) + sizeof wanted.bytes);
    return entry + 1;
}

Status cache_write(const Recording *r, bool finite_weights, void **cache, size_t *cache_bytes) {
    size_t bytes = HEADER_BYTES;
    for (size_t i = 0; i < r->count; i++)
        bytes += entry_bytes(r->entries[i]);
    char *to = *cache = memory_allocate(bytes);
    if (!to)
        return out_of_memory();
    memset(to, 0, HEADER_BYTES);
    if (finite_weights)
        memcpy(to, all_finite, sizeof all_finite);
    to += HEADER_BYTES;
    for (size_t i = 0; i < r->count; to += entry_bytes(r->entries[i++]))
        memcpy(to, r->entries[i], entry_bytes(r->entries[i]));
    *cache_bytes = bytes;
    return NULL;
}

bool cache_open(Loader *loader, Bytes cache) {
    if (cache.count < HEADER_BYTES)
        return false;
    loader->cache = (Bytes){cache.data + HEADER_BYTES, cache.count - HEADER_BYTES};
    return memcmp(cache.data, all_finite, sizeof all_finite) == 0;
}
