/* The qnn backend. docs/qnn.md describes it. */
#include "chips.h"
#include "context.h"
#include "half.h"
#include "tolerance.h"

#include <math.h>

typedef struct HtpExecutable {
    const rush_graph *graph;
    Model model; /* its bytes are not kept */
    HtpSession *session;
    rush_figure figures[2];
} HtpExecutable;

static Status compile_partition(const rush_graph *graph, const rush_settings *settings,
                                void **cache, size_t *cache_bytes) {
    TRY(provider_start(settings));
    Model model;
    Text built = {0};
    Status status = model_of_graph(graph, settings, &model);
    if (!status)
        status = context_compile(graph, &model, settings, FOR_SHIPPING, &built);
    model_release(&model);
    if (status)
        text_release(&built);
    *cache = built.chars;
    *cache_bytes = built.length;
    return status;
}

static void unload_partition(void *loaded) {
    HtpExecutable *executable = loaded;
    session_close(executable->session);
    model_release(&executable->model);
    memory_release(executable);
}

static Status load_partition(const rush_graph *graph, const rush_settings *settings,
                             const void *cache, size_t cache_bytes, void **result) {
    TRY(provider_start(settings));
    HtpExecutable *executable = memory_allocate(sizeof *executable);
    if (!executable)
        return out_of_memory();
    *executable = (HtpExecutable){.graph = graph};
    Model *model = &executable->model;
    Text rebuilt = {0};
    Status status = model_of_graph(graph, settings, model);
    /* Qualcomm's runtime turns away a binary from a release that it cannot serve. */
    if (!status && context_is_current(model, settings, cache, cache_bytes))
        rush_status_free(context_open(model, settings, cache, cache_bytes, &executable->session));
    if (!status && !executable->session) {
        status = context_compile(graph, model, settings, cache_bytes ? FOR_SHIPPING : FOR_CHECKING,
                                 &rebuilt);
        cache_bytes = rebuilt.length;
        if (!status)
            status =
                context_open(model, settings, rebuilt.chars, cache_bytes, &executable->session);
    }
    text_release(&model->bytes);
    executable->figures[0] = (rush_figure){"context_bytes", (double)cache_bytes};
    text_release(&rebuilt);
    if (status)
        unload_partition(executable);
    else
        *result = executable;
    return status;
}

static const rush_figure *describe_partition(void *executable) {
    return ((HtpExecutable *)executable)->figures;
}

/* The scratch memory that a port needs, if the HTP holds its elements in another type. */
static size_t staging_bytes(const ModelPort *port) {
    Dtype dtype = type_of(port->value).dtype;
    size_t bytes = ELEMENTS(port->value) * rush_dtype_size(dtype);
    return dtype == port->value->dtype ? 0 : align_up(bytes, MEMORY_ALIGNMENT);
}

/* Sizes are fixed, so the executable is the plan. Scratch memory holds the bindings, the staged
 * tensors and the watches. */
static Status plan_partition(void *executable, void *session, const rush_graph *graph, int threads,
                             void **plan, size_t *scratch_bytes) {
    (void)session, (void)graph, (void)threads;
    const Model *model = &((HtpExecutable *)executable)->model;
    *plan = executable;
    *scratch_bytes = model->watch_count * sizeof(float);
    for (size_t i = 0; i < model->input_count + model->output_count; i++)
        *scratch_bytes += sizeof(PortBinding) + staging_bytes(&model->ports[i]);
    return NULL;
}

static void discard_plan(void *plan) {
    (void)plan;
}

static const rush_node *first_reader(const rush_graph *graph, const rush_value *input) {
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t k = 0; k < graph->nodes[i]->input_count; k++)
            if (graph->nodes[i]->inputs[k] == input)
                return graph->nodes[i];
    return NULL;
}

#define KEEP_OFF "\nhelp: --exclude keeps a node off the NPU"

static Status check_inputs(const rush_graph *graph, const rush_call *call, bool *blurred) {
    for (size_t i = 0; i < graph->input_count; i++) {
        Excess excess = excess_of(graph->inputs[i], call->inputs[i]->data);
        if (excess.found && isnan(excess.number))
            return host->fail(RUSH_INVALID_ARGUMENT, first_reader(graph, graph->inputs[i]),
                              "an operand holds a NaN, and the HTP has none");
        if (excess.found)
            return host->fail(RUSH_INVALID_ARGUMENT, first_reader(graph, graph->inputs[i]),
                              "an operand reaches %g, which is beyond float16" KEEP_OFF,
                              excess.number);
        *blurred |= excess.blurred;
    }
    return NULL;
}

static Status check_results(const HtpExecutable *executable, const rush_call *call,
                            const PortBinding *watched, bool blurred) {
    const Model *model = &executable->model;
    for (size_t i = 0; i < model->watch_count; i++) {
        const Watch *watch = &model->watches[i];
        if ((watch->always || blurred) && !(*(const float *)watched[i].data >= watch->least))
            return host->fail(RUSH_INVALID_ARGUMENT, watch->node,
                              "%s, and the HTP's float16 has no right result for that" KEEP_OFF,
                              watch->message);
    }
    for (size_t i = 0; i < executable->graph->output_count; i++) {
        const rush_value *output = executable->graph->outputs[i];
        if (output->is_mask)
            deepen_mask(output, call->outputs[i]->data);
        else if (excess_of(output, call->outputs[i]->data).found)
            return host->fail(RUSH_INVALID_ARGUMENT, output->producer,
                              "its result overflows float16" KEEP_OFF);
    }
    return NULL;
}

static Status run_partition(void *plan, rush_call *call) {
    const HtpExecutable *executable = plan;
    const Model *model = &executable->model;
    const ModelPort *ports = model->ports;
    size_t inputs = model->input_count, outputs = executable->graph->output_count;
    PortBinding *bindings = call->scratch, *watched = bindings + inputs + outputs;
    char *staging = (char *)(watched + model->watch_count);
    bool blurred = false;
    TRY(check_inputs(executable->graph, call, &blurred));
    for (size_t i = 0; i < inputs + model->output_count; i++) {
        const rush_value *value = ports[i].value;
        void *own = i < inputs             ? call->inputs[i]->data
                    : i < inputs + outputs ? call->outputs[i - inputs]->data
                                           : NULL;
        size_t staged = own ? staging_bytes(&ports[i]) : sizeof(float);
        bindings[i] = (PortBinding){name_text(ports[i].name), type_of(value).dtype, ports[i].shape,
                                    staged ? staging : own};
        if (staged && i < inputs)
            copy_to_device(value, own, staging);
        staging += staged;
    }
    TRY(session_run(executable->session, bindings, inputs, model->output_count));
    for (size_t i = 0; i < outputs; i++)
        if (staging_bytes(&ports[inputs + i]))
            copy_from_device(ports[inputs + i].value, bindings[inputs + i].data,
                             call->outputs[i]->data);
    return check_results(executable, call, watched, blurred);
}

static bool choose_layout(const rush_node *node, size_t input, const rush_settings *settings,
                          rush_layout *layout) {
    (void)settings;
    return is_op(node, "block_matmul") && block_weights_layout(node, input, layout);
}

static const rush_backend backend = {
    .size = sizeof backend,
    .name = "qnn",
    .flags = RUSH_COSTLY_BOUNDARY | RUSH_OPAQUE | RUSH_NARROWS_INT64 | RUSH_INTEGERS_ONLY |
             RUSH_AUDITED | RUSH_NARROWS_FLOATS,
    .ops = operator_names,
    .option_keys = option_keys,
#ifdef __x86_64__
    .notice = "qnn runs on Qualcomm's HTP emulator, so its times say nothing of an NPU's",
#endif
    .check = provider_start,
    .accept = accept_node,
    .layout = choose_layout,
    .compile = compile_partition,
    .load = load_partition,
    .unload = unload_partition,
    .describe = describe_partition,
    .plan = plan_partition,
    .discard = discard_plan,
    .run = run_partition,
    .admit = admit_node,
    .tolerance = tolerance_of,
};

KIT_PLUGIN(backend)
