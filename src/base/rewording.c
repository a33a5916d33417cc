/* Adds to a failure's message. A plug-in cannot read one, so the kit lacks this. */
#include "base/heap.h"
#include "base/status.h"
#include "base/text.h"

static Status replace_message(Status status, Text *text) {
    rush_code code = rush_status_code(status);
    rush_status_free(status);
    char *message = text_finish(text);
    status = message ? fail(code, "%s", message) : out_of_memory();
    memory_release(message);
    return status;
}

Status status_prefix(Status status, const char *format, ...) {
    if (!status)
        return NULL;
    Text text = {0};
    va_list args;
    va_start(args, format);
    text_add_with(&text, format, args);
    va_end(args);
    text_add(&text, ": %s", rush_status_message(status));
    return replace_message(status, &text);
}

Status status_append(Status status, const char *format, ...) {
    if (!status)
        return NULL;
    Text text = {0};
    text_add(&text, "%s", rush_status_message(status));
    va_list args;
    va_start(args, format);
    text_add_with(&text, format, args);
    va_end(args);
    return replace_message(status, &text);
}
