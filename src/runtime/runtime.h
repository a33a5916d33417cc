/* What the compiler's reports need of the runtime, beyond rushlight.h. */
#pragma once

#include "ir/module.h"

const Module *program_module(const rush_program *program);
/* The method that rush_run would run: of its sizes, the one that these inputs have. */
Status program_find_call(const rush_program *program, const char *name, const Tensor *inputs,
                         size_t input_count, const Method **method);
/* Those of its options and its plug-ins, ending with NULL. */
const rush_custom_op *const *program_custom_ops(const rush_program *program);
/* One that the program uses. */
const rush_backend *program_backend(const rush_program *program, const char *name);
/* See rush_backend.describe. NULL if the backend has none. */
const rush_figure *program_figures(const rush_program *program, const Partition *partition);
/* The .rush file, which is checked as it is copied or saved. */
size_t program_byte_count(const rush_program *program);
Status program_copy_bytes(const rush_program *program, void *to);
Status program_save(const rush_program *program, const char *path);
/* For reading weights outside a run: checks them all, calls `read`, and fails if the file changed
 * meanwhile. */
Status program_visit(const rush_program *program, Status (*read)(void *user), void *user);
/* The same program, with `reference` in place of each plug-in, so that every layer's result is
 * shown to an observer; or every value, however it would have been fused. */
typedef enum Transparency { SHOWS_LAYERS = 1, SHOWS_EVERY_VALUE } Transparency;
Status program_open_transparent(const rush_program *program, Transparency transparent,
                                rush_program **copy);
const rush_program *context_program(const rush_context *context);
rush_pool *context_pool(const rush_context *context);
/* The arena that its plans lay out, as large as the largest so far. */
Bytes context_scratch(const rush_context *context);

/* Watches every partition of a run. Any function may be NULL. */
typedef struct Tracer {
    rush_observer observer; /* handed to the backends; its `user` is passed to these two as well */
    /* `graph` is the partition's own, with every size known. The tensors are in host memory. */
    Status (*enter)(void *user, const char *backend, const Graph *graph,
                    const Tensor *const *inputs);
    Status (*leave)(void *user, const Graph *graph, const Tensor *const *outputs, double seconds);
} Tracer;

/* For later runs; NULL stops it. */
void context_set_tracer(rush_context *context, const Tracer *tracer);
