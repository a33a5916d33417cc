#include "quant/runner.h"

#include "runtime/runtime.h"

static Graph *copy_graph(Arena *arena, const Graph *source);

static bool copy_list(Arena *arena, const Graph *graph, Value ***copy, Value *const *source,
                      size_t count) {
    *copy = NULL;
    for (size_t done = 0; done < count;)
        if (!ARENA_PUSH(arena, *copy, done, source[done] ? graph->values[source[done]->id] : NULL))
            return false;
    return true;
}

static bool copy_node(Arena *arena, Graph *graph, const Node *source) {
    Node *node = node_copy(arena, source);
    if (!node)
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        node->inputs[i] = node->inputs[i] ? graph->values[node->inputs[i]->id] : NULL;
    for (size_t i = 0; i < node->output_count; i++)
        node->outputs[i] = graph->values[node->outputs[i]->id];
    for (Attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
        if (attr->sizes && !copy_list(arena, graph, &attr->sizes, attr->sizes, attr->count))
            return false;
        if (attr->kind == RUSH_ATTR_GRAPH && !(attr->graph = copy_graph(arena, attr->graph)))
            return false;
    }
    return ARENA_PUSH(arena, graph->nodes, graph->node_count, node);
}

static Graph *copy_graph(Arena *arena, const Graph *source) {
    Graph *graph = ARENA_NEW(arena, Graph, 1);
    bool copied = graph != NULL;
    for (size_t i = 0; copied && i < source->value_count; i++) {
        Value *value = arena_copy(arena, source->values[i], sizeof *value);
        copied = value && ARENA_PUSH(arena, graph->values, graph->value_count, value);
    }
    for (size_t i = 0; copied && i < source->node_count; i++)
        copied = copy_node(arena, graph, source->nodes[i]);
    if (!copied || !copy_list(arena, graph, &graph->inputs, source->inputs, source->input_count) ||
        !copy_list(arena, graph, &graph->outputs, source->outputs, source->output_count))
        return NULL;
    graph->input_count = source->input_count;
    graph->output_count = source->output_count;
    graph_refresh(graph);
    return graph;
}

Status runner_copy(Runner *runner, const Module *module) {
    Module *copy = &runner->module;
    Arena *arena = &copy->arena;
    arena->mapping = module->arena.mapping;
    arena->mapping_bytes = module->arena.mapping_bytes;
    copy->settings = module->settings;
    copy->method_count = module->method_count;
    copy->state_count = module->state_count;
    copy->methods = arena_copy(arena, module->methods, module->method_count * sizeof(Method));
    copy->states = arena_copy(arena, module->states, module->state_count * sizeof(State));
    bool copied = copy->methods && copy->states;
    for (size_t i = 0; copied && i < copy->method_count; i++)
        copied = (copy->methods[i].graph = copy_graph(arena, module->methods[i].graph)) != NULL;
    return copied ? NULL : out_of_memory();
}

/* Probes may give each size other outputs, so each becomes a method of its own. */
static Status part_sizes(Module *module) {
    for (size_t i = 0, count; i < module->method_count; i += count) {
        Method *first = &module->methods[i];
        count = method_size_count(module, first);
        for (size_t k = 1; k < count; k++)
            if (!(first[k].name = arena_format(&module->arena, "%s, size %zu", first->name, k + 1)))
                return out_of_memory();
    }
    return NULL;
}

Status runner_open(Runner *runner, const Request *request, rush_pool *pool) {
    TRY(part_sizes(&runner->module));
    TRY(request->open(request->options->load, &runner->module, &runner->program));
    arena_release(&runner->module.arena);
    rush_context_options options = {sizeof options, .pool = pool};
    return rush_context_create(runner->program, &options, &runner->context);
}

Status runner_call(Runner *runner, size_t method_index, const Tensor *inputs) {
    const Method *method = &program_module(runner->program)->methods[method_index];
    arena_release(&runner->call);
    Tensor *given = arena_copy(&runner->call, inputs, method->input_count * sizeof *inputs);
    runner->outputs = ARENA_NEW(&runner->call, Tensor, method->output_count);
    if (!given || !runner->outputs)
        return out_of_memory();
    for (size_t i = 0; i < method->input_count; i++)
        if (method->inputs[i].written &&
            !(given[i].data = arena_copy(&runner->call, inputs[i].data, BYTES(&inputs[i]))))
            return out_of_memory();
    for (size_t i = 0; i < method->output_count; i++)
        runner->outputs[i].size = sizeof(Tensor);
    return rush_run(runner->context, method->name, given, method->input_count, runner->outputs,
                    method->output_count);
}

void runner_close(Runner *runner) {
    rush_context_destroy(runner->context);
    rush_program_close(runner->program);
    arena_release(&runner->module.arena);
    arena_release(&runner->call);
    *runner = (Runner){0};
}
