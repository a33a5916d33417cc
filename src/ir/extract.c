#include "ir/extract.h"

size_t *graph_read_ends(Arena *arena, const Graph *graph) {
    size_t *ends = ARENA_NEW(arena, size_t, graph->value_count);
    for (size_t i = 0; ends && i < graph->node_count; i++)
        if (!node_is_size(graph->nodes[i]))
            for (Operands it = {.node = graph->nodes[i]}; next_operand(&it);)
                ends[(*it.slot)->id] = i + 1;
    for (size_t i = 0; ends && i < graph->output_count; i++)
        ends[graph->outputs[i]->id] = SIZE_MAX;
    return ends;
}

static Value *copy_value(Arena *arena, Extract *extract, const Value *source) {
    size_t count = extract->graph.value_count;
    Value *copy = graph_add_value(arena, &extract->graph, source);
    if (!copy || !ARENA_PUSH(arena, extract->sources, count, source->id))
        return NULL;
    copy->data = source->is_size ? NULL : source->data;
    copy->layout = source->layout;
    copy->channels_last = source->channels_last;
    copy->is_size = source->is_size;
    copy->is_mask = source->is_mask;
    return copy;
}

static bool copy_node(Arena *arena, Extract *extract, Value **copies, const Node *source,
                      const size_t *read_ends, size_t end) {
    Graph *graph = &extract->graph;
    Node *node = node_copy(arena, source);
    if (!node)
        return false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        Value **copy = &copies[node->inputs[i]->id];
        if (!*copy) {
            *copy = copy_value(arena, extract, node->inputs[i]);
            if (!*copy ||
                (!(*copy)->data && !ARENA_PUSH(arena, graph->inputs, graph->input_count, *copy)))
                return false;
        }
        node->inputs[i] = *copy;
        (*copy)->use_count++;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        size_t id = node->outputs[i]->id;
        Value *copy = copies[id] = node->outputs[i] = copy_value(arena, extract, node->outputs[i]);
        if (!copy)
            return false;
        copy->producer = node;
        copy->use_count = read_ends[id] > end;
        if (copy->use_count && !ARENA_PUSH(arena, graph->outputs, graph->output_count, copy))
            return false;
    }
    node->index = graph->node_count;
    return ARENA_PUSH(arena, graph->nodes, graph->node_count, node);
}

Status graph_extract(Arena *arena, const Graph *graph, const size_t *read_ends, size_t first,
                     size_t end, Extract *extract) {
    *extract = (Extract){0};
    Arena temporary = {0};
    /* Clearing all of these would make a graph of many partitions quadratic. */
    Value **copies = arena_data(&temporary, graph->value_count * sizeof(Value *));
    bool copied = copies != NULL;
    for (size_t i = first; copied && i < end; i++)
        for (Operands it = {.node = graph->nodes[i]}; next_operand(&it);)
            copies[(*it.slot)->id] = NULL;
    for (size_t i = first; copied && i < end; i++)
        if (!node_is_size(graph->nodes[i]))
            copied = copy_node(arena, extract, copies, graph->nodes[i], read_ends, end);
    arena_release(&temporary);
    return copied ? NULL : out_of_memory();
}
