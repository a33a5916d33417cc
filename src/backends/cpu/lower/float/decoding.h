/* Attention over a cache, most of whose slots a mask hides. */
#pragma once

#include "backends/cpu/kernels/float/decoding.h"
#include "backends/cpu/plan/plan.h"

/* Each has the axes batch, head and row. */
typedef struct AttentionOperands {
    Strided q, k, v, mask, extents, out;
} AttentionOperands;

static inline void *row_at(const Worker *w, const Strided *where, int64_t batch, int64_t head,
                           int64_t row, size_t size) {
    int64_t offset = batch * where->strides[0] + head * where->strides[1] + row * where->strides[2];
    return ref_data(w, (Ref){where->at.buffer, where->at.offset + offset * (int64_t)size});
}

/* For each row of the mask, which is at `where` when broadcast to the scores: an int64 count of the
 * keys up to the last that it shows. {0} if there is no mask, or too few keys for this to pay. */
Strided plan_extents(Planner *p, const Node *attention, const Strided *where);

/* Plans the node, if it has one query and many keys. */
bool plan_decoding(Planner *p, const Node *attention, const AttentionOperands *operands,
                   const Head *head);
