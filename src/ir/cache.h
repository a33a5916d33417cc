/* The keys or the values that attention keeps between calls, as one vector of bytes.
 *
 * A record is one head's elements for one slot of one row. Zeros are an empty cache, and what is in
 * use lies at the start of each part, so memory is needed only as slots fill.
 *
 * Rows are reordered by a table, which says for each slot in which place each row has its records.
 * Rows may share a place. One that then writes the slot takes a free place, and there always is
 * one, since a slot has as many places as rows. docs/core-operators.md has the layout. */
#pragma once

#include "base/counts.h"
#include "ir/type.h"

#include <string.h>

enum { CACHE_PAGE = 64 /* slots */, MAX_CACHE_ROWS = 4096 };

typedef struct CacheShape {
    int64_t rows, heads, slots, width;
    Dtype dtype; /* f32, bf16, f16 or int8 */
} CacheShape;

/* Whether each record has a float32 factor. */
static inline bool cache_is_scaled(const CacheShape *c) {
    return c->dtype == RUSH_F16 || c->dtype == RUSH_I8;
}

static inline int64_t cache_record_bytes(const CacheShape *c) {
    return c->width * (c->dtype == RUSH_F32 ? 4 : c->dtype == RUSH_I8 ? 1 : 2);
}

/* Of one head: its records, and then their scales. */
static inline int64_t cache_page_bytes(const CacheShape *c) {
    return CACHE_PAGE * (cache_record_bytes(c) + (cache_is_scaled(c) ? 4 : 0));
}

/* The header has an int64 that is set once rows have been reordered, and then for each place one
 * past its last slot in use. The table follows it. */
static inline int64_t cache_table_offset(const CacheShape *c) {
    return round_up(8 * (1 + c->rows), 64);
}

static inline int64_t cache_page_offset(const CacheShape *c, int64_t place, int64_t page,
                                        int64_t head) {
    int64_t index = (place * divide_up(c->slots, CACHE_PAGE) + page) * c->heads + head;
    return cache_table_offset(c) + round_up(2 * c->slots * c->rows, 64) +
           index * cache_page_bytes(c);
}

static inline int64_t cache_bytes(const CacheShape *c) {
    return cache_page_offset(c, c->rows, 0, 0);
}

static inline int64_t cache_header(const uint8_t *cache, int64_t index) {
    int64_t number;
    memcpy(&number, cache + 8 * index, sizeof number);
    return number;
}

/* The table holds each place's distance from its row. Any bytes give a place that exists. */
static inline int64_t cache_place(const CacheShape *c, const uint8_t *cache, int64_t row,
                                  int64_t slot) {
    uint16_t distance;
    memcpy(&distance, cache + cache_table_offset(c) + 2 * (slot * c->rows + row), sizeof distance);
    return distance ? (row + distance) % c->rows : row;
}

typedef struct RecordOffsets {
    int64_t elements, scale;
} RecordOffsets;

static inline RecordOffsets cache_record(const CacheShape *c, int64_t place, int64_t head,
                                         int64_t slot) {
    int64_t page = cache_page_offset(c, place, slot / CACHE_PAGE, head);
    return (RecordOffsets){page + slot % CACHE_PAGE * cache_record_bytes(c),
                           page + CACHE_PAGE * cache_record_bytes(c) + slot % CACHE_PAGE * 4};
}

/* Within these limits no offset overflows. */
static inline bool cache_is_valid(const CacheShape *c) {
    bool typed = c->dtype == RUSH_F32 || c->dtype == RUSH_I8 || dtype_is_half(c->dtype);
    return typed && c->rows > 0 && c->rows <= MAX_CACHE_ROWS && c->heads > 0 && c->slots > 0 &&
           c->width > 0 &&
           shape_elements((int64_t[]){c->rows, c->heads, c->slots, c->width}, 4) <=
               min_int(MAX_SIZE / 16, MAX_ELEMENTS);
}
