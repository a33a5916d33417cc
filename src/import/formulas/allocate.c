#include "import/formulas/allocate.h"

static void *checked(Builder *b, void *memory) {
    if (!memory)
        builder_fail(b, out_of_memory());
    return memory;
}

void *builder_array(Builder *b, size_t count, size_t element_size) {
    return checked(b, arena_array(b->arena, count + 1, element_size));
}

void *builder_copy(Builder *b, const void *item, size_t size) {
    return checked(b, arena_copy(b->arena, item, size));
}

const char *builder_format(Builder *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const char *text = checked(b, arena_format_with(b->arena, format, args));
    va_end(args);
    return text ? text : "";
}
