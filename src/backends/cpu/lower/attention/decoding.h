/* Attention over a cache, most of whose slots a mask hides. */
#pragma once

#include "backends/cpu/kernels/attention/decoding.h"
#include "backends/cpu/plan/plan.h"

/* Each has the axes batch, head and row. */
typedef struct AttentionOperands {
    Strided q, k, v, mask, extents, out;
    /* For a cache_attention, whose `k` and `v` are those caches. Otherwise they have no rows. */
    CacheShape caches[2];
    Ref rows[2];
    int64_t first_slot;
} AttentionOperands;

/* The keys from the first that a row of the mask shows to the last. */
typedef struct KeyExtent {
    int64_t first, end;
} KeyExtent;

static inline void *row_at(const Worker *w, const Strided *where, int64_t batch, int64_t head,
                           int64_t row, size_t size) {
    int64_t offset = batch * where->strides[0] + head * where->strides[1] + row * where->strides[2];
    return ref_data(w, (Ref){where->at.buffer, where->at.offset + offset * (int64_t)size});
}

/* The keys, or with `side` the values. */
static inline RecordSource source_at(const Worker *w, const AttentionOperands *at, int side,
                                     int64_t batch, int64_t head) {
    const Strided *where = side ? &at->v : &at->k;
    if (!at->caches[side].rows)
        return (RecordSource){row_at(w, where, batch, head, 0, sizeof(float)),
                              .stride = where->strides[2]};
    return (RecordSource){ref_data(w, where->at), .cache = &at->caches[side],
                          .row = ((const int64_t *)ref_data(w, at->rows[side]))[batch],
                          .head = head, .first_slot = at->first_slot};
}

/* An KeyExtent for each row of the mask, which is at `where` when broadcast to the scores. {0} if
 * there is no mask, or too few keys for this to pay. */
Strided plan_extents(Planner *p, const Node *attention, const Strided *where, int64_t keys);

/* Plans the node, if it has one query and many keys. */
bool plan_decoding(Planner *p, const Node *attention, const AttentionOperands *operands,
                   const Head *head, int64_t key_heads);
