/* One of the caller's inputs to a method. */
#pragma once

#include "import/archive/trees.h"
#include "import/scope/scope.h"
#include "ir/module.h"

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
