#include "ir/extract.h"
#include "ir/layout.h"
#include "passes/passes.h"
#include "rewrite/channels_last.h"
#include "rewrite/masks.h"

static const rush_backend *backend_of(const Placement *placement, const Partition *partition) {
    size_t rank = 0;
    while (strcmp(placement->backends[rank]->name, partition->backend) != 0)
        rank++;
    return placement->backends[rank];
}

/* What the readers of one constant have asked for. */
typedef struct Wish {
    const Layout *layout;
    size_t votes;
} Wish;

static Status collect_wishes(const Placement *placement, const rush_backend *backend,
                             const Extract *extract, Wish *wishes) {
    Module *module = placement->module;
    for (size_t i = 0; i < extract->graph.node_count; i++) {
        const Node *node = extract->graph.nodes[i];
        for (size_t k = 0; k < node->input_count; k++) {
            const Value *input = node->inputs[k];
            Layout layout = {0};
            if (!input || !input->data || input->rank == 0 ||
                !backend->layout(node, k, &module->settings, &layout) ||
                !layout_fits(&layout, input))
                continue;
            Wish *wish = &wishes[extract->sources[input->id]];
            if (!wish->layout &&
                !(wish->layout = arena_copy(&module->arena, &layout, sizeof layout)))
                return out_of_memory();
            wish->votes += layout_equal(wish->layout, &layout);
        }
    }
    return NULL;
}

static Status derive_cache(Module *module, const rush_backend *backend, const Graph *graph,
                           Partition *partition) {
    void *cache = NULL;
    size_t bytes = 0;
    TRY(backend->compile(graph, &module->settings, &cache, &bytes));
    partition->cache = (Bytes){arena_copy(&module->arena, cache, bytes), bytes};
    memory_release(cache);
    return partition->cache.data ? NULL : out_of_memory();
}

static Status prepare(const Placement *placement, Graph *graph, Arena *arena) {
    tag_channels_last(graph);
    tag_masks(graph);
    size_t count;
    Partition *partitions = module_partitions(placement->module, graph, &count);
    size_t *read_ends = graph_read_ends(arena, graph);
    Wish *wishes = ARENA_NEW(arena, Wish, graph->value_count);
    if (!read_ends || !wishes)
        return out_of_memory();
    for (size_t i = 0; i < count; i++) {
        const rush_backend *backend = backend_of(placement, &partitions[i]);
        Extract extract;
        TRY(graph_extract(arena, graph, read_ends, partitions[i].first, partitions[i].end,
                          &extract));
        if (backend->compile)
            TRY(derive_cache(placement->module, backend, &extract.graph, &partitions[i]));
        if (backend->layout)
            TRY(collect_wishes(placement, backend, &extract, wishes));
    }
    for (size_t i = 0; i < graph->value_count; i++)
        if (wishes[i].votes == graph->values[i]->use_count)
            graph->values[i]->layout = wishes[i].layout;
    return NULL;
}

Status prepare_backends(const Placement *placement, Graph *graph) {
    Arena arena = {0};
    Status status = prepare(placement, graph, &arena);
    arena_release(&arena);
    return status;
}
