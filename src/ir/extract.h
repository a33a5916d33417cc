/* A run of nodes as a graph of its own, which is how a backend is handed a partition. */
#pragma once

#include "ir/graph.h"

/* For each value by id, one past the index of the last node that reads its elements: 0 if none
 * does, and SIZE_MAX for an output. NULL if memory ran out. */
size_t *graph_read_ends(Arena *arena, const Graph *graph);

typedef struct Extract {
    Graph graph;
    size_t *sources; /* for each of its values, the id of the one that it copies */
} Extract;

/* Copies nodes [first, end) but for size nodes. Sizes that they read as data become inputs. */
Status graph_extract(Arena *arena, const Graph *graph, const size_t *read_ends, size_t first,
                     size_t end, Extract *extract);
