/* The qnn backend. docs/qnn.md describes it. */
#include "context.h"

typedef struct Executable {
    Model model; /* only its ports are kept */
    Session *session;
    rush_figure figures[2];
} Executable;

static rush_status compile_partition(const rush_graph *graph, const rush_settings *settings,
                                     void **cache, size_t *cache_bytes) {
    TRY(provider_start(settings));
    Model model;
    Buffer built = {0};
    rush_status status = model_of_graph(graph, settings, &model);
    if (!status)
        status = context_compile(graph, &model, settings, &built);
    model_release(&model);
    if (status)
        buffer_release(&built);
    *cache = built.data;
    *cache_bytes = built.size;
    return status;
}

static void unload_partition(void *loaded) {
    Executable *executable = loaded;
    session_close(executable->session);
    model_release(&executable->model);
    host->release(executable);
}

static rush_status load_partition(const rush_graph *graph, const rush_settings *settings,
                                  const void *cache, size_t cache_bytes, void **result) {
    TRY(provider_start(settings));
    Executable *executable = host->allocate(sizeof *executable);
    if (!executable)
        return out_of_memory();
    *executable = (Executable){0};
    Model *model = &executable->model;
    Buffer rebuilt = {0};
    rush_status status = model_of_graph(graph, settings, model);
    if (!status && !context_is_current(model, settings, cache, cache_bytes)) {
        status = context_compile(graph, model, settings, &rebuilt);
        cache = rebuilt.data;
        cache_bytes = rebuilt.size;
    }
    buffer_release(&model->bytes);
    if (!status)
        status = context_open(model, settings, cache, cache_bytes, &executable->session);
    executable->figures[0] = (rush_figure){"context_bytes", (double)cache_bytes};
    buffer_release(&rebuilt);
    if (status)
        unload_partition(executable);
    else
        *result = executable;
    return status;
}

static const rush_figure *describe_partition(void *executable) {
    return ((Executable *)executable)->figures;
}

/* The scratch memory that a port needs, if the HTP holds its elements in another type. */
static size_t staging_bytes(const Port *port) {
    rush_dtype dtype = type_of(port->value).dtype;
    size_t bytes = elements_of(port->value) * onnx_element_bytes(dtype);
    return dtype == port->value->dtype ? 0 : (bytes + 63) / 64 * 64;
}

/* Sizes are fixed, so the executable is the plan. Scratch memory begins with the bindings. */
static rush_status plan_partition(void *executable, void *session, const rush_graph *graph,
                                  int threads, void **plan, size_t *scratch_bytes) {
    (void)session, (void)graph, (void)threads;
    const Model *model = &((Executable *)executable)->model;
    *plan = executable;
    *scratch_bytes = 0;
    for (size_t i = 0; i < model->input_count + model->output_count; i++)
        *scratch_bytes += sizeof(Binding) + staging_bytes(&model->ports[i]);
    return NULL;
}

static void discard_plan(void *plan) {
    (void)plan;
}

static rush_status run_partition(void *plan, rush_call *call) {
    const Executable *executable = plan;
    const Port *ports = executable->model.ports;
    size_t inputs = executable->model.input_count, outputs = executable->model.output_count;
    Binding *bindings = call->scratch;
    char *staging = (char *)(bindings + inputs + outputs);
    for (size_t i = 0; i < inputs + outputs; i++) {
        const rush_value *value = ports[i].value;
        void *own = (i < inputs ? call->inputs[i] : call->outputs[i - inputs])->data;
        size_t staged = staging_bytes(&ports[i]);
        bindings[i] = (Binding){name_text(ports[i].name), type_of(value).dtype, ports[i].shape,
                                staged ? staging : own};
        if (staged && i < inputs)
            copy_to_device(value, own, staging);
        staging += staged;
    }
    TRY(session_run(executable->session, bindings, inputs, outputs));
    for (size_t i = 0; i < outputs; i++)
        if (staging_bytes(&ports[inputs + i]))
            copy_from_device(ports[inputs + i].value, bindings[inputs + i].data,
                             call->outputs[i]->data);
    return NULL;
}

static const rush_backend backend = {
    .size = sizeof backend,
    .name = "qnn",
    .flags = RUSH_COSTLY_BOUNDARY | RUSH_OPAQUE | RUSH_NARROWS_INT64 | RUSH_INTEGERS_ONLY,
    .ops = operator_names,
#ifdef __x86_64__
    .notice = "qnn runs on Qualcomm's HTP emulator, so its times say nothing of an NPU's",
#endif
    .check = provider_start,
    .accept = accept_node,
    .compile = compile_partition,
    .load = load_partition,
    .unload = unload_partition,
    .describe = describe_partition,
    .plan = plan_partition,
    .discard = discard_plan,
    .run = run_partition,
};

const rush_plugin *rush_plugin_open(const rush_host *given) {
    static const rush_backend *const backends[] = {&backend, NULL};
    static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};
    __atomic_store_n(&host, given, __ATOMIC_RELAXED);
    return &plugin;
}
