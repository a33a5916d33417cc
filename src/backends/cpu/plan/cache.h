/* The partition's cache, which spares each load from reading the weights. It holds the forms that
 * lowerings derive from them for the target, and says whether the float ones are finite. Whatever
 * it lacks is worked out again. Any bytes are safe in it, as they are in the weights. */
#pragma once

#include "backends/cpu/kernels/derived.h"
#include "backends/cpu/plan/plan.h"
#include "base/os/file.h"

/* What `prepare` works with. */
typedef struct Loader {
    Arena *arena; /* lasts as long as the program */
    Processor processor;
    bool foreign;                /* the processor is a target whose kernels cannot run here */
    Bytes cache;                 /* the entries of this node and the later ones */
    struct Recording *recording; /* while compiling, when nothing that is prepared is kept */
} Loader;

/* A form of a node's weights, aligned to 64. If it is `*fresh` the caller is to write all of it.
 * NULL if memory runs out. */
void *loader_derive(Loader *loader, const Node *node, DerivedForm form, size_t bytes, bool *fresh);

/* The forms that were derived on compiling. */
typedef struct Recording {
    Arena arena;
    size_t count;
    struct CacheEntry **entries;
} Recording;

/* As rush_backend.compile gives it. */
Status cache_write(const Recording *r, bool finite_weights, void **cache, size_t *cache_bytes);
/* Gives the loader its entries. True if the cache says that the weights are finite. */
bool cache_open(Loader *loader, Bytes cache);
