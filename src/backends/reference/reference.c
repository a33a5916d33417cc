#include "backends/reference/reference.h"

#include "base/os/clock.h"
#include "base/os/process.h"
#include "base/placement.h"
#include "base/poison.h"
#include "ir/extract.h"
#include "ops/ops.h"

typedef struct Interpreter {
    Arena arena;
    const Graph *graph;
    uint64_t *random_state;
    Tensor *tensors;      /* by value id */
    rush_buffer *buffers; /* likewise; empty but for intermediates */
    size_t scratch_bytes;
} Interpreter;

static bool accept(const Node *node, const rush_settings *settings, char *reason, size_t capacity) {
    (void)node, (void)settings, (void)reason, (void)capacity;
    return true;
}

static Status load(const Graph *graph, const rush_settings *settings, const void *cache,
                   size_t cache_bytes, void **executable) {
    (void)settings, (void)cache, (void)cache_bytes;
    *executable = NULL;
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i]->layout)
            return fail(RUSH_INVALID_FILE, "a reference kernel cannot read a blocked constant");
    return NULL;
}

static Status open_session(void **session) {
    uint64_t seed;
    TRY(random_seed(&seed));
    *session = memory_allocate(sizeof seed);
    if (!*session)
        return out_of_memory();
    memcpy(*session, &seed, sizeof seed);
    return NULL;
}

static void discard(void *opaque) {
    Arena arena = ((Interpreter *)opaque)->arena;
    arena_release(&arena);
}

static Status place_intermediates(Interpreter *plan) {
    const Graph *graph = plan->graph;
    size_t *read_ends = graph_read_ends(&plan->arena, graph);
    plan->tensors = ARENA_NEW(&plan->arena, Tensor, graph->value_count);
    plan->buffers = ARENA_NEW(&plan->arena, rush_buffer, graph->value_count);
    if (!read_ends || !plan->tensors || !plan->buffers)
        return out_of_memory();
    for (size_t i = 0; i < graph->value_count; i++) {
        const Value *value = graph->values[i];
        plan->tensors[i] = value_tensor(value, value->data);
        if (value->producer && read_ends[i] != SIZE_MAX) {
            size_t first = value->producer->index;
            plan->buffers[i] = (rush_buffer){.bytes = BYTES(value),
                                             .first = first,
                                             .last = read_ends[i] ? read_ends[i] - 1 : first};
        }
    }
    return place_buffers(plan->buffers, graph->value_count, &plan->scratch_bytes);
}

static Status make_plan(void *executable, void *session, const Graph *graph, int threads,
                        void **result, size_t *scratch_bytes) {
    (void)executable, (void)threads;
    Arena arena = {0};
    Interpreter *plan = ARENA_NEW(&arena, Interpreter, 1);
    if (!plan)
        return out_of_memory();
    *plan = (Interpreter){.arena = arena, .graph = graph, .random_state = session};
    Status status = place_intermediates(plan);
    *scratch_bytes = plan->scratch_bytes;
    if (status)
        discard(plan);
    else
        *result = plan;
    return status;
}

/* Leaves a node only its own tensors in the scratch. */
static void poison_scratch(const Interpreter *plan, char *scratch, const Node *node) {
    poison(scratch, plan->scratch_bytes);
    for (size_t i = 0; i < node->input_count + node->output_count; i++) {
        const Value *value =
            i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
        if (value)
            unpoison(scratch + plan->buffers[value->id].offset, plan->buffers[value->id].bytes);
    }
}

static Status evaluate(Interpreter *plan, const rush_call *call, const Node *node, Arena *arena) {
    const Tensor **in = ARENA_NEW(arena, const Tensor *, node->input_count);
    Tensor **out = ARENA_NEW(arena, Tensor *, node->output_count);
    if (!in || !out)
        return out_of_memory();
    for (size_t i = 0; i < node->input_count; i++)
        in[i] = node->inputs[i] ? &plan->tensors[node->inputs[i]->id] : NULL;
    for (size_t i = 0; i < node->output_count; i++)
        out[i] = &plan->tensors[node->outputs[i]->id];
    if (POISONING)
        poison_scratch(plan, call->scratch, node);

    double start = clock_seconds();
    TRY(node_evaluate(node, &(Evaluation){in, out, arena, call->custom_ops, plan->random_state}));
    const rush_observer *observer = call->observer;
    if (observer && observer->step)
        observer->step(observer->user, "reference", &node, 1, clock_seconds() - start);
    for (size_t i = 0; observer && observer->value && i < node->output_count; i++) {
        View view = view_row_major(out[i]->shape, out[i]->rank);
        observer->value(observer->user, node->outputs[i], out[i]->dtype, out[i]->data, &view);
    }
    return NULL;
}

static Status run(void *opaque, rush_call *call) {
    Interpreter *plan = opaque;
    const Graph *graph = plan->graph;
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i]->producer)
            plan->tensors[i].data = (char *)call->scratch + plan->buffers[i].offset;
    for (size_t i = 0; i < graph->input_count; i++)
        plan->tensors[graph->inputs[i]->id].data = call->inputs[i]->data;
    for (size_t i = 0; i < graph->output_count; i++)
        plan->tensors[graph->outputs[i]->id].data = call->outputs[i]->data;

    Status status = NULL;
    for (size_t i = 0; !status && i < graph->node_count; i++) {
        Arena arena = {0};
        status = __atomic_load_n(call->cancelled, __ATOMIC_RELAXED)
                     ? fail_cancelled()
                     : evaluate(plan, call, graph->nodes[i], &arena);
        arena_release(&arena);
    }
    unpoison(call->scratch, plan->scratch_bytes);
    return status;
}

const rush_backend backend_reference = {
    .size = sizeof(rush_backend),
    .name = "reference",
    .accept = accept,
    .load = load,
    .unload = memory_release,
    .open = open_session,
    .close = memory_release,
    .plan = make_plan,
    .discard = discard,
    .run = run,
};
