/* Which nodes the NPU takes, and a partition of them as TOSA. */
#pragma once

#include "grid.h"

extern const char *const operator_names[];

bool accepts(const rush_node *node, bool u85, char *reason, size_t capacity);

/* See rush_backend.rescale. */
int64_t rescale_sum(int64_t sum, float input_scale, float weight_scale, float output_scale);

/* Writes the first `node_count` nodes as JSON for flatc. With all of them, the inputs and outputs
 * are the graph's, row-major and on their grids. Input i is named t<i + 1>, and `output_names`, if
 * given, gets those of the outputs, quoted and with commas between. */
Status partition_write(const rush_graph *graph, size_t node_count, bool u85, Text *json,
                       Text *output_names);
