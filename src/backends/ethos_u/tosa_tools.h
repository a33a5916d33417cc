/* Arm's package tosa-tools: its flatc and schema make the TOSA file, and its reference model runs
 * that file on a host. */
#pragma once

#include "backends/kit/kit.h"
#include "backends/kit/tools.h"

#define REQUIREMENT "rushlight[ethos-u]"
#define TOSA_FILE "graph.tosa"

Status tosa_tools_find(Package *tools);

/* Leaves TOSA_FILE in `folder`. The other arguments are those of partition_write. */
Status tosa_serialize(const Package *tools, const char *folder, const rush_graph *graph,
                      size_t node_count, bool u85, Text *output_names);

/* A partition that is ready to run. It is written afresh from the graph, so no tool ever parses
 * bytes that came with a model. */
typedef struct Reference {
    const rush_graph *graph;
    Package tools;
    Text tosa, output_names;
} Reference;

/* Release it even if this fails. */
Status reference_prepare(Reference *reference, const rush_graph *graph, bool u85);
void reference_release(Reference *reference);
Status reference_run(const Reference *reference, const rush_call *call);
