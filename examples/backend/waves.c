/* A whole backend, which computes sin and cos. See docs/backends.md. */
#include <backends/kit/kit.h>
#include <math.h>
#include <stdio.h>

typedef struct WavePlan {
    const rush_graph *graph;
    size_t offsets[]; /* in the scratch memory, by value id */
} WavePlan;

static bool accept(const rush_node *node, const rush_settings *settings, char *reason,
                   size_t capacity) {
    (void)settings;
    if (!is_op(node, "unary") || !(has_kind(node, "sin") || has_kind(node, "cos")))
        snprintf(reason, capacity, "it has only sin and cos");
    else if (node->inputs[0]->dtype != RUSH_F32 || node->outputs[0]->dtype != RUSH_F32)
        snprintf(reason, capacity, "it takes only float32");
    else
        return true;
    return false;
}

/* There are no weights to pack. */
static Status load(const rush_graph *graph, const rush_settings *settings, const void *cache,
                   size_t cache_bytes, void **executable) {
    (void)graph, (void)settings, (void)cache, (void)cache_bytes;
    *executable = NULL;
    return NULL;
}

/* Every size is known now. Each value gets a place of its own; host->place would share them. */
static Status plan(void *executable, void *session, const rush_graph *graph, int threads,
                   void **result, size_t *scratch_bytes) {
    (void)executable, (void)session, (void)threads;
    WavePlan *made = *result = memory_allocate(sizeof *made + graph->value_count * sizeof(size_t));
    if (!made)
        return out_of_memory();
    made->graph = graph;
    *scratch_bytes = 0;
    for (size_t id = 0; id < graph->value_count; id++) {
        made->offsets[id] = *scratch_bytes;
        *scratch_bytes += BYTES(graph->values[id]);
    }
    return NULL;
}

static float *memory_of(const WavePlan *made, const rush_call *call, const rush_value *value) {
    for (size_t i = 0; i < made->graph->input_count; i++)
        if (made->graph->inputs[i] == value)
            return call->inputs[i]->data;
    for (size_t i = 0; i < made->graph->output_count; i++)
        if (made->graph->outputs[i] == value)
            return call->outputs[i]->data;
    return (float *)((char *)call->scratch + made->offsets[value->id]);
}

static Status run(void *opaque, rush_call *call) {
    const WavePlan *made = opaque;
    for (size_t i = 0; i < made->graph->node_count; i++) {
        const rush_node *node = made->graph->nodes[i];
        const rush_value *x = node->inputs[0];
        const float *from = x->data ? x->data : memory_of(made, call, x);
        float *to = memory_of(made, call, node->outputs[0]);
        float (*wave)(float) = has_kind(node, "sin") ? sinf : cosf;
        for (int64_t k = 0, count = ELEMENTS(x); k < count; k++)
            to[k] = wave(from[k]);
    }
    return NULL;
}

static const rush_backend backend = {
    .size = sizeof backend,
    .name = "waves",
    .flags = RUSH_OPAQUE,
    .ops = (const char *const[]){"unary", NULL},
    .accept = accept,
    .load = load,
    .unload = memory_release,
    .plan = plan,
    .discard = memory_release,
    .run = run,
};

KIT_PLUGIN(backend)
