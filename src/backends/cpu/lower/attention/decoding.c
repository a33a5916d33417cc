#include "backends/cpu/lower/attention/decoding.h"

enum { FEWEST_KEYS = 4 * CHUNK_KEYS };

/* ---- How much of the cache is in use ---- */

typedef struct Extents {
    Strided mask;
    Ref to;
    int64_t shape[3], keys;
    bool is_bool;
} Extents;

static KeyExtent bool_extent(const uint8_t *mask, int64_t keys) {
    static const uint8_t hidden[64];
    const int64_t run = sizeof hidden;
    KeyExtent e = {0, keys};
    while (e.end >= run && !memcmp(mask + e.end - run, hidden, run))
        e.end -= run;
    while (e.end > 0 && !mask[e.end - 1])
        e.end--;
    while (e.first + run < e.end && !memcmp(mask + e.first, hidden, run))
        e.first += run;
    return e;
}

static KeyExtent float_extent(const float *mask, int64_t keys) {
    KeyExtent e = {0, keys};
    while (e.end > 0 && mask[e.end - 1] <= HIDING)
        e.end--;
    if (e.end == 0 || !(mask[e.end - 1] > LOWEST_ORDINARY))
        return (KeyExtent){0, keys};
    while (mask[e.first] <= HIDING)
        e.first++;
    return e;
}

static void extents_task(const void *args, const Worker *w) {
    const Extents *s = args;
    KeyExtent *to = ref_data(w, s->to);
    for (int64_t i = w->first; i < w->end; i++) {
        const void *mask =
            row_at(w, &s->mask, i / s->shape[2] / s->shape[1], i / s->shape[2] % s->shape[1],
                   i % s->shape[2], s->is_bool ? 1 : sizeof(float));
        to[i] = s->is_bool ? bool_extent(mask, s->keys) : float_extent(mask, s->keys);
    }
}

Strided plan_extents(Planner *p, const Node *attention, const Strided *where, int64_t keys) {
    const Value *mask = attention->inputs[3];
    int64_t rows = 1;
    /* Under `causal`, the key that makes the others negligible might itself be out of view. */
    bool few = keys < FEWEST_KEYS && attention->op == &op_attention;
    if (!mask || few || rush_attr_int(attention, "causal"))
        return (Strided){0};
    Extents s = {.mask = *where, .keys = keys, .is_bool = mask->dtype == RUSH_BOOL};
    Strided extents = {0};
    for (int axis = 2; axis >= 0; axis--) {
        s.shape[axis] = where->strides[axis] ? attention->inputs[0]->shape[axis] : 1;
        extents.strides[axis] = where->strides[axis] ? rows : 0;
        rows *= s.shape[axis];
    }
    s.to = extents.at = plan_buffer(p, (uint64_t)rows * sizeof(KeyExtent));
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

/* The chunks that any head of one sequence sees, and where its keys end. */
typedef struct ChunksInUse {
    int64_t first, count, keys;
} ChunksInUse;

static ChunksInUse chunks_in_use(const Decoding *d, const Worker *w, int64_t batch) {
    KeyExtent all = {0, d->head.keys};
    for (int64_t head = 0; d->at.extents.at.buffer && head < d->key_heads * d->group; head++) {
        const KeyExtent *own = row_at(w, &d->at.extents, batch, head, 0, sizeof *own);
        all = head ? (KeyExtent){min_int(all.first, own->first), max_int(all.end, own->end)} : *own;
    }
    int64_t first = all.first / CHUNK_KEYS;
    return (ChunksInUse){first, divide_up(all.end, CHUNK_KEYS) - first, all.end};
}

/* In the order in which they are stored, where that is a cache. */
static void find_unit(const Decoding *d, ChunksInUse used, int64_t unit, int64_t *key_head,
                      int64_t *chunk) {
    bool paged = d->at.caches[0].rows;
    *key_head = paged ? unit % d->key_heads : unit / used.count;
    *chunk = used.first + (paged ? unit / d->key_heads : unit % used.count);
}

static void find_chunk(KeyChunk *to, const Decoding *d, const Worker *w, int64_t batch,
                       ChunksInUse used, int64_t unit) {
    int64_t key_head, chunk;
    find_unit(d, used, unit, &key_head, &chunk);
    int64_t first = chunk * CHUNK_KEYS, count = min_int(CHUNK_KEYS, used.keys - first);
    RecordSource k = source_at(w, &d->at, 0, batch, key_head),
                 v = source_at(w, &d->at, 1, batch, key_head);
    records_find(&to->k, &k, first, count, d->head.width);
    records_find(&to->v, &v, first, count, d->head.v_width);
}

static void attend_task(const void *args, const Worker *w) {
    const Decoding *d = args;
    Head h = d->head;
    h.queries = d->group;
    h.q_stride = d->at.q.strides[1];
    h.mask_stride = d->at.mask.strides[1];
    size_t index = (size_t)w->first, mask_size = h.mask_is_bool ? 1 : sizeof(float);
    static const KeyChunk none;
    KeyChunk chunks[2];
    for (int64_t batch = 0; batch < d->batches; batch++) {
        ChunksInUse used = chunks_in_use(d, w, batch);
        int64_t unit = share(d->key_heads * used.count, d->tasks, index);
        int64_t end = share(d->key_heads * used.count, d->tasks, index + 1);
        if (unit < end)
            find_chunk(&chunks[unit % 2], d, w, batch, used, unit);
        for (; unit < end; unit++) {
            if (unit + 1 < end)
                find_chunk(&chunks[(unit + 1) % 2], d, w, batch, used, unit + 1);
            int64_t key_head, chunk;
            find_unit(d, used, unit, &key_head, &chunk);
            const char *mask = row_at(w, &d->at.mask, batch, key_head * d->group, 0, mask_size);
            h.mask = mask ? mask + chunk * CHUNK_KEYS * (int64_t)mask_size : NULL;
            h.q = row_at(w, &d->at.q, batch, key_head * d->group, 0, sizeof(float));
            int64_t slot =
                ((batch * d->key_heads + key_head) * d->chunks + chunk - used.first) * d->group;
            d->kernels->attend(&h, &chunks[unit % 2],
                               unit + 1 < end ? &chunks[(unit + 1) % 2] : &none,
                               partial_at(ref_data(w, d->partials), &h, slot));
        }
    }
}

static void merge_task(const void *args, const Worker *w) {
    const Decoding *d = args;
    Head h = d->head;
    for (int64_t group = w->first; group < w->end; group++) {
        int64_t batch = group / d->key_heads, first_head = group % d->key_heads * d->group;
        int64_t used = chunks_in_use(d, w, batch).count;
        for (int64_t i = 0; i < d->group; i++) {
            h.out = row_at(w, &d->at.out, batch, first_head + i, 0, sizeof(float));
            int64_t slot = group * d->chunks * d->group + i;
            d->kernels->merge(&h, partial_at(ref_data(w, d->partials), &h, slot), d->group, used);
        }
    }
}

bool plan_decoding(Planner *p, const Node *attention, const AttentionOperands *operands,
                   const Head *head, int64_t key_heads) {
    const DecodingKernels *kernels = ISA_SELECT(decoding_kernels, plan_isa(p));
    if (head->queries != 1 || (head->keys < FEWEST_KEYS && !operands->caches[0].rows) ||
        head->horizon < head->keys || head->width % kernels->lanes ||
        head->v_width % kernels->lanes)
        return false;
    const int64_t *q_shape = attention->inputs[0]->shape;
    Decoding d = {.kernels = kernels,
                  .at = *operands,
                  .head = *head,
                  .batches = q_shape[0],
                  .key_heads = key_heads,
                  .group = q_shape[1] / key_heads,
                  .chunks = divide_up(head->keys, CHUNK_KEYS),
                  .tasks = (size_t)plan_threads(p)};
    int64_t partials = d.batches * q_shape[1] * d.chunks;
    d.partials =
        plan_buffer(p, (uint64_t)partials * (sizeof(Partial) + head->v_width * sizeof(float)));
    Step merge = {.task = merge_task,
                  .units = d.batches * d.key_heads,
                  .cycles = d.group * d.chunks * head->v_width / 8};
    plan_join_steps(p, "decoding attention");
    plan_step(p, (Step){.task = attend_task, (int64_t)d.tasks, .tasks = d.tasks}, &d, sizeof d);
    plan_step(p, merge, &d, sizeof d);
    return true;
}
