#include "arena.h"

void *or_escape(PlanArena *arena, void *allocated) {
    if (!allocated)
        longjmp(*arena->escape, 1);
    return allocated;
}

char *format_list(PlanArena *arena, const char *pattern, va_list arguments) {
    return or_escape(arena, arena_format_with(&arena->memory, pattern, arguments));
}

char *format(PlanArena *arena, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    char *text = format_list(arena, pattern, arguments);
    va_end(arguments);
    return text;
}
