#include "backends/cpu/plan/cache.h"

#include "backends/cpu/lower/float/product.h"
#include "backends/cpu/plan/planner.h"

#include <math.h>

/* A header, which begins with this if it is true, and then entries in the order of their nodes. */
static const char all_finite[] = "finite 1";
enum { HEADER_BYTES = 64 };

/* Its bytes follow it. */
typedef struct Entry {
    _Alignas(64) uint64_t node;
    uint64_t form, bytes;
} Entry;

static bool is_finite(const Value *weight) {
    const float *elements = weight->data;
    size_t bytes = weight->layout ? layout_bytes(weight->layout, weight) : BYTES(weight);
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        if (!isfinite(elements[i]))
            return false;
    return true;
}

static bool weights_are_finite(const Graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if ((node->op != &op_conv && node->op != &op_matmul) || !is_rectified(node->inputs[0]))
            continue;
        const Value *weight = node->inputs[1];
        if (weight->data && weight->dtype == RUSH_F32 && !is_finite(weight))
            return false;
    }
    return true;
}

static size_t entry_bytes(const Entry *entry) {
    return sizeof *entry + align_up(entry->bytes, sizeof *entry);
}

static void *find_entry(Loader *loader, const Entry *wanted) {
    for (Bytes rest = loader->cache; rest.count >= sizeof(Entry);) {
        const Entry *entry = (const Entry *)rest.data;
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

typedef struct Recording {
    Arena arena;
    size_t count;
    Entry **entries;
} Recording;

void *loader_derive(Loader *loader, const Node *node, DerivedForm form, size_t bytes, bool *fresh) {
    const Entry wanted = {node->index, form, bytes};
    Recording *r = loader->recording;
    void *found = find_entry(loader, &wanted);
    *fresh = !found;
    if (!r || form == DERIVED_NOTHING)
        return found ? found : arena_data(loader->arena, bytes);
    Entry *entry = arena_data(&r->arena, entry_bytes(&wanted));
    if (!entry || !ARENA_PUSH(&r->arena, r->entries, r->count, entry))
        return NULL;
    memset(entry, 0, entry_bytes(&wanted));
    memcpy(entry, &wanted, offsetof(Entry, bytes) + sizeof wanted.bytes);
    return entry + 1;
}

static Status record(Recording *r, const Graph *graph, const rush_settings *settings) {
    Loader loader = {.recording = r};
    TRY(processor_of_target(settings->target, &loader.processor));
    loader.foreign = isa_best(loader.processor.isa) != loader.processor.isa;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        const Lowering *lowering = lowering_find(node, &(Reason){0});
        if (!lowering || !lowering->derives)
            continue;
        Arena arena = {0};
        const void *prepared;
        loader.arena = &arena;
        Status status = lowering->prepare(&loader, node, &prepared);
        arena_release(&arena);
        TRY(node_blame(status, node));
    }
    return NULL;
}

Status cache_compile(const Graph *graph, const rush_settings *settings, void **cache,
                     size_t *cache_bytes) {
    Recording r = {0};
    Status status = record(&r, graph, settings);
    size_t bytes = HEADER_BYTES;
    for (size_t i = 0; i < r.count; i++)
        bytes += entry_bytes(r.entries[i]);
    char *to = *cache = status ? NULL : memory_allocate(bytes);
    if (to) {
        memset(to, 0, HEADER_BYTES);
        if (weights_are_finite(graph))
            memcpy(to, all_finite, sizeof all_finite);
        to += HEADER_BYTES;
        for (size_t i = 0; i < r.count; to += entry_bytes(r.entries[i++]))
            memcpy(to, r.entries[i], entry_bytes(r.entries[i]));
        *cache_bytes = bytes;
    }
    arena_release(&r.arena);
    return status || to ? status : out_of_memory();
}

bool cache_open(Loader *loader, const Graph *graph, Bytes cache) {
    if (cache.count < HEADER_BYTES)
        return weights_are_finite(graph);
    loader->cache = (Bytes){cache.data + HEADER_BYTES, cache.count - HEADER_BYTES};
    return memcmp(cache.data, all_finite, sizeof all_finite) == 0 || weights_are_finite(graph);
}

bool plan_weights_are_finite(const Planner *p) {
    return p->executable->finite_weights;
}
