#include "base/os/pages.h"

#include <malloc/malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WORTH_CLEARING = 1 << 20 };

void *pages_allocate(size_t bytes, size_t alignment) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

size_t pages_size(void *memory) {
    return malloc_size(memory);
}

void pages_release(void *memory) {
    free(memory);
}

void pages_drop(const void *data, size_t bytes) {
    size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)data % page;
    if (bytes > skipped)
        madvise((char *)data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

/* No advice promises zeros here, so fresh pages are mapped over the old. */
void pages_clear(void *data, size_t bytes) {
    size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)data % page;
    size_t whole = bytes >= skipped + WORTH_CLEARING ? (bytes - skipped) / page * page : 0;
    char *first = (char *)data + skipped;
    if (!whole || mmap(first, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1,
                       0) == MAP_FAILED) {
        memset(data, 0, bytes);
        return;
    }
    memset(data, 0, skipped);
    memset(first + whole, 0, bytes - skipped - whole);
}
