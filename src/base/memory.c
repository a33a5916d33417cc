#include "base/memory.h"

#include "base/os/pages.h"
#include "base/poison.h"
#include "base/text.h"

#include <string.h>

enum { FIRST_BLOCK_BYTES = 1 << 10, BLOCK_BYTES = 32 << 10 };
/* Under AddressSanitizer each allocation is a block of its own, so that overruns are seen. */
enum { LARGEST_SHARED = POISONING ? 1 : BLOCK_BYTES / 4 };

struct ArenaBlock {
    struct ArenaBlock *next;
    size_t bytes;
};

static char *add_block(Arena *arena, size_t bytes) {
    if (bytes > PTRDIFF_MAX)
        return NULL;
    struct ArenaBlock *block = memory_allocate(MEMORY_ALIGNMENT + bytes);
    if (!block)
        return NULL;
    *block = (struct ArenaBlock){arena->blocks, bytes};
    arena->blocks = block;
    poison(block + 1, MEMORY_ALIGNMENT - sizeof *block);
    return (char *)block + MEMORY_ALIGNMENT;
}

static void *take(Arena *arena, size_t bytes, size_t alignment) {
    if (bytes >= LARGEST_SHARED)
        return add_block(arena, bytes);
    size_t padding = -(uintptr_t)arena->next % alignment;
    if (!arena->next || padding + bytes > (size_t)(arena->end - arena->next)) {
        /* Most arenas stay small, and each partition has several. */
        size_t block_bytes = arena->shared_bytes + bytes + FIRST_BLOCK_BYTES;
        block_bytes = block_bytes < BLOCK_BYTES ? block_bytes : BLOCK_BYTES;
        char *block = add_block(arena, block_bytes);
        if (!block)
            return NULL;
        poison(block, block_bytes); /* when that has an effect, only empty allocations share */
        arena->next = block;
        arena->end = block + block_bytes;
        arena->shared_bytes += block_bytes;
        padding = 0;
    }
    char *memory = arena->next + padding;
    arena->next = memory + bytes;
    return memory;
}

void *arena_data(Arena *arena, uint64_t bytes) {
    return take(arena, request_of(bytes), MEMORY_ALIGNMENT);
}

void *arena_array(Arena *arena, uint64_t count, size_t element_size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, element_size, &bytes))
        return NULL;
    void *memory = take(arena, bytes, _Alignof(max_align_t));
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *arena_copy(Arena *arena, const void *bytes, size_t count) {
    void *memory = take(arena, count, _Alignof(max_align_t));
    return memory && count ? memcpy(memory, bytes, count) : memory;
}

char *arena_format_with(Arena *arena, const char *format, va_list args) {
    Text text = {0};
    text_add_with(&text, format, args);
    char *chars = text_finish(&text);
    char *copy = chars ? arena_copy(arena, chars, strlen(chars) + 1) : NULL;
    memory_release(chars);
    return copy;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = arena_format_with(arena, format, args);
    va_end(args);
    return text;
}

bool arena_grow(Arena *arena, void *items_address, size_t count, size_t element_size) {
    if (count & (count - 1))
        return true;
    void *old, *items = arena_array(arena, count ? 2 * count : 1, element_size);
    if (!items)
        return false;
    memcpy(&old, items_address, sizeof old);
    if (count)
        memcpy(items, old, count * element_size);
    memcpy(items_address, &items, sizeof items);
    return true;
}

bool arena_reserve(Arena *arena, size_t bytes) {
    if (!memory_charge(bytes))
        return false;
    arena->reserved_bytes += bytes;
    return true;
}

/* Drops the whole pages of a range that lies within `outer`. */
static void drop_pages(const void *outer, size_t outer_bytes, const void *data, size_t bytes) {
    uintptr_t offset = (uintptr_t)data - (uintptr_t)outer;
    if (bytes >= WORTH_PAGING && offset <= outer_bytes && bytes <= outer_bytes - offset)
        pages_drop(data, bytes);
}

void arena_page_out(const Arena *arena, const void *data, size_t bytes) {
    drop_pages(arena->mapping, arena->mapping_bytes, data, bytes);
}

void arena_discard(const Arena *arena, const void *data, size_t bytes) {
    arena_page_out(arena, data, bytes);
    for (struct ArenaBlock *block = arena->blocks; bytes >= WORTH_PAGING && block;
         block = block->next)
        drop_pages((char *)block + MEMORY_ALIGNMENT, block->bytes, data, bytes);
}

bool bytes_are_zero(const void *data, size_t count) {
    const uint8_t *bytes = data;
    return count == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0);
}

bool arena_is_zero(const Arena *arena, const void *data, size_t bytes) {
    bool zero = bytes_are_zero(data, bytes);
    arena_page_out(arena, data, bytes);
    return zero;
}

void arena_release(Arena *arena) {
    for (struct ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        memory_release(block);
    }
    memory_refund(arena->reserved_bytes);
    *arena = (Arena){0};
}
