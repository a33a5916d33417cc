/* The first step of the layout transform: tags, which change nothing that the graph means. The
 * second is each backend's, on its own copy of a partition. */
#pragma once

#include "ir/graph.h"

/* Sets rush_value.channels_last on the outputs of operators that want it, and carries it through
 * those that do not mind. */
void tag_channels_last(Graph *graph);
