/* A backend with a planted fault, for `compare` to find: its tanh is wrong in the last element. */
#include <math.h>
#include <rushlight_backend.h>
#include <stdio.h>

static bool accept(const rush_node *node, const rush_settings *settings, char *reason,
                   size_t capacity) {
    (void)settings;
    snprintf(reason, capacity, "it has only tanh");
    return strcmp(node->op_name, "unary") == 0 && strcmp(rush_attr_text(node, "kind"), "tanh") == 0;
}

static rush_status load(const rush_graph *graph, const rush_settings *settings, const void *cache,
                        size_t cache_bytes, void **executable) {
    (void)graph, (void)settings, (void)cache, (void)cache_bytes;
    *executable = NULL;
    return NULL;
}

static rush_status plan(void *executable, void *session, const rush_graph *graph, int threads,
                        void **result, size_t *scratch_bytes) {
    (void)executable, (void)session, (void)graph, (void)threads;
    *result = NULL;
    *scratch_bytes = 0;
    return NULL;
}

static void release(void *nothing) {
    (void)nothing;
}

static rush_status run(void *nothing, rush_call *call) {
    (void)nothing;
    const rush_tensor *input = call->inputs[0];
    float *output = call->outputs[0]->data;
    int64_t count = 1;
    for (int axis = 0; axis < input->rank; axis++)
        count *= input->shape[axis];
    for (int64_t i = 0; i < count; i++)
        output[i] = tanhf(((const float *)input->data)[i]);
    output[count - 1] += 0.01F;
    return NULL;
}

const rush_plugin *rush_plugin_open(const rush_host *host) {
    (void)host;
    static const char *const ops[] = {"unary", NULL};
    static const rush_backend backend = {.size = sizeof backend,
                                         .name = "faulty",
                                         .ops = ops,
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
