#define _GNU_SOURCE 1
#include "base/os/pages.h"

#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, WORTH_CLEARING = 1 << 16 };

void *pages_allocate(size_t bytes, size_t alignment) {
    bool huge = bytes >= 2UL * HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : alignment, bytes) != 0)
        return NULL;
    if (huge) /* fewer page faults on the first run, and fewer TLB misses on every one */
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

size_t pages_size(void *memory) {
    return malloc_usable_size(memory);
}

void pages_release(void *memory) {
    free(memory);
}

void pages_drop(const void *data, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)data % page;
    if (bytes > skipped)
        madvise((char *)data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

void pages_clear(void *data, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)data % page;
    size_t whole = bytes >= skipped + WORTH_CLEARING ? (bytes - skipped) / page * page : 0;
    char *first = (char *)data + skipped;
    if (!whole || madvise(first, whole, MADV_DONTNEED) != 0) { /* as when they are locked */
        memset(data, 0, bytes);
        return;
    }
    madvise(first, whole, MADV_NOHUGEPAGE);
    memset(data, 0, skipped);
    memset(first + whole, 0, bytes - skipped - whole);
}
