/* Holds one partition against the reference kernels, and says which nodes to take from it. */
#pragma once

#include "compiler/opaque.h"
#include "ir/module.h"

/* The nodes that backends have got wrong. Start from {0}, and release the arena. */
typedef struct Vetoes {
    Arena arena;
    Refusal *items;
    size_t count;
} Vetoes;

/* Set `shipped` as a Copy is, with `cache` and `vetoes`, and zero the rest. */
typedef struct Inspector {
    Copy shipped, exposed;
    Bytes cache;
    Vetoes *vetoes;
    bool tried_to_expose;
    bool faulted; /* it has added a veto */
} Inspector;

/* `data` is by value id, and has the inputs. Adds what the reference kernels make of them. */
Status inspector_expect(const Inspector *inspector, Arena *arena, const void **data);
/* Whether float16 holds the value's elements, or need not. */
bool inspector_holds(const Inspector *inspector, const Value *value, const void *data);
/* Takes what inspector_expect has left. */
Status inspector_check(Inspector *inspector, const void *const *expected);
Status inspector_veto_all(Inspector *inspector, const char *reason);
void inspector_close(Inspector *inspector);
