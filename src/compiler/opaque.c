#include "compiler/opaque.h"

#include "ir/layout.h"
#include "ops/element.h"
#include "ops/ops.h"

static Status load(Copy *c, size_t node_count, const size_t *read_ends, Bytes cache) {
    static const int never = 0;
    const rush_backend *backend = c->backend;
    const Graph *graph = &c->extract.graph;
    TRY(graph_extract(&c->arena, c->graph, read_ends, 0, node_count, &c->extract));
    TRY(backend->load(graph, c->settings, cache.data, cache.count, &c->executable));
    c->loaded = true;
    if (backend->open) {
        TRY(backend->open(&c->session));
        c->opened = true;
    }
    size_t scratch_bytes = 0;
    TRY(backend->plan(c->executable, c->session, graph, 1, &c->plan, &scratch_bytes));
    c->planned = true;
    c->call.cancelled = &never;
    if (!(c->call.scratch = arena_data(&c->arena, scratch_bytes)))
        return out_of_memory();
    return rush_pool_create(1, &c->call.pool);
}

Status copy_open(Copy *c, size_t node_count, Bytes cache) {
    size_t *read_ends = graph_read_ends(&c->arena, c->graph);
    return read_ends ? load(c, node_count, read_ends, cache) : out_of_memory();
}

Status copy_open_exposed(Copy *c) {
    size_t *read_ends = ARENA_NEW(&c->arena, size_t, c->graph->value_count);
    if (!read_ends)
        return out_of_memory();
    for (size_t id = 0; id < c->graph->value_count; id++)
        read_ends[id] = c->graph->values[id]->use_count ? SIZE_MAX : 0;
    return load(c, c->graph->node_count, read_ends, (Bytes){0});
}

/* Tensors over the values' entries in `data`, which are first allocated if they are `made`. With
 * `sources`, the values are a copy's. NULL if memory ran out. */
static Tensor **tensors_of(Value *const *values, size_t count, const size_t *sources, bool made,
                           Arena *arena, const void **data) {
    Tensor **tensors = ARENA_NEW(arena, Tensor *, count);
    for (size_t i = 0; tensors && i < count; i++) {
        const Value *value = values[i];
        if (!value)
            continue;
        const void **slot = &data[sources ? sources[value->id] : value->id];
        if (made)
            *slot = arena_data(arena, BYTES(value));
        Tensor tensor =
            value_tensor(value, value->data ? constant_in_layout(value, NULL, arena) : *slot);
        if ((!tensor.data && ELEMENTS(value) > 0) ||
            !(tensors[i] = arena_copy(arena, &tensor, sizeof tensor)))
            return NULL;
    }
    return tensors;
}

Status copy_run(Copy *c, Arena *arena, const void **data) {
    const Graph *graph = &c->extract.graph;
    const size_t *sources = c->extract.sources;
    c->call.inputs = (const Tensor *const *)tensors_of(graph->inputs, graph->input_count, sources,
                                                       false, arena, data);
    c->call.outputs = (const Tensor *const *)tensors_of(graph->outputs, graph->output_count,
                                                        sources, true, arena, data);
    return c->call.inputs && c->call.outputs ? c->backend->run(c->plan, &c->call) : out_of_memory();
}

void copy_close(Copy *c) {
    rush_pool_destroy(c->call.pool);
    if (c->planned)
        c->backend->discard(c->plan);
    if (c->opened)
        c->backend->close(c->session);
    if (c->loaded)
        c->backend->unload(c->executable);
    arena_release(&c->arena);
}

Status replay_node(const Node *node, const rush_custom_op *const *custom_ops, Arena *arena,
                   const void **data) {
    Arena temporary = {0};
    Evaluation evaluation = {
        .in = (const Tensor *const *)tensors_of(node->inputs, node->input_count, NULL, false,
                                                &temporary, data),
        .out = tensors_of(node->outputs, node->output_count, NULL, true, arena, data),
        .arena = &temporary,
        .custom_ops = custom_ops};
    Status status =
        evaluation.in && evaluation.out ? node_evaluate(node, &evaluation) : out_of_memory();
    arena_release(&temporary);
    return status;
}

double steps_tolerated(const rush_backend *backend, const rush_settings *settings,
                       const Node *node) {
    return backend->tolerance ? backend->tolerance(node, settings) : 1;
}

const void *levelled(Arena *arena, const Value *value, const void *data) {
    void *copy = value->is_mask ? arena_copy(arena, data, BYTES(value)) : NULL;
    for (int64_t i = 0, count = ELEMENTS(value); copy && i < count; i++)
        if (load_real(copy, value->dtype, i) < -HALF_MAX / 2)
            store_real(copy, value->dtype, i, -HALF_MAX / 2);
    return value->is_mask ? copy : data;
}
