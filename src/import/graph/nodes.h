/* Converts the nodes of a graph; and what the few converters that look past their arguments'
 * values need to know. */
#ifndef RUSH_IMPORT_GRAPH_NODES_H
#define RUSH_IMPORT_GRAPH_NODES_H

#include "import/graph/registry.h"
#include "import/scope/scope.h"

typedef struct Result {
    const char *name; /* NULL for a literal or None */
    Value *value;
    Binding *binding; /* set by a converter that knows what the result shares memory with */
} Result;

/* The scope's inputs are bound. A node that cannot run joins its problems, and its results get
 * stand-ins, so only a lack of memory is left in the builder's status. */
void convert_nodes(Scope *scope);

/* The shape of a result that is allocated before it is computed, from the sizes of tensors in
 * scope. */
void declared_sizes(Call *c, size_t result, Size shape[MAX_RANK]);

/* The user's operator of this name, or NULL. */
const rush_custom_op *find_custom_op(const Scope *scope, const char *op);

const json_t *arg_json(const Call *c, const char *name);
Item arg_item(const Call *c, const char *name);

#endif
