/* The operators on a cache. */
#include "ops/caches/operators.h"

#include "ops/caches/records.h"
#include "ops/layers/attention.h"

CacheShape cache_shape_of(const Node *node, const char *attr) {
    const int64_t *ints = rush_attr_ints(node, attr);
    return (CacheShape){ints[0], ints[1], ints[2], ints[3], (Dtype)ints[4]};
}

static Status check_cache(const Node *node, const char *attr, const Value *cache, CacheShape *c) {
    REQUIRE(rush_attr_find(node, attr)->count == CACHE_SHAPE_INTS, "`%s` describes no cache", attr);
    TRY(check_dtype_number(rush_attr_ints(node, attr)[4], REALS));
    *c = cache_shape_of(node, attr);
    REQUIRE(cache_is_valid(c), "`%s` describes no cache", attr);
    TRY(check_dtype(cache, 1 << RUSH_U8));
    return check_shape(cache, "cache", (int64_t[]){cache_bytes(c)}, 1);
}

static Status check_index_list(const Value *indices, const char *role, int64_t count) {
    TRY(check_dtype(indices, INDICES));
    return check_shape(indices, role, &count, 1);
}

Status cache_check_rows(const CacheShape *c, const int64_t *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        REQUIRE(rows[i] >= 0 && rows[i] < c->rows,
                "index %" PRId64 " is out of range for a cache of %" PRId64 " rows", rows[i],
                c->rows);
    return NULL;
}

/* ---- Writing ---- */

static Status write_infer(const Node *node, Value *out) {
    const Value *records = node->inputs[WRITE_RECORDS];
    CacheShape c = {0};
    TRY(check_cache(node, "cache", node->inputs[0], &c));
    TRY(check_dtype(records, 1 << RUSH_F32));
    TRY(check_shape(records, "records", (int64_t[]){UNKNOWN, c.heads, c.width}, 3));
    TRY(check_index_list(node->inputs[WRITE_ROWS], "rows", records->shape[0]));
    set_type_of(out, node->inputs[0]);
    return check_index_list(node->inputs[WRITE_SLOTS], "slots", records->shape[0]);
}

Status cache_claim_all(const CacheShape *c, uint8_t *cache, const int64_t *rows,
                       const int64_t *slots, int64_t count, bool wrap) {
    TRY(cache_check_rows(c, rows, count));
    for (int64_t i = 0; i < count; i++)
        REQUIRE(slots[i] >= (wrap ? -c->slots : 0) && slots[i] < c->slots,
                "index %" PRId64 " is out of range for a cache of %" PRId64 " slots", slots[i],
                c->slots);
    for (int64_t i = 0; i < count; i++)
        cache_claim(c, cache, rows[i], cache_wrapped(c, slots[i]));
    return NULL;
}

static Status write_reference(const Node *node, const Evaluation *e) {
    CacheShape c = cache_shape_of(node, "cache");
    const int64_t *rows = e->in[WRITE_ROWS]->data, *slots = e->in[WRITE_SLOTS]->data;
    const float *records = e->in[WRITE_RECORDS]->data;
    int64_t count = e->in[WRITE_RECORDS]->shape[0];
    start_from_input(e);
    TRY(cache_claim_all(&c, e->out[0]->data, rows, slots, count, rush_attr_int(node, "wrap")));
    for (int64_t i = 0; i < count; i++)
        for (int64_t head = 0; head < c.heads; head++, records += c.width)
            cache_put(&c, e->out[0]->data, rows[i], head, cache_wrapped(&c, slots[i]), records);
    return NULL;
}

const Op op_cache_write = {
    .name = "cache_write",
    .flags = OP_OVERWRITES | OP_NO_QUANT,
    ARITY(4, 1),
    .attrs = ATTR_SPECS({"cache", ATTR_INTS}, {"wrap", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_LIGHT | TRAIT_FILLS_SLOTS}),
    .infer = write_infer,
    .reference = write_reference,
};

static Status reorder_infer(const Node *node, Value *out) {
    CacheShape c = {0};
    TRY(check_cache(node, "cache", node->inputs[0], &c));
    set_type_of(out, node->inputs[0]);
    return check_index_list(node->inputs[1], "order", c.rows);
}

static Status reorder_reference(const Node *node, const Evaluation *e) {
    CacheShape c = cache_shape_of(node, "cache");
    TRY(cache_check_rows(&c, e->in[1]->data, c.rows));
    start_from_input(e);
    cache_reorder(&c, e->out[0]->data, e->in[1]->data);
    return NULL;
}

const Op op_cache_reorder = {
    .name = "cache_reorder",
    .flags = OP_OVERWRITES | OP_NO_QUANT,
    ARITY(2, 1),
    .attrs = ATTR_SPECS({"cache", ATTR_INTS}),
    .traits = TRAITS({.traits = TRAIT_LIGHT}),
    .infer = reorder_infer,
    .reference = reorder_reference,
};

/* ---- Reading ---- */

SlotRange cache_slots_read(const Node *node) {
    if (!attr_known(rush_attr_find(node, "start"), 0) ||
        !attr_known(rush_attr_find(node, "end"), 0))
        return (SlotRange){UNKNOWN, UNKNOWN};
    int64_t slots = cache_shape_of(node, "keys").slots, first = slice_bound(node, "start", slots);
    return (SlotRange){first, max_int(slice_bound(node, "end", slots) - first, 0)};
}

static Status attention_infer(const Node *node, Value *out) {
    const Value *q = node->inputs[0];
    CacheShape c[2] = {0};
    TRY(check_cache(node, "keys", node->inputs[1], &c[0]));
    TRY(check_cache(node, "values", node->inputs[2], &c[1]));
    REQUIRE(c[0].slots == c[1].slots, "the two caches differ in their slots");
    TRY(check_dtype(q, 1 << RUSH_F32));
    Value read[2] = {0};
    for (int i = 0; i < 2; i++) {
        int64_t shape[] = {q->shape[0], c[i].heads, cache_slots_read(node).count, c[i].width};
        set_type(&read[i], RUSH_F32, shape, 4);
    }
    TRY(attention_shape(q, &read[0], &read[1], node->inputs[3], out));
    TRY(check_index_list(node->inputs[READ_KEY_ROWS], "rows", q->shape[0]));
    return check_index_list(node->inputs[READ_VALUE_ROWS], "rows", q->shape[0]);
}

/* The slots that the node reads of one cache, as `attention` takes them. */
static Status read_cache(const Node *node, const Evaluation *e, int side, Tensor *read) {
    CacheShape c = cache_shape_of(node, side ? "values" : "keys");
    SlotRange slots = cache_slots_read(node);
    const Tensor *rows = e->in[READ_KEY_ROWS + side];
    TRY(cache_check_rows(&c, rows->data, rows->shape[0]));
    *read = (Tensor){
        .dtype = RUSH_F32, .rank = 4, .shape = {rows->shape[0], c.heads, slots.count, c.width}};
    float *to = read->data = arena_data(e->arena, BYTES(read));
    if (!to)
        return out_of_memory();
    for (int64_t i = 0; i < rows->shape[0] * c.heads; i++)
        for (int64_t slot = 0; slot < slots.count; slot++, to += c.width)
            cache_get(&c, e->in[1 + side]->data, get_int(rows, i / c.heads), i % c.heads,
                      slots.first + slot, to);
    return NULL;
}

static Status cached_reference(const Node *node, const Evaluation *e) {
    Tensor keys, values;
    TRY(read_cache(node, e, 0, &keys));
    TRY(read_cache(node, e, 1, &values));
    Evaluation plain = *e;
    plain.in = (const Tensor *[]){e->in[0], &keys, &values, e->in[3]};
    return op_attention.reference(node, &plain);
}

static int cached_cut_axis(const Node *node, size_t input, int axis) {
    return op_attention.cut_axis(node, input, axis);
}

static double cached_multiplies(const Node *node) {
    return (double)(ELEMENTS(node->inputs[0]) + ELEMENTS(node->outputs[0])) *
           (double)cache_slots_read(node).count;
}

const Op op_cache_attention = {
    .name = "cache_attention",
    .flags = OP_HEAVY | OP_NO_QUANT,
    ARITY(6, 1),
    .optional_inputs = 1 << 3,
    .attrs = ATTR_SPECS({"scale", ATTR_REAL}, {"causal", ATTR_INT}, {"coarse", ATTR_INT},
                        {"keys", ATTR_INTS}, {"values", ATTR_INTS}, {"start", ATTR_SIZE},
                        {"end", ATTR_SIZE}),
    .traits = TRAITS({TRAIT_READS_MASK | TRAIT_ABSORBS_INFINITY, .inputs = 1 << 3},
                     {TRAIT_COARSE, .with = "coarse"}),
    .infer = attention_infer,
    .reference = cached_reference,
    .cut_axis = cached_cut_axis,
    .multiplies = cached_multiplies,
};
