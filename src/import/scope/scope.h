/* What the names of one graph stand for, as its nodes are converted in order.
 *
 * PyTorch's tensors share memory and are written in place; core values never change. So a name
 * stands for a view of a Memory, and a write gives that Memory a new value. A view is nothing but
 * the chain of view nodes that built it: a read after a write runs the chain again on the new
 * value, and a write runs it backwards. */
#ifndef RUSH_IMPORT_SCOPE_SCOPE_H
#define RUSH_IMPORT_SCOPE_SCOPE_H

#include "import/import.h"
#include "import/scope/problems.h"
#include "ops/build.h"

typedef struct Memory {
    Value *value;       /* its contents now */
    const json_t *meta; /* of the tensor that it was made for; may be NULL */
    bool written;
    bool outside;        /* it outlives the call: an input or a weight */
    bool is_weight;      /* state included */
    bool strides_matter; /* an operator would have acted otherwise, had they been others */
    /* See sharing.h. */
    struct Sharing *sharing;
    bool is_lost;
} Memory;

typedef struct Binding {
    Memory *memory;
    Value *base;                     /* the memory's contents when `view` was built */
    Value *view;                     /* `base` itself, or view nodes of it */
    const char *problem;             /* why it cannot be read; if this is set, nothing else is */
    const struct Squeezed *squeezed; /* see squeezes.h */
} Binding;

typedef struct Scope {
    Builder *b;
    const ImportOptions *options;
    Problems *problems;
    const json_t *graph, *modules; /* the second from module_paths */
    struct Scope *outer;           /* set if the graph is inlined in that scope's */
    int depth;                     /* how many graphs enclose it */
    json_t *reads;                 /* has a key for each name that a node or an output reads */
    json_t *names;                 /* positions in `bindings` */
    size_t count;
    Binding **bindings;
} Scope;

/* Every failure here goes to the builder, and a function that fails gives NULL or a placeholder.
 * A NULL binding may be passed on. */

/* Set the fields above `reads` first. */
void scope_open(Scope *scope);
void scope_close(Scope *scope);

bool scope_reads(const Scope *scope, const char *name);
const json_t *scope_meta(const Scope *scope, const char *name);
void scope_bind(Scope *scope, const char *name, Binding *binding);
Binding *scope_find(Scope *scope, const char *name);
/* The same, but only NULL if there is none that can be read. */
Binding *scope_peek(const Scope *scope, const char *name);
/* The present value of a tensor or symbol, or a literal number as a scalar. */
Value *scope_value(Scope *scope, Item item);

/* A tensor with memory of its own. */
Binding *binding_new(Builder *b, Value *value, const json_t *meta);
/* Consumes `reason`. */
Binding *binding_unreadable(Builder *b, Status reason);
/* True if `view` is built from the binding's present value by view nodes alone. */
bool binding_has_view(const Binding *binding, const Value *view);
/* `view` is built from the present value of the binding, or of its whole memory. */
Binding *binding_alias(Builder *b, const Binding *binding, Value *view);
Value *binding_read(Builder *b, Binding *binding);
void binding_write(Builder *b, Binding *binding, Value *value);
/* The same, for this memory alone: not those that it is tied to. */
void binding_store(Builder *b, Binding *binding, Value *value);
/* What `view` is a view of, or NULL. */
Value *viewed(const Value *view);

#endif
