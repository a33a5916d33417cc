#include "compiler/expose.h"

#include "ir/extract.h"

typedef struct Exposure {
    Arena arena;
    const rush_backend *backend;
    Extract copy;
    rush_call call;
    void *executable, *session, *plan;
    bool loaded, opened, planned;
} Exposure;

static Status copy_partition(Exposure *e, const Graph *graph) {
    size_t *read_ends = ARENA_NEW(&e->arena, size_t, graph->value_count);
    if (!read_ends)
        return out_of_memory();
    for (size_t id = 0; id < graph->value_count; id++)
        read_ends[id] = graph->values[id]->use_count ? SIZE_MAX : 0;
    TRY(graph_extract(&e->arena, graph, read_ends, 0, graph->node_count, &e->copy));
    const Tensor **outputs = ARENA_NEW(&e->arena, const Tensor *, e->copy.graph.output_count);
    e->call.outputs = outputs;
    for (size_t i = 0; outputs && i < e->copy.graph.output_count; i++) {
        const Value *value = e->copy.graph.outputs[i];
        Tensor tensor = value_tensor(value, arena_data(&e->arena, BYTES(value)));
        if (!tensor.data || !(outputs[i] = arena_copy(&e->arena, &tensor, sizeof tensor)))
            return out_of_memory();
    }
    return outputs ? NULL : out_of_memory();
}

static Status run_copy(Exposure *e, const rush_settings *settings) {
    const rush_backend *backend = e->backend;
    TRY(backend->load(&e->copy.graph, settings, NULL, 0, &e->executable));
    e->loaded = true;
    if (backend->open) {
        TRY(backend->open(&e->session));
        e->opened = true;
    }
    size_t scratch_bytes = 0;
    TRY(backend->plan(e->executable, e->session, &e->copy.graph, 1, &e->plan, &scratch_bytes));
    e->planned = true;
    if (!(e->call.scratch = arena_data(&e->arena, scratch_bytes)))
        return out_of_memory();
    TRY(rush_pool_create(1, &e->call.pool));
    return backend->run(e->plan, &e->call);
}

Status run_exposed(const rush_backend *backend, const rush_settings *settings, const Graph *graph,
                   const Tensor *const *inputs, const rush_observer *observer) {
    static const int never = 0;
    Exposure e = {.backend = backend, .call = {.inputs = inputs, .cancelled = &never}};
    Status status = copy_partition(&e, graph);
    if (!status)
        status = run_copy(&e, settings);
    for (size_t i = 0; !status && i < e.copy.graph.output_count; i++) {
        const Value *value = graph->values[e.copy.sources[e.copy.graph.outputs[i]->id]];
        View dense = view_row_major(value->shape, value->rank);
        observer->value(observer->user, value, value->dtype, e.call.outputs[i]->data, &dense);
    }
    rush_pool_destroy(e.call.pool);
    if (e.planned)
        backend->discard(e.plan);
    if (e.opened)
        backend->close(e.session);
    if (e.loaded)
        backend->unload(e.executable);
    arena_release(&e.arena);
    return status_prefix(status, "cannot look inside the partition on `%s`", backend->name);
}
