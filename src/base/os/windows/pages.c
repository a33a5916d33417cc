/* An allocation follows a header with its size. A large one has pages of its own. */
#include "base/os/pages.h"

#include "base/os/windows/system.h"

#include <assert.h>
#include <malloc.h>
#include <string.h>

enum { HEADER = MEMORY_ALIGNMENT, PAGE = 4096, LARGE = 1 << 20 };

void *pages_allocate(size_t bytes, size_t alignment) {
    assert(alignment <= HEADER);
    (void)alignment;
    size_t *header = bytes >= LARGE ? VirtualAlloc(NULL, HEADER + bytes, MEM_RESERVE | MEM_COMMIT,
                                                   PAGE_READWRITE)
                                    : _aligned_malloc(HEADER + bytes, HEADER);
    if (!header)
        return NULL;
    *header = bytes;
    return (char *)header + HEADER;
}

size_t pages_size(void *memory) {
    return memory ? *(size_t *)((char *)memory - HEADER) : 0;
}

void pages_release(void *memory) {
    if (pages_size(memory) >= LARGE)
        VirtualFree((char *)memory - HEADER, 0, MEM_RELEASE);
    else if (memory)
        _aligned_free((char *)memory - HEADER);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void pages_drop(const void *data, size_t bytes) {
    size_t skipped = -(uintptr_t)data % PAGE;
    if (bytes < skipped + PAGE)
        return;
    char *first = (char *)data + skipped;
    size_t whole = (bytes - skipped) / PAGE * PAGE;
    MEMORY_BASIC_INFORMATION region;
    if (VirtualQuery(first, &region, sizeof region) && region.Type == MEM_PRIVATE)
        VirtualAlloc(first, whole, MEM_RESET, PAGE_READWRITE);
    VirtualUnlock(first, whole);
}

void pages_clear(void *data, size_t bytes) {
    size_t skipped = -(uintptr_t)data % PAGE;
    size_t whole = bytes >= skipped + LARGE ? (bytes - skipped) / PAGE * PAGE : 0;
    char *first = (char *)data + skipped;
    if (!whole || !VirtualFree(first, whole, MEM_DECOMMIT)) {
        memset(data, 0, bytes);
        return;
    }
    /* Only if another program has just taken what was given back must the paging file grow. */
    while (!VirtualAlloc(first, whole, MEM_COMMIT, PAGE_READWRITE))
        Sleep(50);
    memset(data, 0, skipped);
    memset(first + whole, 0, bytes - skipped - whole);
}
