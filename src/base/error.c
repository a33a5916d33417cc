/* What a failure is made of. A plug-in has its host's in place of these. */
#include "base/heap.h"
#include "base/status.h"
#include "base/text.h"

#include <math.h>
#include <stdio.h>

struct rush_error {
    rush_code code;
    char *message;
};

static struct rush_error no_memory = {RUSH_OUT_OF_MEMORY, "out of memory"};

Status out_of_memory(void) {
    enum { MESSAGE_BYTES = 128, MIB = 1 << 20 };
    Shortfall shortfall = memory_shortfall();
    char *message = shortfall.needed ? memory_allocate_past_limit(MESSAGE_BYTES) : NULL;
    Status status = message ? memory_allocate_past_limit(sizeof *status) : NULL;
    if (!status) {
        memory_release(message);
        return &no_memory;
    }
    snprintf(message, MESSAGE_BYTES,
             "out of memory: it needs %.1f MiB to get any further, and the limit is %.1f MiB",
             ceil(10 * (double)shortfall.needed / MIB) / 10,
             floor(10 * (double)shortfall.limit / MIB) / 10);
    *status = (struct rush_error){RUSH_OUT_OF_MEMORY, message};
    return status;
}

static Status from_text(rush_code code, Text *text) {
    char *message = text_finish(text);
    Status status = message ? memory_allocate(sizeof *status) : NULL;
    if (!status) {
        memory_release(message);
        return out_of_memory();
    }
    *status = (struct rush_error){code, message};
    return status;
}

Status fail_with(rush_code code, const char *format, va_list args) {
    Text text = {0};
    text_add_with(&text, format, args);
    return from_text(code, &text);
}

rush_status rush_status_create(rush_code code, const char *message) {
    return code ? fail(code, "%s", message) : NULL;
}

rush_code rush_status_code(rush_status status) {
    return status ? status->code : RUSH_OK;
}

const char *rush_status_message(rush_status status) {
    return status ? status->message : "";
}

void rush_status_free(rush_status status) {
    if (!status || status == &no_memory)
        return;
    memory_release(status->message);
    memory_release(status);
}
