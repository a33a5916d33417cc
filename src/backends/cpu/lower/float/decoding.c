#include "backends/cpu/lower/float/decoding.h"

enum { FEWEST_KEYS = 4 * CHUNK_KEYS };

/* ---- How much of the cache is in use ---- */

typedef struct Extents {
    Strided mask;
    Ref to;
    int64_t shape[3], keys;
    bool is_bool;
} Extents;

static int64_t bool_extent(const uint8_t *mask, int64_t keys) {
    static const uint8_t hidden[256];
    while (keys >= (int64_t)sizeof hidden &&
           !memcmp(mask + keys - sizeof hidden, hidden, sizeof hidden))
        keys -= sizeof hidden;
    while (keys > 0 && !mask[keys - 1])
        keys--;
    return keys;
}

static int64_t float_extent(const float *mask, int64_t keys) {
    int64_t extent = keys;
    while (extent > 0 && mask[extent - 1] <= HIDING)
        extent--;
    return extent > 0 && mask[extent - 1] > LOWEST_ORDINARY ? extent : keys;
}

static void extents_task(const void *args, const Worker *w) {
    const Extents *s = args;
    int64_t *to = ref_data(w, s->to);
    for (int64_t i = w->first; i < w->end; i++) {
        const void *mask =
            row_at(w, &s->mask, i / s->shape[2] / s->shape[1], i / s->shape[2] % s->shape[1],
                   i % s->shape[2], s->is_bool ? 1 : sizeof(float));
        to[i] = s->is_bool ? bool_extent(mask, s->keys) : float_extent(mask, s->keys);
    }
}

Strided plan_extents(Planner *p, const Node *attention, const Strided *where) {
    const Value *mask = attention->inputs[3];
    int64_t keys = attention->inputs[1]->shape[2], rows = 1;
    /* Under `causal`, the key that makes the others negligible might itself be out of view. */
    if (!mask || keys < FEWEST_KEYS || rush_attr_int(attention, "causal"))
        return (Strided){0};
    Extents s = {.mask = *where, .keys = keys, .is_bool = mask->dtype == RUSH_BOOL};
    Strided extents = {0};
    for (int axis = 2; axis >= 0; axis--) {
        s.shape[axis] = where->strides[axis] ? attention->inputs[0]->shape[axis] : 1;
        extents.strides[axis] = where->strides[axis] ? rows : 0;
        rows *= s.shape[axis];
    }
    s.to = extents.at = plan_buffer(p, (size_t)rows * sizeof(int64_t));
    plan_step(p, (Step){"attention", extents_task, rows, .cycles = s.is_bool ? keys / 16 : keys},
              &s, sizeof s);
    return extents;
}

/* ---- One query ----
 *
 * It waits on memory, so the heads that share keys read them together. Threads share out the chunks
 * that are in use, and a second step merges their results. */

typedef struct Decoding {
    const DecodingKernels *kernels;
    AttentionOperands at;
    Head head;
    Ref partials; /* [batch][key head][chunk][head of its group] */
    int64_t batches, key_heads, group, chunks;
    size_t tasks;
} Decoding;

/* The most keys that any head of one sequence sees. */
static int64_t keys_in_use(const Decoding *d, const Worker *w, int64_t batch) {
    if (!d->at.extents.at.buffer)
        return d->head.keys;
    int64_t most = 0;
    for (int64_t head = 0; head < d->key_heads * d->group; head++)
        most = max_int(most, *(int64_t *)row_at(w, &d->at.extents, batch, head, 0, sizeof most));
    return most;
}

static void attend_task(const void *args, const Worker *w) {
    const Decoding *d = args;
    Head h = d->head;
    h.queries = d->group;
    h.q_stride = d->at.q.strides[1];
    h.mask_stride = d->at.mask.strides[1];
    size_t index = (size_t)w->first, mask_size = h.mask_is_bool ? 1 : sizeof(float);
    for (int64_t batch = 0; batch < d->batches; batch++) {
        int64_t keys = keys_in_use(d, w, batch), used = divide_up(keys, CHUNK_KEYS);
        int64_t end = share(d->key_heads * used, d->tasks, index + 1);
        for (int64_t unit = share(d->key_heads * used, d->tasks, index); unit < end; unit++) {
            int64_t key_head = unit / used, chunk = unit % used, first = chunk * CHUNK_KEYS;
            const char *mask = row_at(w, &d->at.mask, batch, key_head * d->group, 0, mask_size);
            h.mask = mask ? mask + first * (int64_t)mask_size : NULL;
            h.q = row_at(w, &d->at.q, batch, key_head * d->group, 0, sizeof(float));
            h.k = row_at(w, &d->at.k, batch, key_head, first, sizeof(float));
            h.v = row_at(w, &d->at.v, batch, key_head, first, sizeof(float));
            h.keys = min_int(CHUNK_KEYS, keys - first);
            int64_t slot = ((batch * d->key_heads + key_head) * d->chunks + chunk) * d->group;
            d->kernels->attend(&h, partial_at(ref_data(w, d->partials), &h, slot),
                               min_int(CHUNK_KEYS, keys - first - h.keys));
        }
    }
}

static void merge_task(const void *args, const Worker *w) {
    const Decoding *d = args;
    Head h = d->head;
    for (int64_t group = w->first; group < w->end; group++) {
        int64_t batch = group / d->key_heads, first_head = group % d->key_heads * d->group;
        int64_t used = divide_up(keys_in_use(d, w, batch), CHUNK_KEYS);
        for (int64_t i = 0; i < d->group; i++) {
            h.out = row_at(w, &d->at.out, batch, first_head + i, 0, sizeof(float));
            int64_t slot = group * d->chunks * d->group + i;
            d->kernels->merge(&h, partial_at(ref_data(w, d->partials), &h, slot), d->group, used);
        }
    }
}

bool plan_decoding(Planner *p, const Node *attention, const AttentionOperands *operands,
                   const Head *head) {
    const DecodingKernels *kernels = ISA_SELECT(decoding_kernels, plan_isa(p));
    if (head->queries != 1 || head->keys < FEWEST_KEYS || head->horizon < head->keys ||
        head->width % kernels->lanes || head->v_width % kernels->lanes)
        return false;
    const int64_t *q_shape = attention->inputs[0]->shape, *k_shape = attention->inputs[1]->shape;
    Decoding d = {.kernels = kernels,
                  .at = *operands,
                  .head = *head,
                  .batches = q_shape[0],
                  .key_heads = k_shape[1],
                  .group = q_shape[1] / k_shape[1],
                  .chunks = divide_up(head->keys, CHUNK_KEYS),
                  .tasks = (size_t)plan_threads(p)};
    int64_t partials = d.batches * q_shape[1] * d.chunks;
    d.partials =
        plan_buffer(p, (size_t)partials * (sizeof(Partial) + head->v_width * sizeof(float)));
    Step merge = {.task = merge_task,
                  .units = d.batches * d.key_heads,
                  .cycles = d.group * d.chunks * head->v_width / 8};
    plan_join_steps(p, "decoding attention");
    plan_step(p, (Step){.task = attend_task, (int64_t)d.tasks, .tasks = d.tasks}, &d, sizeof d);
    plan_step(p, merge, &d, sizeof d);
    return true;
}
