#include "backends/cpu/kernels/attention/attention.h"

#include "backends/cpu/lower/attention/decoding.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"
#include "ops/caches/operators.h"

/* Below this many queries, a panel's empty lanes cost more than summing across lanes does. */
enum { MIN_PANEL_QUERIES = 4 };
/* Below this many, rounding the keys and values costs more than integers save. */
enum { MIN_WORD_QUERIES = 32, WORD_RUN = 128 };

typedef struct Attention {
    void (*kernel)(const Head *head, float *scratch);
    const WordAttentionKernels *words; /* tried first, if it is there */
    Head head;                         /* all of the queries, without addresses */
    AttentionOperands at;
    int64_t heads, heads_per_key, run, runs; /* a run is the queries of one unit of work */
} Attention;

static void attention_task(const void *args, const Worker *w) {
    const Attention *a = args;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t first = unit % a->runs * a->run;
        int64_t head = unit / a->runs % a->heads, batch = unit / a->runs / a->heads;
        Head h = a->head;
        h.q = row_at(w, &a->at.q, batch, head, first, sizeof(float));
        h.k = source_at(w, &a->at, 0, batch, head / a->heads_per_key);
        h.v = source_at(w, &a->at, 1, batch, head / a->heads_per_key);
        h.out = row_at(w, &a->at.out, batch, head, first, sizeof(float));
        h.mask = row_at(w, &a->at.mask, batch, head, first, h.mask_is_bool ? 1 : sizeof(float));
        h.queries = min_int(a->run, h.queries - first);
        h.horizon += first;
        const KeyExtent *extents = row_at(w, &a->at.extents, batch, head, first, sizeof *extents);
        for (int64_t i = 0; extents && i < h.queries; i++)
            h.keys = max_int(i ? h.keys : 0, extents[i * a->at.extents.strides[2]].end);
        if (!a->words || !a->words->many(&h, w->scratch))
            a->kernel(&h, w->scratch);
    }
}

/* A mask whose rows are contiguous, even if it broadcasts along them. */
static Strided plan_mask(Planner *p, const Value *mask, int64_t keys) {
    Strided where = strided_broadcast(plan_input(p, mask, UNIT_INNER), mask, 4);
    if (where.strides[3] == 1 || keys <= 1)
        return where;
    Value whole = {.dtype = mask->dtype, .rank = 4, .shape = {1, 1, 1, keys}};
    for (int i = 2; i <= mask->rank; i++)
        whole.shape[4 - i] = mask->shape[mask->rank - i];
    Strided copy = strided_dense(plan_buffer(p, BYTES(&whole)), &whole, ROW_MAJOR);
    plan_copy(p, copy, where, whole.shape, 4, rush_dtype_size(mask->dtype));
    return strided_broadcast(copy, &whole, 4);
}

/* Nearly every model goes on to merge the heads, which needs them next to the last axis. */
static Strided plan_result(Planner *p, const Value *result) {
    const Node *reader = plan_sole_reader(p, result);
    if (!reader || reader->op != &op_permute)
        return plan_output(p, result, ROW_MAJOR);
    Strided order = {.strides[3] = 1};
    for (int i = 0; i < 4; i++) {
        int64_t axis = rush_attr_ints(reader, "axes")[i];
        order.strides[axis] = axis == 3 ? 1 : 5 - i;
    }
    return plan_output_as(p, result, strided_like(result, &order));
}

/* Completes `a`, which has its keys and values, and adds its steps. */
static void plan_attention(Planner *p, const Node *node, Attention *a, int64_t key_heads,
                           int64_t keys) {
    const AttentionKernels *kernels = ISA_SELECT(attention_kernels, plan_isa(p));
    const Value *q = node->inputs[0], *mask = node->inputs[3], *result = node->outputs[0];
    a->heads = q->shape[1];
    a->heads_per_key = q->shape[1] / key_heads;
    a->at.q = strided_broadcast(plan_input(p, q, UNIT_INNER), q, 4);
    a->at.mask = mask ? plan_mask(p, mask, keys) : (Strided){0};
    a->at.extents = plan_extents(p, node, &a->at.mask, keys);
    a->at.out = plan_result(p, result);
    a->head = (Head){
        .q_stride = a->at.q.strides[2],
        .out_stride = a->at.out.strides[2],
        .mask_stride = a->at.mask.strides[2],
        .queries = q->shape[2],
        .keys = keys,
        .width = q->shape[3],
        .v_width = result->shape[3],
        .horizon = rush_attr_int(node, "causal") ? 1 : keys,
        .scale = (float)rush_attr_real(node, "scale"),
        .mask_is_bool = mask && mask->dtype == RUSH_BOOL,
    };
    const Head *h = &a->head;
    if (plan_decoding(p, node, &a->at, h, key_heads))
        return;
    bool few = h->queries < MIN_PANEL_QUERIES && !a->at.caches[0].rows;
    a->kernel = few ? kernels->few : kernels->many;
    if (rush_attr_int(node, "coarse") && h->queries >= MIN_WORD_QUERIES)
        a->words = ISA_SELECT(word_attention_kernels, plan_isa(p));
    a->run = a->words ? WORD_RUN : ATTENTION_PANELS * kernels->panel;
    /* Shorter runs read the keys more often, but keep every thread busy. In integers they would
     * also round other blocks. */
    int64_t wanted = 4 * ((int64_t)plan_threads(p) - 1);
    while (!a->words && a->run > kernels->panel &&
           result->shape[0] * a->heads * divide_up(h->queries, a->run) < wanted)
        a->run /= 2;
    a->runs = divide_up(h->queries, a->run);
    int64_t products = min_int(h->queries, a->run) * h->keys * (h->width + h->v_width);
    Step step = {.name = a->words ? "int16 attention" : "attention",
                 .task = attention_task,
                 .units = result->shape[0] * a->heads * a->runs,
                 .cycles = products / (few ? 4 : 12) + 100,
                 .scratch_bytes = (a->words ? a->words->scratch_bytes : kernels->scratch_bytes)(h)};
    plan_step(p, step, a, sizeof *a);
}

static void lower_attention(Planner *p, const Node *node) {
    const Value *k = node->inputs[1], *v = node->inputs[2];
    Attention a = {0};
    a.at.k = strided_broadcast(plan_input(p, k, UNIT_INNER), k, 4);
    a.at.v = strided_broadcast(plan_input(p, v, UNIT_INNER), v, 4);
    plan_attention(p, node, &a, k->shape[1], k->shape[2]);
}

typedef struct RowCheck {
    CacheShape cache;
    Ref rows;
    int64_t count;
} RowCheck;

static Status check_rows(const void *args, const Worker *w) {
    const RowCheck *s = args;
    return cache_check_rows(&s->cache, ref_data(w, s->rows), s->count);
}

static void lower_cache_attention(Planner *p, const Node *node) {
    SlotRange slots = cache_slots_read(node);
    Attention a = {.at.first_slot = slots.first};
    a.at.k = plan_input(p, node->inputs[1], ROW_MAJOR);
    a.at.v = plan_input(p, node->inputs[2], ROW_MAJOR);
    for (int side = 0; side < 2; side++) {
        const Value *rows = node->inputs[READ_KEY_ROWS + side];
        a.at.caches[side] = cache_shape_of(node, side ? "values" : "keys");
        a.at.rows[side] = plan_input(p, rows, ROW_MAJOR).at;
        RowCheck check = {a.at.caches[side], a.at.rows[side], rows->shape[0]};
        plan_step(p, (Step){"attention", .check = check_rows}, &check, sizeof check);
    }
    plan_attention(p, node, &a, a.at.caches[0].heads, slots.count);
}

const Lowering lowering_attention = {.accept = accept_f32, .lower = lower_attention};
const Lowering lowering_cache_attention = {.lower = lower_cache_attention};
