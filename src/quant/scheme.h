/* What a scheme is given. quant.c has the table of them. */
#ifndef RUSH_QUANT_SCHEME_H
#define RUSH_QUANT_SCHEME_H

#include "passes/passes.h"

typedef struct Recipe {
    Arena *arena;               /* of the module that is being changed */
    const Placement *placement; /* its first backend is the one to suit */
    const char *const *keep_float;
    const char *const *raised; /* the layers that --min-snr keeps at higher precision */
} Recipe;

/* Whether the node must be left as it is. */
bool keeps_float(const Recipe *recipe, const Node *node);

/* Each quantizes one graph, a method's or one that a node owns. */
Status quantize_dynamic(const Recipe *recipe, Graph *graph);

#endif
