/* Which of a method's values a static scheme stores as integers, and which nodes read integers. */
#pragma once

#include "quant/scheme.h"

typedef struct NodeStorage {
    int bits;      /* of the integers that it may read and write; 0 if it stays float */
    bool weighted; /* see has_weights */
    size_t moved;  /* its output only holds elements of this many leading inputs */
} NodeStorage;

typedef struct ValueStorage {
    int bits;           /* of the integers that it is stored as; 0 for float */
    bool watched;       /* its range may be needed */
    const Node *reader; /* its last */

    float depth;        /* how low a mask may take it, whether or not calibration saw that */
    size_t divisions;   /* how many of its uses divide by it, perhaps after moving it */
    bool feeds_product; /* through light nodes alone */
    bool needs_float;   /* some reader does */
    bool follows_conv;  /* through light nodes alone */
    bool second_factor; /* of a product of two activations, or moved to be one */
    bool mixed;         /* it joins tensors that must not share a scale */
    bool guarded;       /* a `select` may drop it, perhaps after elementwise nodes */
    bool unsound;       /* it is guarded, and may be NaN where it is dropped */
    bool grows;         /* it is a state that keeps growing, or comes of one through light nodes */
} ValueStorage;

typedef struct StorageChoice {
    const Recipe *recipe;
    const Method *method;
    const Graph *graph;
    Statistics *const *statistics; /* NULL before calibration */
    NodeStorage *nodes;            /* by index */
    ValueStorage *values;          /* by id */
} StorageChoice;

static inline bool is_activation(const Value *value) {
    return value && value->dtype == RUSH_F32 && !value->data && !value->is_size;
}

/* What calibration saw of the value; NULL if nothing. */
const Statistics *statistics_of(const StorageChoice *storage, const Value *value);

bool only_divides(const StorageChoice *storage, const Value *value);

Status choose_storage(const Recipe *recipe, const Module *module, size_t method, Arena *arena,
                      StorageChoice *storage);
