/* Finds the states that are KV caches, by following what each method does with them.
 *
 * A state is one if all that reads it is attention, as keys or values, and if all that changes it
 * replaces the records of some slots, or reorders its rows. Views may come between. */
#pragma once

#include "ir/module.h"

/* A run of a state's changes. */
typedef struct Version {
    const struct Version *before;
    const Node *const *cuts; /* of the view that was written through */
    Value *bytes;            /* for whoever rewrites the graph */
} Version;

/* What a value is of a state. */
typedef struct StateView {
    size_t state;
    Version *version;
    int axes[MAX_RANK]; /* the state's axis that each is; -1 for a new one of size 1 */
    /* For each axis of the state, NULL, or the slice, slice_put or index that takes part of it. */
    const Node *cuts[MAX_RANK];
    bool widened;
} StateView;

typedef struct Candidate {
    const char *objection; /* NULL as long as it may be a cache */
    const Origin *origin;  /* of the node that the objection is about, if any */
    bool is_read, is_written;
    CacheAxes axes; /* once it is read */
} Candidate;

typedef struct Trace {
    Arena *arena;
    const Module *module;
    Candidate *candidates;   /* by state */
    bool learnt;             /* something about one of them */
    const StateView **views; /* of one method, by value id */
} Trace;

/* Sets `views` for the candidates that stand, and objects to those that it must. */
Status trace_method(Trace *trace, const Method *method);

/* The indices of a scatter, without the axes that they are only repeated along. */
Value *scatter_indices(const Node *scatter);
