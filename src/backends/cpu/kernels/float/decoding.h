/* Attention of one query over a cache, a chunk of keys at a time. */
#pragma once

#include "backends/cpu/kernels/float/attention.h"

/* The keys are cut into chunks of this many, whatever the number of threads. */
enum { CHUNK_KEYS = 64 };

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
    /* The "queries" here are the heads that share these keys, and each gets a Partial. The first
     * `ahead` keys and values of the next chunk are fetched meanwhile. */
    void (*attend)(const Head *chunk, void *partials, int64_t ahead);
    /* Into `head->out`, from `count` partials that are `step` apart. */
    void (*merge)(const Head *head, void *partials, int64_t step, int64_t count);
} DecodingKernels;

ISA_DECLARE(DecodingKernels, decoding_kernels);
