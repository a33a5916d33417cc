/* A folder for a C test's files, and a way to wait, on every system. */
#pragma once

#include "base/os/clock.h"
#include "base/os/folder.h"
#include "base/os/thread.h"

#include <stdlib.h>

static Arena scratch_arena;
static const char *scratch_folder;

static inline void remove_scratch(void) {
    folder_remove(scratch_folder);
    arena_release(&scratch_arena);
}

/* The path of a name in that folder, which goes when the test ends. */
static inline const char *scratch_path(const char *name) {
    if (!scratch_folder &&
        (folder_create_temporary(&scratch_arena, &scratch_folder) || atexit(remove_scratch)))
        abort();
    return arena_format(&scratch_arena, "%s/%s", scratch_folder, name);
}

static inline void wait_seconds(double seconds) {
    for (double end = clock_seconds() + seconds; clock_seconds() < end;)
        thread_yield();
}
