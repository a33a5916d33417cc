/* cache_write and cache_reorder, which change a cache where it lies. */
#include "backends/cpu/kernels/attention/records.h"
#include "backends/cpu/plan/lowering.h"
#include "ops/caches/operators.h"
#include "ops/caches/records.h"

typedef struct CacheChange {
    const RecordKernels *kernels;
    CacheShape shape;
    Ref cache, rows, slots;
    Strided records;
    int64_t count;
    bool wrap;
} CacheChange;

static Status claim_slots(const void *args, const Worker *w) {
    const CacheChange *s = args;
    return cache_claim_all(&s->shape, ref_data(w, s->cache), ref_data(w, s->rows),
                           ref_data(w, s->slots), s->count, s->wrap);
}

/* A unit is a head, so that of two writes to one slot the later stays. */
static void write_task(const void *args, const Worker *w) {
    const CacheChange *s = args;
    const int64_t *rows = ref_data(w, s->rows), *slots = ref_data(w, s->slots);
    const float *records = ref_data(w, s->records.at);
    uint8_t *cache = ref_data(w, s->cache);
    for (int64_t i = 0; i < s->count; i++) {
        int64_t slot = cache_wrapped(&s->shape, slots[i]);
        int64_t place = cache_place(&s->shape, cache, rows[i], slot);
        for (int64_t head = w->first; head < w->end; head++)
            s->kernels->put(&s->shape, cache, cache_record(&s->shape, place, head, slot),
                            records + i * s->records.strides[0] + head * s->records.strides[1]);
    }
}

/* The kernels need its bytes dense, which only a damaged file would not have them. */
static Ref plan_changed_cache(Planner *p, const Node *node) {
    Strided cache = plan_overwrite(p, node);
    if (cache.strides[0] != 1)
        plan_fail(p, fail(RUSH_INVALID_FILE, "a cache is not dense"));
    return cache.at;
}

static void lower_write(Planner *p, const Node *node) {
    const Value *records = node->inputs[WRITE_RECORDS];
    CacheChange s = {ISA_SELECT(record_kernels, plan_isa(p)), cache_shape_of(node, "cache"),
                     .count = records->shape[0], .wrap = rush_attr_int(node, "wrap")};
    s.records = plan_input(p, records, UNIT_INNER);
    s.rows = plan_input(p, node->inputs[WRITE_ROWS], ROW_MAJOR).at;
    s.slots = plan_input(p, node->inputs[WRITE_SLOTS], ROW_MAJOR).at;
    s.cache = plan_changed_cache(p, node);
    Step step = {"cache_write", write_task, s.shape.heads, s.count * (s.shape.width + 50),
                 .check = claim_slots};
    plan_step(p, step, &s, sizeof s);
}

static Status check_order(const void *args, const Worker *w) {
    const CacheChange *s = args;
    return cache_check_rows(&s->shape, ref_data(w, s->rows), s->shape.rows);
}

static void reorder_task(const void *args, const Worker *w) {
    const CacheChange *s = args;
    cache_reorder(&s->shape, ref_data(w, s->cache), ref_data(w, s->rows));
}

static void lower_reorder(Planner *p, const Node *node) {
    CacheChange s = {.shape = cache_shape_of(node, "cache")};
    s.rows = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    s.cache = plan_changed_cache(p, node);
    plan_step(p, (Step){"cache_reorder", reorder_task, 1, .check = check_order}, &s, sizeof s);
}

const Lowering lowering_cache_write = {.lower = lower_write};
const Lowering lowering_cache_reorder = {.lower = lower_reorder};
