/* Stands in for base/heap.c and base/error.c, since the host owns all memory and every status. */
#include "backends/kit/kit.h"

const rush_host *host;

void *memory_allocate(size_t bytes) {
    return host->allocate(bytes);
}

void memory_release(void *memory) {
    host->release(memory);
}

/* The host's limit counts only what the host allocates. */
bool memory_charge(size_t bytes) {
    void *trial = host->allocate(bytes);
    bool available = trial;
    host->release(trial);
    return available;
}

void memory_refund(size_t bytes) {
    (void)bytes;
}

Status out_of_memory(void) {
    return host->fail(RUSH_OUT_OF_MEMORY, NULL, "out of memory");
}

Status fail_with(rush_code code, const char *format, va_list args) {
    Text text = {0};
    text_add_with(&text, format, args);
    char *message = text_finish(&text);
    Status status = message ? host->fail(code, NULL, "%s", message) : out_of_memory();
    memory_release(message);
    return status;
}

void rush_status_free(Status status) {
    host->dismiss(status);
}
