/* Lets an observer see chosen values of a model, as float32, while it runs on its fast kernels. */
#pragma once

#include "ir/module.h"

/* Probes each value of the method that has an entry in `watchers`, by id. */
Status add_probes(Arena *arena, Method *method, const void *const *watchers);
/* Whether what an observer is shown is a probe with elements, and of which id. */
bool is_probe(const Value *value, size_t *id);

/* Start from {0}, and release `data`. */
typedef struct ProbeRows {
    float *data;
    size_t capacity;
    bool out_of_memory;
} ProbeRows;

/* A probe's elements, with the axis `channels` last. NULL if memory ran out. */
const float *probe_rows(ProbeRows *rows, const Value *value, Dtype dtype, const void *data,
                        const View *view, int channels);
