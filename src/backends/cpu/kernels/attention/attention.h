/* Attention in one pass: the scores exist only a block at a time. */
#pragma once

#include "backends/cpu/kernels/attention/records.h"

/* Some queries of one head. Rows are contiguous, and strides count elements. */
typedef struct Head {
    const float *q;
    RecordSource k, v;
    float *out;
    const void *mask; /* NULL, or a row for each query */
    int64_t q_stride, out_stride, mask_stride;
    int64_t queries, keys, width, v_width;
    /* Query i sees no key from `horizon + i` on. */
    int64_t horizon;
    float scale;
    bool mask_is_bool;
} Head;

/* Models hide keys by adding the lowest float. Beside any ordinary score, that is as good as minus
 * infinity; a query that has no such score attends to those keys after all. */
#define LOWEST_ORDINARY (-1e20F)
#define HIDING (-1e30F)

enum { ATTENTION_PANELS = 8 };

typedef struct AttentionKernels {
    int64_t panel; /* how many queries `many` works on side by side */
    /* Up to ATTENTION_PANELS panels of queries, which share each block of keys while it is in L1.
     */
    void (*many)(const Head *head, float *scratch);
    /* Any number, one by one: for too few to fill a panel. It reads no cache. */
    void (*few)(const Head *head, float *scratch);
    size_t (*scratch_bytes)(const Head *head);
} AttentionKernels;

ISA_DECLARE(AttentionKernels, attention_kernels);

/* As `many`, with both products in 16-bit integers. Only the sets that gain by it have it. */
typedef struct WordAttentionKernels {
    /* False, having written nothing, if an operand is not finite or too large to square. */
    bool (*many)(const Head *head, float *scratch);
    size_t (*scratch_bytes)(const Head *head);
} WordAttentionKernels;

ISA_DECLARE(WordAttentionKernels, word_attention_kernels);
