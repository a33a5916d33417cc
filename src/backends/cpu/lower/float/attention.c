#include "backends/cpu/kernels/float/attention.h"

#include "backends/cpu/lower/float/decoding.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"

/* Below this many queries, a panel's empty lanes cost more than summing across lanes does. */
enum { MIN_PANEL_QUERIES = 4 };

typedef struct Attention {
    void (*kernel)(const Head *head, float *scratch);
    Head head; /* all of the queries, without addresses */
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
        h.k = row_at(w, &a->at.k, batch, head / a->heads_per_key, 0, sizeof(float));
        h.v = row_at(w, &a->at.v, batch, head / a->heads_per_key, 0, sizeof(float));
        h.out = row_at(w, &a->at.out, batch, head, first, sizeof(float));
        h.mask = row_at(w, &a->at.mask, batch, head, first, h.mask_is_bool ? 1 : sizeof(float));
        h.queries = min_int(a->run, h.queries - first);
        h.horizon += first;
        const int64_t *extents = row_at(w, &a->at.extents, batch, head, first, sizeof *extents);
        for (int64_t i = 0; extents && i < h.queries; i++)
            h.keys = max_int(i ? h.keys : 0, extents[i * a->at.extents.strides[2]]);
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

static void lower_attention(Planner *p, const Node *node) {
    const AttentionKernels *kernels = ISA_SELECT(attention_kernels, plan_isa(p));
    const Value *q = node->inputs[0], *k = node->inputs[1], *v = node->inputs[2];
    const Value *mask = node->inputs[3], *result = node->outputs[0];
    Attention a = {.heads = q->shape[1], .heads_per_key = q->shape[1] / k->shape[1]};
    a.at.q = strided_broadcast(plan_input(p, q, UNIT_INNER), q, 4);
    a.at.k = strided_broadcast(plan_input(p, k, UNIT_INNER), k, 4);
    a.at.v = strided_broadcast(plan_input(p, v, UNIT_INNER), v, 4);
    a.at.mask = mask ? plan_mask(p, mask, k->shape[2]) : (Strided){0};
    a.at.extents = plan_extents(p, node, &a.at.mask);
    a.at.out = plan_result(p, result);
    a.head = (Head){
        .q_stride = a.at.q.strides[2],
        .k_stride = a.at.k.strides[2],
        .v_stride = a.at.v.strides[2],
        .out_stride = a.at.out.strides[2],
        .mask_stride = a.at.mask.strides[2],
        .queries = q->shape[2],
        .keys = k->shape[2],
        .width = q->shape[3],
        .v_width = v->shape[3],
        .horizon = rush_attr_int(node, "causal") ? 1 : k->shape[2],
        .scale = (float)rush_attr_real(node, "scale"),
        .mask_is_bool = mask && mask->dtype == RUSH_BOOL,
    };
    const Head *h = &a.head;
    if (plan_decoding(p, node, &a.at, h))
        return;
    bool few = h->queries < MIN_PANEL_QUERIES;
    a.kernel = few ? kernels->few : kernels->many;
    a.run = ATTENTION_PANELS * kernels->panel;
    /* Shorter runs read the keys more often, but keep every thread busy. */
    int64_t wanted = 4 * ((int64_t)plan_threads(p) - 1);
    while (a.run > kernels->panel &&
           result->shape[0] * a.heads * divide_up(h->queries, a.run) < wanted)
        a.run /= 2;
    a.runs = divide_up(h->queries, a.run);
    int64_t products = min_int(h->queries, a.run) * h->keys * (h->width + h->v_width);
    Step step = {.name = "attention",
                 .task = attention_task,
                 .units = result->shape[0] * a.heads * a.runs,
                 .cycles = products / (few ? 4 : 12) + 100,
                 .scratch_bytes = kernels->scratch_bytes(h)};
    plan_step(p, step, &a, sizeof a);
}

const Lowering lowering_attention = {.accept = accept_f32, .lower = lower_attention};
