/* The caller's inputs: their ranges, the sizes that --shape pins, and the conditions on them. */
#ifndef RUSH_IMPORT_METHOD_INPUTS_H
#define RUSH_IMPORT_METHOD_INPUTS_H

#include "import/archive/trees.h"
#include "import/scope/scope.h"

typedef struct UserInput {
    Leaf leaf;
    size_t position; /* among the leaves, constants included */
    Item item;       /* a tensor, or a symbol for a Python number */

    /* Set by inputs_bind. */
    TensorInfo info;
    Value *value;
    Binding *binding;
    bool is_size; /* of a Python integer: the model makes a size of it */
} UserInput;

/* Makes each an input of the graph, in order, and builds the checks of their sizes. */
void inputs_bind(Scope *scope, const json_t *model, UserInput *inputs, size_t count);

/* The text after "NAME=" in a --shape option, or NULL if it is for another input. */
const char *pinned_shape(const char *option, const char *name);

#endif
