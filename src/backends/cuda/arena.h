/* An arena owns all that planning builds, so planning has nothing to unwind: when memory runs out,
 * the arena jumps to `escape`. */
#pragma once

#include "backends/kit/kit.h"

#include <setjmp.h>

typedef struct PlanArena {
    Arena memory;
    jmp_buf *escape;
} PlanArena;

/* Passes on what was allocated from `arena->memory`, unless that is NULL. */
void *or_escape(PlanArena *arena, void *allocated);
#define NEW(arena, Type, count) ((Type *)or_escape(arena, ARENA_NEW(&(arena)->memory, Type, count)))

char *format(PlanArena *arena, const char *pattern, ...) PRINTF(2);
char *format_list(PlanArena *arena, const char *pattern, va_list arguments);
