/* In the shared library, this stands in for base/heap.c and base/error.c, which are librushlight's
 * own and hidden. */
#include "base/heap.h"
#include "base/status.h"
#include "base/text.h"

#include <stdlib.h>

/* The byte before a block says how far into its allocation it lies. */
void *memory_allocate(size_t bytes) {
    uint8_t *whole = bytes < PTRDIFF_MAX ? malloc(bytes + MEMORY_ALIGNMENT) : NULL;
    if (!whole)
        return NULL;
    size_t skipped = MEMORY_ALIGNMENT - (uintptr_t)whole % MEMORY_ALIGNMENT;
    whole[skipped - 1] = (uint8_t)skipped;
    return whole + skipped;
}

void memory_release(void *memory) {
    if (memory)
        free((uint8_t *)memory - ((uint8_t *)memory)[-1]);
}

bool memory_charge(size_t bytes) {
    (void)bytes;
    return true;
}

void memory_refund(size_t bytes) {
    (void)bytes;
}

Status out_of_memory(void) {
    return rush_status_create(RUSH_OUT_OF_MEMORY, "out of memory");
}

Status fail_with(rush_code code, const char *format, va_list args) {
    Text text = {0};
    text_add_with(&text, format, args);
    char *message = text_finish(&text);
    Status status = message ? rush_status_create(code, message) : out_of_memory();
    memory_release(message);
    return status;
}
