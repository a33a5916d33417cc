#include "ops/caches/exchange.h"

#include "ops/caches/records.h"
#include "ops/element.h"

/* Where a record's first element lies in the tensor. */
static int64_t record_start(const State *state, const View *view, int64_t row, int64_t head,
                            int64_t slot) {
    const CacheAxes *axes = &state->cache_axes;
    int64_t at = slot * view->strides[axes->slot];
    for (int axis = state->info.rank - 1; axis >= 0; axis--) {
        if (axis == axes->head) {
            at += head * view->strides[axis];
        } else if (axis != axes->slot && axis != axes->width) {
            at += row % state->info.min_shape[axis] * view->strides[axis];
            row /= state->info.min_shape[axis];
        }
    }
    return at;
}

Status cache_from_tensor(const State *state, uint8_t *cache, const void *elements) {
    const CacheShape *c = &state->cache;
    View view = view_row_major(state->info.min_shape, state->info.rank);
    size_t bytes = (size_t)(c->heads * c->width) * sizeof(float);
    float *records = memory_allocate(bytes);
    if (!records)
        return out_of_memory();
    for (int64_t i = 0; i < c->rows * c->slots; i++) {
        int64_t row = i / c->slots, slot = i % c->slots,
                step = view.strides[state->cache_axes.width];
        for (int64_t head = 0; head < c->heads; head++)
            for (int64_t k = 0, at = record_start(state, &view, row, head, slot); k < c->width; k++)
                records[head * c->width + k] =
                    (float)load_real(elements, state->info.dtype, at + k * step);
        if (bytes_are_zero(records, bytes))
            continue;
        cache_claim(c, cache, row, slot);
        for (int64_t head = 0; head < c->heads; head++)
            cache_put(c, cache, row, head, slot, records + head * c->width);
    }
    memory_release(records);
    return NULL;
}

Status cache_to_tensor(const State *state, const uint8_t *cache, void *elements) {
    const CacheShape *c = &state->cache;
    View view = view_row_major(state->info.min_shape, state->info.rank);
    float *record = memory_allocate((size_t)c->width * sizeof *record);
    if (!record)
        return out_of_memory();
    for (int64_t i = 0; i < c->rows * c->heads * c->slots; i++) {
        int64_t row = i / c->slots / c->heads, head = i / c->slots % c->heads, slot = i % c->slots;
        cache_get(c, cache, row, head, slot, record);
        for (int64_t k = 0, at = record_start(state, &view, row, head, slot); k < c->width; k++)
            store_real(elements, state->info.dtype, at + k * view.strides[state->cache_axes.width],
                       record[k]);
    }
    memory_release(record);
    return NULL;
}
