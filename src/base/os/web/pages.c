/* Memory never goes back to the engine. The C library's heap is for one thread at a time. */
#define _GNU_SOURCE 1
#include "base/os/pages.h"

#include "base/memory.h"
#include "base/os/thread.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static Lock heap;

void *pages_allocate(size_t bytes, size_t alignment) {
    void *memory;
    lock_acquire(&heap);
    int error = posix_memalign(&memory, alignment, bytes);
    lock_release(&heap);
    return error ? NULL : memory;
}

size_t pages_size(void *memory) {
    lock_acquire(&heap);
    size_t bytes = memory ? malloc_usable_size(memory) : 0;
    lock_release(&heap);
    return bytes;
}

void pages_release(void *memory) {
    lock_acquire(&heap);
    free(memory);
    lock_release(&heap);
}

void pages_drop(const void *data, size_t bytes) {
    (void)data, (void)bytes;
}

/* To read a page that was never written takes no memory, so only the others are cleared. */
void pages_clear(void *data, size_t bytes) {
    enum { PAGE = 4096 };
    for (size_t at = 0; at < bytes; at += PAGE) {
        size_t count = bytes - at < PAGE ? bytes - at : PAGE;
        if (!bytes_are_zero((char *)data + at, count))
            memset((char *)data + at, 0, count);
    }
}
