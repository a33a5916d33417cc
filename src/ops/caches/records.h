/* Reads and changes a cache: see ir/cache.h. Rows, heads and slots must be in range. */
#pragma once

#include "ir/cache.h"

/* The factor of a record whose largest magnitude is `peak`, which is NaN if any element is. */
float cache_scale_for(Dtype dtype, float peak);

void cache_get(const CacheShape *c, const uint8_t *cache, int64_t row, int64_t head, int64_t slot,
               float *to);
/* Gives the row a place of its own for the slot, whose records must then all be put. */
void cache_claim(const CacheShape *c, uint8_t *cache, int64_t row, int64_t slot);
void cache_put(const CacheShape *c, uint8_t *cache, int64_t row, int64_t head, int64_t slot,
               const float *from);
/* Row i becomes what row order[i] was. */
void cache_reorder(const CacheShape *c, uint8_t *cache, const int64_t *order);
/* Into an empty cache. Only what is in use is touched. */
void cache_copy(const CacheShape *c, uint8_t *to, const uint8_t *from);
