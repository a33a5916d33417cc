/* The one report of all the nodes that cannot run. */
#pragma once

#include "import/archive/schema.h"

/* Start from {0}. */
typedef struct Problems {
    size_t node_count, count;
    struct Problem *list; /* with repeats of one operator, line and reason merged */
} Problems;

/* Consumes `reason`, unless memory has run out: that comes back. */
Status problems_add(Problems *problems, Arena *arena, const Origin *origin, Status reason);
/* Success if there are none. */
Status problems_report(const Problems *problems, const char *archive_name);
