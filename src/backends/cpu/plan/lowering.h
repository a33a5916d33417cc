/* What the planner asks of the code that turns nodes into steps. */
#pragma once

#include "backends/cpu/plan/cache.h"
#include "ir/layout.h"

typedef struct Reason {
    char *text;
    size_t capacity;
} Reason;

/* Writes the reason and returns false. */
bool decline(Reason *reason, const char *format, ...) PRINTF(2);

/* For Lowering.accept: true if the first operand has that type. */
bool accept_f32(const Node *node, Reason *reason);
bool accept_f64(const Node *node, Reason *reason);
/* True if the first `count` operands are stored as the output is, so that bytes can be copied. */
bool accept_move(const Node *node, size_t count, Reason *reason);

typedef struct Lowering {
    /* Sizes may be unknown, and the answer may not depend on the machine. NULL accepts all. */
    bool (*accept)(const Node *node, Reason *reason);
    /* Optional: see rush_backend.layout. */
    bool (*layout)(const Node *node, size_t input, Layout *layout);
    /* Optional. Once for each program, when sizes may be unknown: packs weights for all shapes. */
    Status (*prepare)(Loader *loader, const Node *node, const void **prepared);
    /* Once for each plan, with every size known: adds the steps that compute the node's outputs.
     * Not called if all of those are empty, or if an earlier node absorbed this one. */
    void (*lower)(Planner *p, const Node *node);
    bool derives; /* `prepare` may call loader_derive, and so is called on compiling too */
} Lowering;

/* Computes several nodes together, in place of their lowerings. */
typedef struct Fusion {
    const Lowering *first; /* it is offered each node that this accepted */
    /* As Lowering.lower, or else false. Until it is sure it may absorb nodes, which are then given
     * back, but may ask for no operand, memory or step. */
    bool (*lower)(Planner *p, const Node *node);
} Fusion;
