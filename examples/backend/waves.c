/* A whole backend, which computes sin and cos. See docs/backends.md. */
#include <math.h>
#include <rushlight_backend.h>
#include <stdio.h>

static const rush_host *host;

typedef struct Plan {
    const rush_graph *graph;
    size_t *offsets; /* in the scratch memory, by value id */
} Plan;

static size_t elements(const rush_value *value) {
    size_t count = 1;
    for (int32_t axis = 0; axis < value->rank; axis++)
        count *= (size_t)value->shape[axis];
    return count;
}

static bool is_kind(const rush_node *node, const char *kind) {
    return strcmp(node->op_name, "unary") == 0 && strcmp(rush_attr_text(node, "kind"), kind) == 0;
}

static bool accept(const rush_node *node, const rush_settings *settings, char *reason,
                   size_t capacity) {
    (void)settings;
    if (!is_kind(node, "sin") && !is_kind(node, "cos"))
        snprintf(reason, capacity, "it has only sin and cos");
    else if (node->inputs[0]->dtype != RUSH_F32 || node->outputs[0]->dtype != RUSH_F32)
        snprintf(reason, capacity, "it takes only float32");
    else
        return true;
    return false;
}

/* There are no weights to pack. */
static rush_status load(const rush_graph *graph, const rush_settings *settings, const void *cache,
                        size_t cache_bytes, void **executable) {
    (void)graph, (void)settings, (void)cache, (void)cache_bytes;
    *executable = NULL;
    return NULL;
}

static void release(void *memory) {
    host->release(memory);
}

/* Every size is known now. Each value gets a place of its own; host->place would share them. */
static rush_status plan(void *executable, void *session, const rush_graph *graph, int threads,
                        void **result, size_t *scratch_bytes) {
    (void)executable, (void)session, (void)threads;
    Plan *made = *result = host->allocate(sizeof *made + graph->value_count * sizeof(size_t));
    if (!made)
        return host->fail(RUSH_OUT_OF_MEMORY, NULL, "out of memory");
    *made = (Plan){graph, (size_t *)(made + 1)};
    *scratch_bytes = 0;
    for (size_t id = 0; id < graph->value_count; id++) {
        made->offsets[id] = *scratch_bytes;
        *scratch_bytes += elements(graph->values[id]) * sizeof(float);
    }
    return NULL;
}

static float *memory_of(const Plan *made, const rush_call *call, const rush_value *value) {
    for (size_t i = 0; i < made->graph->input_count; i++)
        if (made->graph->inputs[i] == value)
            return call->inputs[i]->data;
    for (size_t i = 0; i < made->graph->output_count; i++)
        if (made->graph->outputs[i] == value)
            return call->outputs[i]->data;
    return (float *)((char *)call->scratch + made->offsets[value->id]);
}

static rush_status run(void *opaque, rush_call *call) {
    const Plan *made = opaque;
    for (size_t i = 0; i < made->graph->node_count; i++) {
        const rush_node *node = made->graph->nodes[i];
        const rush_value *x = node->inputs[0];
        const float *from = x->data ? x->data : memory_of(made, call, x);
        float *to = memory_of(made, call, node->outputs[0]);
        float (*wave)(float) = is_kind(node, "sin") ? sinf : cosf;
        for (size_t k = 0, count = elements(x); k < count; k++)
            to[k] = wave(from[k]);
    }
    return NULL;
}

const rush_plugin *rush_plugin_open(const rush_host *given) {
    static const char *const ops[] = {"unary", NULL};
    static const rush_backend backend = {.size = sizeof backend,
                                         .name = "waves",
                                         .flags = RUSH_OPAQUE,
                                         .ops = ops,
                                         .accept = accept,
                                         .load = load,
                                         .unload = release,
                                         .plan = plan,
                                         .discard = release,
                                         .run = run};
    static const rush_backend *const backends[] = {&backend, NULL};
    static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};
    host = given;
    return &plugin;
}
