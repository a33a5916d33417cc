/* A whole model: what the importer makes, the passes change, and a .rush file holds. */
#pragma once

#include "base/os/file.h"
#include "ir/cache.h"
#include "ir/graph.h"

typedef rush_tensor_info TensorInfo;

/* Of the tensor that a cache stands for. Its other axes, in their order, count the rows. */
typedef struct CacheAxes {
    int head /* or -1 */, slot, width;
} CacheAxes;

/* A tensor that persists between calls. Methods share it. Its shape is fixed. */
typedef struct State {
    TensorInfo info;     /* as the caller sees it */
    const void *initial; /* row-major, as it is stored; in a program, NULL stands for zeros */
    const Quant *quant;  /* NULL, or its one scale: graphs then see bare integers of `storage` */
    Dtype storage;
    CacheShape cache; /* has no rows, unless graphs see the bytes of this */
    CacheAxes cache_axes;
} State;

/* The graph's inputs are the caller's `input_count`, then one for each entry of `states`. Its
 * outputs are the caller's `output_count`, then one for each entry of `updates`. */
typedef struct Method {
    const char *name;
    const char *structure; /* see rush_method_info */
    Graph *graph;
    size_t input_count, output_count, state_count, update_count;
    TensorInfo *inputs, *outputs;
    size_t *states;  /* indices into Module.states */
    size_t *updates; /* the graph input, the caller's or state, that takes each final value */
} Method;

/* A run of a graph's nodes that one backend takes. Size nodes inside the run are not part of it,
 * and no partition holds an OP_DYNAMIC node. */
typedef struct Partition {
    const Graph *graph; /* a method's, or one that a node owns */
    size_t first, end;
    const char *backend;
    Bytes cache;
} Partition;

/* Why a backend did not take a node. */
typedef struct Refusal {
    const Origin *origin;
    const char *backend, *reason;
    bool excused; /* from --no-fallback; the file does not keep this */
} Refusal;

/* A form that a backend asked to have a node in. */
typedef struct Rewrite {
    const Origin *origin;
    const char *backend, *pattern;
    const char *reason; /* why it was not used; empty if it was */
} Rewrite;

typedef struct Attachment {
    const char *name;
    Bytes bytes;
} Attachment;

/* For Module.cache_storage: float16, unless the cache has 16 bits already. */
#define NARROW_CACHE RUSH_U16

/* Start from {0}; release its arena. While it is compiled, every array grows by ARENA_PUSH. */
typedef struct Module {
    Arena arena;
    rush_settings settings;
    Dtype cache_storage; /* while it is compiled: of its caches, or 0 for their own type */
    size_t method_count, state_count, partition_count, refusal_count, rewrite_count;
    Method *methods;
    State *states;
    Partition *partitions; /* those of one graph are adjacent, and in order */
    Refusal *refusals;
    Rewrite *rewrites;
    size_t attachment_count;
    Attachment *attachments;
    size_t attachments_offset; /* once it has been read: where the description lists them */
} Module;

/* Of the type that graphs see. */
Tensor state_initial(const State *state);
/* Gives the state a cache, from its axes. False if those do not describe one. */
bool state_set_cache(State *state, CacheAxes axes, Dtype storage);

static inline size_t state_bytes(const State *state) {
    Tensor initial = state_initial(state);
    return BYTES(&initial);
}

/* Checks that a method's graph has the inputs and outputs that the method declares. */
Status method_verify(const Module *module, const Method *method);

/* The partitions of one graph. */
Partition *module_partitions(const Module *module, const Graph *graph, size_t *count);

/* A method that was compiled for several sizes is a run of Methods with one name, which differ only
 * in their shapes. This counts them from the first. */
size_t method_size_count(const Module *module, const Method *first);
/* As in "`tokens` [1, 32] and `position` [1]", of the least sizes. */
Status append_sizes(Status status, const Method *method);

/* NULL names "forward", or the only method. Gives the first of its sizes. */
Status module_find_method(const Module *module, const char *name, const Method **method);

/* Calls `visit` on each method's graph and every graph inside it, the innermost first. */
Status module_each_graph(const Module *module, Status (*visit)(void *user, Graph *graph),
                         void *user);
