/* What kernels and passes need to know of cache_write, cache_reorder and cache_attention. */
#pragma once

#include "ir/cache.h"
#include "ir/graph.h"

enum { WRITE_RECORDS = 1, WRITE_ROWS, WRITE_SLOTS };
/* After the query, the two caches and the mask, as `attention` has them. */
enum { READ_KEY_ROWS = 4, READ_VALUE_ROWS };

/* An attribute holds a CacheShape as this many integers, in the order of its fields. */
enum { CACHE_SHAPE_INTS = 5 };
CacheShape cache_shape_of(const Node *node, const char *attr);

/* The slots that a cache_attention reads. */
typedef struct SlotRange {
    int64_t first, count;
} SlotRange;
SlotRange cache_slots_read(const Node *node);

Status cache_check_rows(const CacheShape *c, const int64_t *rows, int64_t count);
/* Checks every index of a cache_write, and only then claims their slots. */
Status cache_claim_all(const CacheShape *c, uint8_t *cache, const int64_t *rows,
                       const int64_t *slots, int64_t count, bool wrap);

static inline int64_t cache_wrapped(const CacheShape *c, int64_t slot) {
    return slot < 0 ? slot + c->slots : slot;
}
