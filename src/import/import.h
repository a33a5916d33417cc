/* Reads a .pt2 archive into core operators. */
#pragma once

#include "ir/module.h"

typedef struct ImportOptions {
    const char *name;          /* the archive's, for messages */
    const char *const *shapes; /* "INPUT=1x128"; each list ends with NULL, and may be NULL */
    const rush_custom_op *const *custom_ops;
    void (*warn)(void *user, const char *message); /* never NULL */
    void *user;
} ImportOptions;

/* Fills the methods and states of an empty module. Its constants may point into `archive`. A model
 * that cannot run fails with one report of all its problems. */
Status import_pt2(Bytes archive, const ImportOptions *options, Module *module);

/* The operators that have a converter, as in "aten.amax.default". NULL past the last. */
const char *import_op_name(size_t index);
/* The core operators that it is built on, separated by spaces. Empty if it needs none. */
const char *import_op_core(size_t index);
