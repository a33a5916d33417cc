/* Attention of one query over a cache, a chunk of keys at a time. */
#pragma once

#include "backends/cpu/kernels/attention/attention.h"

/* The keys are cut into chunks of this many, whatever the number of threads. */
enum { CHUNK_KEYS = CACHE_PAGE };

typedef struct KeyChunk {
    Records k, v;
} KeyChunk;

/* One head's softmax over one chunk: its sums are relative to `largest`. */
typedef struct Partial {
    float largest, sum;
    float out[]; /* v_width */
} Partial;

static inline Partial *partial_at(void *partials, const Head *h, int64_t index) {
    return (Partial *)((float *)partials + index * (h->v_width + 2));
}

typedef struct DecodingKernels {
    int64_t lanes; /* both widths must be multiples of it */
    /* The "queries" here are the heads that share these keys, and each gets a Partial. The mask
     * begins with the chunk. The `next` one, which may be empty, is fetched meanwhile. */
    void (*attend)(const Head *head, const KeyChunk *chunk, const KeyChunk *next, void *partials);
    /* Into `head->out`, from `count` partials that are `step` apart. */
    void (*merge)(const Head *head, void *partials, int64_t step, int64_t count);
} DecodingKernels;

ISA_DECLARE(DecodingKernels, decoding_kernels);
