/* Arenas. Every allocation may return NULL. */
#pragma once

#include "base/heap.h"
#include "base/status.h"

/* Owns things that share a lifetime. Start from {0}. */
typedef struct Arena {
    struct ArenaBlock *blocks;
    char *next, *end;
    size_t shared_bytes; /* of the blocks that hold several allocations */
    size_t reserved_bytes;
    /* A file whose mapping serves as part of the arena, and outlives it. May be empty. */
    const void *mapping;
    size_t mapping_bytes;
} Arena;

/* Zeroed, and aligned for any scalar. */
void *arena_array(Arena *arena, uint64_t count, size_t element_size);
#define ARENA_NEW(arena, Type, count) ((Type *)arena_array(arena, count, sizeof(Type)))
/* For tensor data: aligned to MEMORY_ALIGNMENT and not cleared. */
void *arena_data(Arena *arena, uint64_t bytes);
void *arena_copy(Arena *arena, const void *bytes, size_t count);
char *arena_format(Arena *arena, const char *format, ...) PRINTF(2);
char *arena_format_with(Arena *arena, const char *format, va_list args);
/* For what another library is about to allocate: checks that the system has so much to give, and
 * counts it towards rush_limit_memory's cap until the arena is released. */
bool arena_reserve(Arena *arena, size_t bytes);
/* These two give a large range's pages back to the system. The first loses nothing, and acts on the
 * mapping alone. The second also acts on the arena's own blocks, whose contents are then lost. */
void arena_page_out(const Arena *arena, const void *data, size_t bytes);
void arena_discard(const Arena *arena, const void *data, size_t bytes);
/* As bytes_are_zero. What it reads of the mapping is paged out again. */
bool arena_is_zero(const Arena *arena, const void *data, size_t bytes);
#define WORTH_PAGING (1 << 20)
/* Frees everything; the arena can be used again. */
void arena_release(Arena *arena);

/* Appends to an array that starts as NULL with a count of 0, and grows by this macro alone. Its
 * capacity is the next power of two, so that it need not be stored. False if memory ran out. */
#define ARENA_PUSH(arena, items, count, ...)                                                       \
    (arena_grow(arena, &(items), count, sizeof(__typeof__(*(items))))                              \
         ? ((items)[count] = (__VA_ARGS__), (count)++, true)                                       \
         : false)
bool arena_grow(Arena *arena, void *items_address, size_t count, size_t element_size);

bool bytes_are_zero(const void *data, size_t count);

static inline size_t align_up(size_t bytes, size_t alignment) {
    return (bytes + alignment - 1) / alignment * alignment;
}
