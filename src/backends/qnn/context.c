#include "context.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The cache is this, and then the context binary. It holds none of the ONNX model around that
 * binary, in which a file could name other files for ONNX Runtime to open. */
typedef struct Header {
    uint64_t seal; /* a hash of the rest, of the model, of the chip and of the version */
    char graph_name[120];
} Header;

static uint64_t seal_of(const Model *model, const rush_settings *settings, const void *cache,
                        size_t bytes) {
    size_t skipped = sizeof(uint64_t);
    uint64_t seal = XXH3_64bits(model->bytes.data, model->bytes.size);
    seal = XXH3_64bits_withSeed(provider_chip(settings), strlen(provider_chip(settings)), seal);
    seal = XXH3_64bits_withSeed(provider_version(), strlen(provider_version()), seal);
    return XXH3_64bits_withSeed((const char *)cache + skipped, bytes - skipped, seal);
}

bool context_is_current(const Model *model, const rush_settings *settings, const void *cache,
                        size_t bytes) {
    const Header *header = cache;
    return bytes > sizeof *header && memchr(header->graph_name, 0, sizeof header->graph_name) &&
           header->seal == seal_of(model, settings, cache, bytes);
}

static rush_status store(const Model *model, const rush_settings *settings, const Buffer *compiled,
                         Buffer *cache) {
    Buffer name = {0};
    buffer_add(cache, NULL, sizeof(Header));
    rush_status status = onnx_read_attribute(compiled, "partition_name", &name);
    if (!status)
        status = onnx_read_attribute(compiled, "ep_cache_context", cache);
    if (!status) {
        Header *header = (Header *)cache->data;
        strncpy(header->graph_name, name.data, sizeof header->graph_name - 1);
        header->seal = seal_of(model, settings, cache->data, cache->size);
    }
    buffer_release(&name);
    return status;
}

/* Qualcomm's messages name its own operators, if any, so each node is compiled alone until one
 * fails. Gives NULL, and leaves `message` alone, if only the whole does. */
static const rush_node *find_rejected(const rush_graph *graph, const rush_settings *settings,
                                      Buffer *message) {
    for (size_t i = 0; i < graph->node_count; i++) {
        Model model;
        Buffer compiled = {0}, rejection = {0};
        rush_status status = model_of_node(graph, graph->nodes[i], settings, &model);
        if (!status)
            status = provider_compile(&model.bytes, settings, FOR_BLAME, &compiled, &rejection);
        host->dismiss(status);
        model_release(&model);
        buffer_release(&compiled);
        if (rejection.size) {
            buffer_release(message);
            *message = rejection;
            return graph->nodes[i];
        }
    }
    return NULL;
}

rush_status context_compile(const rush_graph *graph, const Model *model,
                            const rush_settings *settings, Purpose purpose, Buffer *cache) {
    Buffer compiled = {0}, rejection = {0};
    rush_status status = provider_compile(&model->bytes, settings, purpose, &compiled, &rejection);
    if (!status && rejection.size) {
        const rush_node *node = find_rejected(graph, settings, &rejection);
        status = host->fail(RUSH_UNSUPPORTED, node ? node : graph->nodes[0],
                            "Qualcomm's compiler rejects %s: %s\nhelp: --exclude keeps a node off "
                            "the NPU",
                            node ? "this node" : "the partition that begins here", rejection.data);
    }
    if (!status)
        status = store(model, settings, &compiled, cache);
    buffer_release(&compiled);
    buffer_release(&rejection);
    return status;
}

rush_status context_open(const Model *model, const rush_settings *settings, const void *cache,
                         size_t bytes, Session **session) {
    const Header *header = cache;
    size_t count = model->input_count + model->output_count;
    Onnx onnx = {0};
    Name *names = onnx_allocate(&onnx, count * sizeof *names);
    for (size_t i = 0; names && i < count; i++)
        names[i] = model->ports[i].name;
    const Attribute *attributes = ATTRIBUTES(
        INT("embed_mode", 1), INT("main_context", 1), TEXT("source", "QNNExecutionProvider"),
        TEXT("partition_name", header->graph_name),
        BYTES("ep_cache_context", header + 1, bytes - sizeof *header));
    if (names)
        onnx_node(&onnx, &(OnnxNode){"com.microsoft.EPContext", header->graph_name, names,
                                     names + model->input_count, model->input_count,
                                     model->output_count, attributes});
    model_declare_ports(model, &onnx);
    Buffer wrapper = {0};
    rush_status status = onnx_serialize(&onnx, &wrapper);
    onnx_release(&onnx);
    if (!status)
        status = session_open(&wrapper, settings, session);
    buffer_release(&wrapper);
    return status;
}
