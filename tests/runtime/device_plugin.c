/* A backend with a device of its own, for testing what the host does around one. It has `add` and
 * `mul` on float32 of one shape, and `slice_put` of a whole tensor's leading rows.
 *
 * Its memory is the host's, with every byte inverted: reading it without a copy gives nonsense. */
#include "rushlight_backend.h"

#include <stdio.h>

static const rush_host *host;

enum { MOST_BLOCKS = 256 };
typedef struct Device {
    struct {
        uintptr_t start, end;
    } blocks[MOST_BLOCKS];
} Device;

typedef struct Plan {
    const rush_graph *graph;
    Device *device;
} Plan;

static int64_t elements(const rush_value *value) {
    int64_t count = 1;
    for (int axis = 0; axis < value->rank; axis++)
        count *= value->shape[axis];
    return count;
}

static unsigned char mask_of(const Device *device, const void *memory) {
    for (size_t i = 0; i < MOST_BLOCKS; i++)
        if (device->blocks[i].start <= (uintptr_t)memory &&
            (uintptr_t)memory < device->blocks[i].end)
            return 0xff;
    return 0;
}

static rush_status device_copy(void *session, void *stream, void *to, const void *from,
                               size_t bytes) {
    (void)stream;
    unsigned char mask = mask_of(session, to) ^ mask_of(session, from);
    for (size_t i = 0; i < bytes; i++)
        ((unsigned char *)to)[i] = ((const unsigned char *)from)[i] ^ mask;
    return NULL;
}

static rush_status device_allocate(void *session, size_t bytes, void **memory) {
    Device *device = session;
    for (size_t i = 0; i < MOST_BLOCKS; i++) {
        if (device->blocks[i].start || !(*memory = host->allocate(bytes)))
            continue;
        device->blocks[i].start = (uintptr_t)*memory;
        device->blocks[i].end = (uintptr_t)*memory + bytes;
        return NULL;
    }
    return host->fail(RUSH_OUT_OF_MEMORY, NULL, "the device is full");
}

static void device_release(void *session, void *memory) {
    Device *device = session;
    for (size_t i = 0; i < MOST_BLOCKS; i++)
        if (device->blocks[i].start == (uintptr_t)memory)
            device->blocks[i].start = device->blocks[i].end = 0;
    host->release(memory);
}

static bool is(const rush_node *node, const char *op, const char *kind) {
    return strcmp(node->op_name, op) == 0 &&
           (!kind || strcmp(rush_attr_text(node, "kind"), kind) == 0);
}

static bool accept(const rush_node *node, const rush_settings *settings, char *reason,
                   size_t capacity) {
    (void)settings;
    snprintf(reason, capacity, "the toy has no such kernel");
    if (node->output_count != 1 || node->outputs[0]->dtype != RUSH_F32)
        return false;
    if (is(node, "slice_put", NULL))
        return rush_attr_int(node, "axis") == 0 && rush_attr_int(node, "start") == 0 &&
               rush_attr_int(node, "step") == 1 && node->inputs[0]->rank == node->inputs[1]->rank;
    return (is(node, "binary", "add") || is(node, "binary", "mul")) &&
           memcmp(node->inputs[0]->shape, node->inputs[1]->shape, sizeof node->inputs[0]->shape) ==
               0;
}

static rush_status load(const rush_graph *graph, const rush_settings *settings, const void *cache,
                        size_t cache_bytes, void **executable) {
    (void)graph, (void)settings, (void)cache, (void)cache_bytes;
    *executable = NULL;
    return NULL;
}

static void release(void *memory) {
    host->release(memory);
}

static rush_status open_device(void **session) {
    if (!(*session = host->allocate(sizeof(Device))))
        return host->fail(RUSH_OUT_OF_MEMORY, NULL, "out of memory");
    memset(*session, 0, sizeof(Device));
    return NULL;
}

/* Each value has a place in the scratch, in order of id. */
static float *place_of(const rush_graph *graph, void *scratch, size_t id) {
    int64_t offset = 0;
    for (size_t i = 0; i < id; i++)
        offset += elements(graph->values[i]);
    return (float *)scratch + offset;
}

static rush_status plan(void *executable, void *session, const rush_graph *graph, int threads,
                        void **result, size_t *scratch_bytes) {
    (void)executable, (void)threads;
    if (!(*result = host->allocate(sizeof(Plan))))
        return host->fail(RUSH_OUT_OF_MEMORY, NULL, "out of memory");
    *(Plan *)*result = (Plan){graph, session};
    *scratch_bytes = 0;
    for (size_t i = 0; i < graph->value_count; i++)
        *scratch_bytes += elements(graph->values[i]) * sizeof(float);
    return NULL;
}

static void compute(const rush_graph *graph, const rush_node *node, void *scratch) {
    const float *a = place_of(graph, scratch, node->inputs[0]->id);
    const float *b = place_of(graph, scratch, node->inputs[1]->id);
    float *y = place_of(graph, scratch, node->outputs[0]->id);
    for (int64_t i = 0; i < elements(node->outputs[0]); i++) {
        if (is(node, "slice_put", NULL))
            y[i] = i < elements(node->inputs[1]) ? b[i] : a[i];
        else
            y[i] = is(node, "binary", "add") ? a[i] + b[i] : a[i] * b[i];
    }
}

static rush_status run(void *opaque, rush_call *call) {
    const rush_graph *graph = ((Plan *)opaque)->graph;
    Device *device = ((Plan *)opaque)->device;
    for (size_t i = 0; i < graph->value_count; i++) {
        const void *data = graph->values[i]->data;
        for (size_t k = 0; k < graph->input_count; k++)
            data = graph->inputs[k]->id == i ? call->inputs[k]->data : data;
        if (data)
            device_copy(device, NULL, place_of(graph, call->scratch, i), data,
                        elements(graph->values[i]) * sizeof(float));
    }
    for (size_t i = 0; i < graph->node_count; i++)
        compute(graph, graph->nodes[i], call->scratch);
    for (size_t i = 0; i < graph->output_count; i++) {
        const rush_value *output = graph->outputs[i];
        call->overwrote = call->overwrote || output->overwrites;
        device_copy(device, NULL, call->outputs[i]->data,
                    place_of(graph, call->scratch, output->id), elements(output) * sizeof(float));
    }
    return NULL;
}

const rush_plugin *rush_plugin_open(const rush_host *given) {
    static const rush_backend toy = {
        .size = sizeof toy,
        .name = "toy",
        .flags = RUSH_UPDATES_IN_PLACE | RUSH_COSTLY_BOUNDARY,
        .accept = accept,
        .load = load,
        .unload = release,
        .open = open_device,
        .close = release,
        .plan = plan,
        .discard = release,
        .run = run,
        .device = RUSH_CUDA,
        .device_allocate = device_allocate,
        .device_release = device_release,
        .device_copy = device_copy,
    };
    static const rush_backend *const backends[] = {&toy, NULL};
    static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};
    host = given;
    return &plugin;
}
