#include "ops/ops.h"

static const Op *const ops[] = {
#define LISTED(name) &op_##name,
#include "core_ops.def"
};

const Op *op_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (strcmp(ops[i]->name, name) == 0)
            return ops[i];
    return NULL;
}
