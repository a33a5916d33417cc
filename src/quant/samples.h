/* Calibration data, read from its files one call at a time, as often as it is needed. */
#pragma once

#include "ir/module.h"

typedef struct Samples {
    const rush_compile_options *options;
    const Module *module;
    const char **files;
    size_t *file_methods,
        *file_calls; /* a file is listed for each size of its method that it fits */
    size_t file_count, call_count;
    bool folder;
    Bytes piped; /* the one file, if it can be read only once */
} Samples;

/* Finds the files, and checks their names and shapes. */
Status samples_open(const rush_compile_options *options, const Module *module, Arena *arena,
                    Samples *samples);

/* Where a call is, for a message; NULL if memory ran out. */
const char *samples_place(const Samples *samples, size_t call, Arena *arena);

/* A call goes to the first method that its arrays fit, in each size that they fit. */
typedef Status Visitor(void *user, size_t method, const Tensor *inputs);

/* Reports progress under `stage`, unless that is NULL. Takes at most `limit` calls, or all if 0:
 * spread evenly, or where the module has state, which skipping would upset, the first. */
Status samples_visit(const Samples *samples, const char *stage, size_t limit, Visitor *visit,
                     void *user);

/* Fails if the caller cancels. */
Status report_progress(const rush_compile_options *options, const char *stage, size_t done,
                       size_t total);
