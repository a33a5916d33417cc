/* What the names of one graph stand for, as its nodes are converted in order. */
#pragma once

#include "import/formulas/allocate.h"
#include "import/scope/bindings.h"
#include "import/scope/problems.h"

typedef struct Scope {
    Builder *b;
    const rush_custom_op *const *custom_ops; /* ends with NULL, and may be NULL */
    Problems *problems;
    const json_t *graph, *modules; /* the second from module_paths */
    struct Scope *outer;           /* set if the graph is inlined in that scope's */
    int depth;                     /* how many graphs enclose it */
    json_t *reads;                 /* has a key for each name that a node or an output reads */
    json_t *names;                 /* positions in `bindings` */
    size_t count;
    Binding **bindings;
} Scope;

/* Set the fields above `reads` first. */
void scope_open(Scope *scope);
void scope_close(Scope *scope);

bool scope_reads(const Scope *scope, const char *name);
const json_t *scope_meta(const Scope *scope, const char *name);
void scope_bind(Scope *scope, const char *name, Binding *binding);
/* NULL if the name is not bound. */
Binding *scope_lookup(const Scope *scope, const char *name);
/* These give NULL for a name that cannot be read, and the first then fails the builder. */
Binding *scope_find(Scope *scope, const char *name);
Binding *scope_peek(const Scope *scope, const char *name);
/* The present value of a tensor or symbol, or a literal number as a scalar. */
Value *scope_value(Scope *scope, Item item);

/* The user's operator of this name, or NULL. */
const rush_custom_op *find_custom_op(const Scope *scope, const char *op);
