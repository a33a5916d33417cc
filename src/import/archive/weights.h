/* Parameters, buffers and tensor constants. */
#pragma once

#include "import/archive/archive.h"
#include "import/archive/schema.h"

/* One tensor, however many names it has: tied weights are one, and so are a buffer and the constant
 * that export lifted from it. */
typedef struct Weight {
    const char *name;  /* in the module: "layers.0.cache" */
    const char *entry; /* the file of its storage */
    const json_t *config;

    /* Set by weight_load. */
    Value type;
    const void *data;   /* row-major */
    int64_t start, end; /* the bytes of the storage that it spans */

    struct Binding *binding;
} Weight;

/* One for each program. Start from {0}. */
typedef struct WeightSet {
    size_t count;
    Weight **items;
    json_t *index; /* positions in `items`, by storage and strides */
} WeightSet;

/* The weight that an input spec of the signature names. */
Status weights_find(WeightSet *weights, Archive *archive, const Program *program,
                    const json_t *spec, Weight **weight);
/* Its type is set already. */
Status weight_load(Archive *archive, Weight *weight);
/* Another weight in use that shares elements with this one, or NULL. */
const Weight *weights_overlap(const WeightSet *weights, const Weight *weight);
void weights_release(WeightSet *weights);
