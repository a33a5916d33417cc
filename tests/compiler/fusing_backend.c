/* A backend with planted faults, for the audit to find. Its float32 `unary` has three kinds:
 *  - neg is right;
 *  - abs is wrong where it reads a neg's result that nothing else sees, as if it had been fused;
 *  - sin is wrong at one number, which only a model's real inputs hold. */
#include <math.h>
#include <rushlight_backend.h>
#include <stdio.h>

#define UNLUCKY 1234.0F

static bool is_kind(const rush_node *node, const char *kind) {
    return node && strcmp(node->op_name, "unary") == 0 &&
           strcmp(rush_attr_text(node, "kind"), kind) == 0;
}

static bool accept(const rush_node *node, const rush_settings *settings, char *reason,
                   size_t capacity) {
    (void)settings;
    snprintf(reason, capacity, "it has only neg, abs and sin");
    return is_kind(node, "neg") || is_kind(node, "abs") || is_kind(node, "sin");
}

static rush_status load(const rush_graph *graph, const rush_settings *settings, const void *cache,
                        size_t cache_bytes, void **executable) {
    (void)graph, (void)settings, (void)cache, (void)cache_bytes;
    *executable = NULL;
    return NULL;
}

static rush_status plan(void *executable, void *session, const rush_graph *graph, int threads,
                        void **result, size_t *scratch_bytes) {
    (void)executable, (void)session, (void)threads;
    *result = (void *)graph;
    *scratch_bytes = 0;
    return NULL;
}

static void release(void *nothing) {
    (void)nothing;
}

static float element_of(const rush_graph *graph, const rush_call *call, const rush_value *value,
                        int64_t at) {
    const rush_node *node = value->producer;
    for (size_t i = 0; !node; i++)
        if (graph->inputs[i] == value)
            return ((const float *)call->inputs[i]->data)[at];
    float x = element_of(graph, call, node->inputs[0], at);
    bool fused = is_kind(node->inputs[0]->producer, "neg") && node->inputs[0]->use_count == 1;
    if (is_kind(node, "abs"))
        return fabsf(x) * (fused ? 1.1F : 1);
    return is_kind(node, "neg") ? -x : x == UNLUCKY ? 0 : sinf(x);
}

static rush_status run(void *planned, rush_call *call) {
    const rush_graph *graph = planned;
    for (size_t i = 0; i < graph->output_count; i++) {
        const rush_tensor *output = call->outputs[i];
        int64_t count = 1;
        for (int axis = 0; axis < output->rank; axis++)
            count *= output->shape[axis];
        for (int64_t at = 0; at < count; at++)
            ((float *)output->data)[at] = element_of(graph, call, graph->outputs[i], at);
    }
    return NULL;
}

const rush_plugin *rush_plugin_open(const rush_host *host) {
    (void)host;
    static const rush_backend backend = {.size = sizeof backend,
                                         .name = "fusing",
                                         .flags = RUSH_OPAQUE | RUSH_AUDITED,
                                         .accept = accept,
                                         .load = load,
                                         .unload = release,
                                         .plan = plan,
                                         .discard = release,
                                         .run = run};
    static const rush_backend *const backends[] = {&backend, NULL};
    static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};
    return &plugin;
}
