/* Cuts a graph into segments and has the backends load its partitions. */
#include "ops/ops.h"
#include "rewrite/channels_last.h"
#include "rewrite/masks.h"
#include "runtime/program.h"

static Status check_custom_op(const Registry *registry, const Node *node) {
    const char *name = rush_attr_text(node, "name");
    for (size_t i = 0; i < registry->custom_op_count; i++)
        if (strcmp(registry->custom_ops[i]->name, name) == 0)
            return NULL;
    return fail(RUSH_UNSUPPORTED, "this custom operator needs its plug-in; name it with --plugin");
}

/* The file's word that a backend takes a node is not enough. */
static Status check_nodes(const rush_program *program, const Unit *unit) {
    const Graph *graph = &unit->extract.graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        char reason[256] = "";
        if (!unit->backend->accept(node, &program->module.settings, reason, sizeof reason))
            return node_blame(fail(RUSH_UNSUPPORTED,
                                   "`%s` refuses a node that the file gives it: %s",
                                   unit->backend->name, reason),
                              node);
        if (node->op == &op_custom)
            TRY(node_blame(check_custom_op(&program->registry, node), node));
    }
    return NULL;
}

/* The input of the partition that `value` is, but for some replaced elements; else NULL. */
static Value *overwritten_input(Value *value) {
    bool replaced = false;
    for (; value->producer; value = value->producer->inputs[0]) {
        const Op *op = value->producer->op;
        if (!(op->flags & OP_OVERWRITES) && !op->view)
            return NULL;
        replaced = replaced || !op->view;
    }
    return replaced && !value->data ? value : NULL;
}

/* True if a result of the graph is the next value of an input: a method's update of its state, or
 * what a loop carries to its next turn. */
static bool succeeds(const Schedule *schedule, const Method *method, size_t result, size_t input) {
    const Graph *graph = schedule->graph;
    for (size_t k = 0; method && k < method->update_count; k++)
        if (graph->outputs[method->output_count + k]->id == result &&
            graph->inputs[method->updates[k]]->id == input)
            return true;
    for (size_t k = 0; schedule->is_loop_body && k < graph->output_count; k++)
        if (graph->outputs[k]->id == result && graph->inputs[k]->id == input)
            return true;
    return false;
}

/* Beside a cache, a small state is not written in place, so that a cancelled call loses neither. */
static bool waits_for_success(const Method *method, const Value *old, const Value *final) {
    enum { SMALL = 4 << 20 };
    const Op *op = final->producer->op;
    if (!method || op == &op_cache_write || op == &op_cache_reorder || BYTES(old) > SMALL)
        return false;
    const Graph *graph = method->graph;
    for (size_t i = method->output_count; i < graph->output_count; i++)
        if (graph->outputs[i]->producer && graph->outputs[i]->producer->op == &op_cache_write)
            return true;
    return false;
}

/* Pairs each final value with the input that it replaces, where nothing later reads the old one. */
static void pair_updates(const Schedule *schedule, const Method *method, Unit *unit) {
    const Graph *own = &unit->extract.graph;
    const size_t *sources = unit->extract.sources;
    for (size_t i = 0; i < own->output_count; i++) {
        Value *final = own->outputs[i], *old = overwritten_input(final);
        if (!old || !SAME_SHAPE(old, final) || old->dtype != final->dtype ||
            schedule->read_ends[sources[old->id]] > unit->partition->end)
            continue;
        if (succeeds(schedule, method, sources[final->id], sources[old->id]) &&
            !waits_for_success(method, old, final))
            final->overwrites = old;
    }
}

/* A constant of 4 bits is shorter than its dtype says, so its every reader must expect that. */
static Status check_bits(const Unit *unit, const rush_settings *settings) {
    const Graph *graph = &unit->extract.graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        for (size_t k = 0; k < node->input_count; k++) {
            const rush_layout *stored = node->inputs[k] ? node->inputs[k]->layout : NULL;
            rush_layout wish = {0};
            if (stored && stored->bits &&
                !(unit->backend->layout && unit->backend->layout(node, k, settings, &wish) &&
                  wish.bits == stored->bits))
                return node_blame(fail(RUSH_INVALID_FILE, "`%s` cannot read a %d-bit constant",
                                       unit->backend->name, stored->bits),
                                  node);
        }
    }
    return NULL;
}

static Status load_unit(rush_program *program, const Schedule *schedule, const Method *method,
                        Unit *unit) {
    const Partition *partition = unit->partition;
    TRY(registry_find(&program->registry, partition->backend, &unit->backend));
    while (program->registry.backends[unit->backend_index] != unit->backend)
        unit->backend_index++;
    TRY(graph_extract(&program->module.arena, schedule->graph, schedule->read_ends,
                      partition->first, partition->end, &unit->extract));
    TRY(check_nodes(program, unit));
    TRY(check_bits(unit, &program->module.settings));
    /* What a loop carries is kept on the host. */
    if ((unit->backend->flags & RUSH_UPDATES_IN_PLACE) &&
        (method || unit->backend->device == RUSH_HOST))
        pair_updates(schedule, method, unit);
    TRY(image_check_range(program->image, partition->cache)); /* a vendor may trust its own */
    TRY(unit->backend->load(&unit->extract.graph, &program->module.settings, partition->cache.data,
                            partition->cache.count, &unit->executable));
    unit->loaded = true;
    return NULL;
}

/* `keyed` holds, for each value, one past the index of the last segment that it is a key of. */
static Status find_keys(Arena *arena, const Schedule *schedule, Segment *segment, size_t *keyed) {
    for (size_t i = segment->first; i < segment->end; i++) {
        for (Operands it = {.node = schedule->graph->nodes[i]}; next_operand(&it);) {
            const Value *value = *it.slot;
            bool earlier = !value->producer || value->producer->index < segment->first;
            if (!earlier || (SHAPE_KNOWN(value) && !value->is_size) ||
                keyed[value->id] == schedule->segment_count)
                continue;
            keyed[value->id] = schedule->segment_count;
            if (!ARENA_PUSH(arena, segment->keys, segment->key_count, value->id))
                return out_of_memory();
        }
    }
    return NULL;
}

static Status add_segments(rush_program *program, Schedule *schedule, const Method *method) {
    Arena *arena = &program->module.arena;
    const Graph *graph = schedule->graph;
    size_t count, next = 0;
    const Partition *partitions = module_partitions(&program->module, graph, &count);
    Unit *units = program->units + (count ? partitions - program->module.partitions : 0);
    size_t *keyed = ARENA_NEW(arena, size_t, graph->value_count);
    if (!keyed)
        return out_of_memory();
    for (size_t first = 0, end = 0; first <= graph->node_count; first = ++end) {
        while (end < graph->node_count && !(graph->nodes[end]->op->flags & OP_DYNAMIC))
            end++;
        if (!ARENA_PUSH(arena, schedule->segments, schedule->segment_count,
                        (Segment){.first = first, .end = end, .units = units + next}))
            return out_of_memory();
        Segment *segment = &schedule->segments[schedule->segment_count - 1];
        TRY(find_keys(arena, schedule, segment, keyed));
        for (; next < count && partitions[next].end <= end; next++) {
            segment->unit_count++;
            units[next].partition = &partitions[next];
            TRY(load_unit(program, schedule, method, &units[next]));
        }
        for (size_t k = 0; end < graph->node_count && k < COUNT_OF(segment->inner); k++) {
            const Node *owner = graph->nodes[end];
            Graph *inner = node_subgraph(owner, k);
            bool loops = owner->op == &op_while && inner == rush_attr_find(owner, "body")->graph;
            if (inner)
                TRY(schedule_graph(program, inner, NULL, loops, &segment->inner[k]));
        }
    }
    return NULL;
}

/* Only a backend can read a constant in a blocked layout. */
static Status check_layouts(const Graph *graph) {
    bool blocked = false;
    for (size_t i = 0; i < graph->output_count; i++)
        blocked = blocked || graph->outputs[i]->layout;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op->flags & OP_DYNAMIC)
            for (Operands it = {.node = graph->nodes[i]}; next_operand(&it);)
                blocked = blocked || (*it.slot)->layout;
    return blocked ? fail(RUSH_INVALID_FILE, "a blocked constant is read outside a backend") : NULL;
}

/* A value that outlives its segment cannot stay inside a kernel. That parts convolutions that run
 * as one, and a residual sum or the next layer's smoothing from the product before it. */
static void expose_operands(const Node *node, Transparency transparent, size_t *read_ends) {
    bool residual =
        node_is_kind(node, &op_binary, "add") && !node->inputs[0]->data && !node->inputs[1]->data;
    bool smooths =
        node_is_kind(node, &op_binary, "mul") && node->inputs[1]->data && node->outputs[0]->quant;
    size_t count = residual ? 2 : node->op == &op_conv || smooths;
    if (transparent == SHOWS_EVERY_VALUE)
        count = node->input_count;
    for (size_t i = 0; i < count; i++)
        if (node->inputs[i] && node->inputs[i]->producer)
            read_ends[node->inputs[i]->id] = SIZE_MAX;
}

Status schedule_graph(rush_program *program, Graph *graph, const Method *method, bool is_loop_body,
                      const Schedule **result) {
    TRY(check_layouts(graph));
    tag_channels_last(graph);
    tag_masks(graph);
    Arena *arena = &program->module.arena;
    Schedule *schedule = ARENA_NEW(arena, Schedule, 1);
    size_t *output_of = ARENA_NEW(arena, size_t, graph->value_count);
    size_t *read_ends = graph_read_ends(arena, graph);
    if (!schedule || !output_of || !read_ends)
        return out_of_memory();
    for (size_t i = 0; i < graph->value_count; i++)
        output_of[i] = NONE;
    for (size_t i = graph->output_count; i-- > 0;)
        output_of[graph->outputs[i]->id] = i;
    for (size_t i = 0; program->transparent && i < graph->node_count; i++)
        expose_operands(graph->nodes[i], program->transparent, read_ends);
    *schedule = (Schedule){.index = program->schedule_count,
                           .graph = graph,
                           .is_loop_body = is_loop_body,
                           .read_ends = read_ends,
                           .output_of = output_of};
    if (!ARENA_PUSH(arena, program->schedules, program->schedule_count, schedule))
        return out_of_memory();
    *result = schedule;
    return add_segments(program, schedule, method);
}
