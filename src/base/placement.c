/* Places the largest buffers first, each in the lowest gap among those that it coexists with.
 * A long list goes in batches of neighbours in time, so that the work grows in step with it. */
#include "base/placement.h"

#include "base/memory.h"
#include "base/poison.h"

#include <stdlib.h>
#include <string.h>

enum { BUFFER_ALIGNMENT = 256, BATCH = 1024, GAP_BYTES = POISONING ? 64 : 0 };

static int earlier_first(const void *left, const void *right) {
    const rush_buffer *a = *(const rush_buffer *const *)left;
    const rush_buffer *b = *(const rush_buffer *const *)right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return (a > b) - (a < b);
}

static int larger_first(const void *left, const void *right) {
    const rush_buffer *a = *(const rush_buffer *const *)left;
    const rush_buffer *b = *(const rush_buffer *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static size_t end_of(const rush_buffer *buffer) {
    size_t gap = buffer->bytes ? GAP_BYTES : 0;
    return buffer->offset + align_up(buffer->bytes + gap, BUFFER_ALIGNMENT);
}

/* Adds the buffer to the `count` that are placed, which stay sorted by offset. */
static void place(rush_buffer **placed, size_t count, rush_buffer *buffer) {
    buffer->offset = 0;
    size_t position = 0;
    for (; position < count && placed[position]->offset < end_of(buffer); position++) {
        const rush_buffer *other = placed[position];
        bool coexists = other->first <= buffer->last && buffer->first <= other->last;
        if (coexists && end_of(other) > buffer->offset)
            buffer->offset = end_of(other);
    }
    while (position > 0 && placed[position - 1]->offset > buffer->offset)
        position--;
    memmove(placed + position + 1, placed + position, (count - position) * sizeof(rush_buffer *));
    placed[position] = buffer;
}

/* Returns how many are left. */
static size_t forget_ended(rush_buffer **placed, size_t count, size_t step) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (placed[i]->last >= step && placed[i]->bytes > 0)
            placed[kept++] = placed[i];
    return kept;
}

Status place_buffers(rush_buffer *buffers, size_t count, size_t *total) {
    *total = 0;
    rush_buffer **order = memory_allocate(count * sizeof(rush_buffer *));
    if (!order)
        return out_of_memory();
    for (size_t i = 0; i < count; i++)
        order[i] = &buffers[i];
    qsort(order, count, sizeof(rush_buffer *), earlier_first);
    for (size_t next = 0, placed = 0; next < count && *total <= PTRDIFF_MAX / 2; next++) {
        if (next % BATCH == 0) {
            placed = forget_ended(order, placed, order[next]->first);
            qsort(order + next, count - next < BATCH ? count - next : BATCH, sizeof(rush_buffer *),
                  larger_first);
        }
        rush_buffer *buffer = order[next];
        place(order, placed++, buffer);
        if (end_of(buffer) > *total)
            *total = end_of(buffer);
    }
    memory_release(order);
    return *total <= PTRDIFF_MAX / 2 ? NULL : out_of_memory();
}
