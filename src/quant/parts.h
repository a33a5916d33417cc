/* An output may join unlike things, as a detector's does boxes and scores. The larger would then
 * hide any noise in the smaller, so each part has a figure of its own. */
#pragma once

#include "ir/graph.h"

/* The elements from `start` up to `end` along one axis. {0} is the whole. */
typedef struct Part {
    int axis;
    int64_t start, end;
} Part;

/* More joined tensors than this are a sequence of like things. */
enum { MOST_JOINED = 16 };

typedef struct Parts {
    size_t count;
    Part items[1 + MAX_RANK * MOST_JOINED];
} Parts;

/* The whole, and then what the graph joined to make the value. */
Parts parts_of(const Value *value);
/* As in "boxes[:, 4:84]". NULL if memory ran out. */
const char *part_name(Arena *arena, const char *whole, Part part);
