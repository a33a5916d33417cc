/* What `compare` and the audit share, to look inside a partition whose backend shows no inner
 * value. See RUSH_OPAQUE. */
#pragma once

#include "base/os/file.h"
#include "ir/extract.h"

#define HALF_MAX 65504.0
#define HALF_TOLERANCE 1e-2    /* as a share of an element's size */
#define HALF_UNDERFLOW 0x1p-21 /* eight of the steps below the least normal number */
/* Errors from earlier layers, or from narrow tables, do not shrink with an element. So there, as in
 * the conformance suite, nothing up to this size is an outlier. */
#define MODEST 10.0

/* The first nodes of a partition, loaded on their own. Set the first three fields and zero the
 * rest. Close it whatever happens. */
typedef struct Copy {
    const rush_backend *backend;
    const rush_settings *settings;
    const Graph *graph; /* the partition's */

    Arena arena;
    Extract extract;
    rush_call call;
    void *executable, *session, *plan;
    bool loaded, opened, planned;
} Copy;

/* Its outputs are the values that later nodes read, or that leave the partition. */
Status copy_open(Copy *copy, size_t node_count, Bytes cache);
/* All the nodes, with every value as an output. */
Status copy_open_exposed(Copy *copy);
/* `data` is by the partition's value ids. The inputs are there, and the outputs are added. */
Status copy_run(Copy *copy, Arena *arena, const void **data);
void copy_close(Copy *copy);

/* The same for one node, on the reference kernels. Constants need not be in `data`. */
Status replay_node(const Node *node, const rush_custom_op *const *custom_ops, Arena *arena,
                   const void **data);

/* How far the backend may leave a node's quantized result from the reference's. */
double steps_tolerated(const rush_backend *backend, const rush_settings *settings,
                       const Node *node);

/* The elements of a mask with all those that hide a score at one depth, since float16 has no room
 * to keep theirs; those of any other value as they are. NULL if memory ran out. */
const void *levelled(Arena *arena, const Value *value, const void *data);
