#include "context.h"

#include "chips.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The cache is this, and then the context binary. It holds none of the ONNX model around that
 * binary, in which a file could name other files for ONNX Runtime to open. */
typedef struct CacheHeader {
    uint64_t seal; /* a hash of the rest, of the model and of the chip */
    char graph_name[120];
} CacheHeader;

static uint64_t seal_of(const Model *model, const rush_settings *settings, const void *cache,
                        size_t bytes) {
    size_t skipped = sizeof(uint64_t);
    uint64_t seal = XXH3_64bits(model->bytes.chars, model->bytes.length);
    const char *chip = chip_of(settings)->soc_model;
    seal = XXH3_64bits_withSeed(chip, strlen(chip), seal);
    return XXH3_64bits_withSeed((const char *)cache + skipped, bytes - skipped, seal);
}

bool context_is_current(const Model *model, const rush_settings *settings, const void *cache,
                        size_t bytes) {
    const CacheHeader *header = cache;
    return bytes > sizeof *header && memchr(header->graph_name, 0, sizeof header->graph_name) &&
           header->seal == seal_of(model, settings, cache, bytes);
}

static Status store(const Model *model, const rush_settings *settings, const Text *compiled,
                    Text *cache) {
    Text name = {0};
    text_add_bytes(cache, NULL, sizeof(CacheHeader));
    Status status = onnx_read_attribute(compiled, "partition_name", &name);
    if (!status)
        status = onnx_read_attribute(compiled, "ep_cache_context", cache);
    if (!status) {
        CacheHeader *header = (CacheHeader *)cache->chars;
        strncpy(header->graph_name, name.chars, sizeof header->graph_name - 1);
        header->seal = seal_of(model, settings, cache->chars, cache->length);
    }
    text_release(&name);
    return status;
}

/* Qualcomm's messages name its own operators, if any, so each node is compiled alone until one
 * fails. Gives NULL, and leaves `message` alone, if only the whole does. */
static const rush_node *find_rejected(const rush_graph *graph, const rush_settings *settings,
                                      Text *message) {
    for (size_t i = 0; i < graph->node_count; i++) {
        Model model;
        Text compiled = {0}, rejection = {0};
        Status status = model_of_node(graph, graph->nodes[i], settings, &model);
        if (!status)
            status = provider_compile(&model.bytes, settings, FOR_BLAME, &compiled, &rejection);
        rush_status_free(status);
        model_release(&model);
        text_release(&compiled);
        if (rejection.length) {
            text_release(message);
            *message = rejection;
            return graph->nodes[i];
        }
    }
    return NULL;
}

Status context_compile(const rush_graph *graph, const Model *model, const rush_settings *settings,
                       Purpose purpose, Text *cache) {
    Text compiled = {0}, rejection = {0};
    Status status = provider_compile(&model->bytes, settings, purpose, &compiled, &rejection);
    if (!status && rejection.length) {
        const rush_node *node = find_rejected(graph, settings, &rejection);
        status = host->fail(RUSH_UNSUPPORTED, node ? node : graph->nodes[0],
                            "Qualcomm's compiler rejects %s: %s\nhelp: --exclude keeps a node off "
                            "the NPU",
                            node ? "this node" : "the partition that begins here", rejection.chars);
    }
    if (!status)
        status = store(model, settings, &compiled, cache);
    text_release(&compiled);
    text_release(&rejection);
    return status;
}

Status context_open(const Model *model, const rush_settings *settings, const void *cache,
                    size_t bytes, HtpSession **session) {
    const CacheHeader *header = cache;
    size_t count = model->input_count + model->output_count;
    Onnx onnx = {0};
    Name *names = onnx_allocate(&onnx, count * sizeof *names);
    for (size_t i = 0; names && i < count; i++)
        names[i] = model->ports[i].name;
    const Attribute *attributes = ATTRIBUTES(
        INT("embed_mode", 1), INT("main_context", 1), TEXT("source", "QNNExecutionProvider"),
        TEXT("partition_name", header->graph_name),
        BLOB("ep_cache_context", header + 1, bytes - sizeof *header));
    if (names)
        onnx_node(&onnx, &(OnnxNode){"com.microsoft.EPContext", header->graph_name, names,
                                     names + model->input_count, model->input_count,
                                     model->output_count, attributes});
    model_declare_ports(model, &onnx);
    Text wrapper = {0};
    Status status = onnx_serialize(&onnx, &wrapper);
    onnx_release(&onnx);
    if (!status)
        status = session_open(&wrapper, settings, session);
    text_release(&wrapper);
    return status;
}
