#include "ir/module.h"

Tensor state_initial(const State *state) {
    Tensor tensor = {.size = sizeof tensor,
                     .data = (void *)state->initial,
                     .dtype = state->quant ? state->storage : state->info.dtype,
                     .rank = state->info.rank};
    memcpy(tensor.shape, state->info.min_shape, sizeof tensor.shape);
    if (state->cache.rows) {
        tensor.dtype = RUSH_U8;
        tensor.rank = 1;
        tensor.shape[0] = cache_bytes(&state->cache);
    }
    return tensor;
}

bool state_set_cache(State *state, CacheAxes axes, Dtype storage) {
    const TensorInfo *info = &state->info;
    int64_t others[MAX_RANK], sizes[3] = {1, 0, 0};
    const int roles[] = {axes.head, axes.slot, axes.width};
    for (int axis = 0; axis < info->rank; axis++) {
        others[axis] = info->min_shape[axis];
        for (int i = 0; i < 3; i++)
            if (axis == roles[i]) {
                sizes[i] = others[axis];
                others[axis] = 1;
            }
    }
    CacheShape cache = {shape_elements(others, info->rank), sizes[0], sizes[1], sizes[2], storage};
    bool apart = axes.head != axes.slot && axes.head != axes.width && axes.slot != axes.width;
    if (!apart || !cache_is_valid(&cache) ||
        (info->dtype != RUSH_F32 && !dtype_is_half(info->dtype)))
        return false;
    state->cache = cache;
    state->cache_axes = axes;
    return true;
}

/* An input's range must pin every size that the graph takes for known. */
static bool describes(const TensorInfo *info, const Value *value, bool input) {
    bool fits = info->dtype == value->dtype && info->rank == value->rank;
    for (int axis = 0; fits && input && axis < value->rank; axis++)
        fits = value->shape[axis] == UNKNOWN || (info->min_shape[axis] == value->shape[axis] &&
                                                 info->max_shape[axis] == value->shape[axis]);
    return fits;
}

static bool same_types(const TensorInfo *a, const TensorInfo *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i].dtype != b[i].dtype || a[i].rank != b[i].rank)
            return false;
    return true;
}

static bool matches_other_sizes(const Module *module, const Method *method) {
    const Method *other = method > module->methods ? method - 1 : method;
    return strcmp(other->name, method->name) != 0 ||
           (other->input_count == method->input_count &&
            other->output_count == method->output_count &&
            same_types(other->inputs, method->inputs, method->input_count) &&
            same_types(other->outputs, method->outputs, method->output_count));
}

Status method_verify(const Module *module, const Method *method) {
    const Graph *graph = method->graph;
    if (!matches_other_sizes(module, method))
        return fail(RUSH_UNSUPPORTED, "the types or ranks of `%s` depend on its sizes",
                    method->name);
    bool fits = graph->input_count == method->input_count + method->state_count &&
                graph->output_count == method->output_count + method->update_count;
    for (size_t i = 0; fits && i < method->input_count; i++)
        fits = describes(&method->inputs[i], graph->inputs[i], true);
    for (size_t i = 0; fits && i < method->state_count; i++) {
        const State *state = &module->states[method->states[i]];
        Tensor first = state_initial(state);
        TensorInfo stored = {.dtype = first.dtype, .rank = first.rank};
        memcpy(stored.min_shape, first.shape, sizeof first.shape);
        memcpy(stored.max_shape, first.shape, sizeof first.shape);
        fits = describes(&stored, graph->inputs[method->input_count + i], true);
        for (size_t earlier = 0; earlier < i; earlier++)
            fits = fits && method->states[earlier] != method->states[i];
    }
    for (size_t i = 0; fits && i < method->output_count; i++)
        fits = describes(&method->outputs[i], graph->outputs[i], false);
    for (size_t i = 0; fits && i < method->update_count; i++) {
        const Value *old = graph->inputs[method->updates[i]];
        const Value *final = graph->outputs[method->output_count + i];
        fits = old->dtype == final->dtype && old->rank == final->rank;
        for (size_t earlier = 0; earlier < i; earlier++)
            fits = fits && method->updates[earlier] != method->updates[i];
    }
    return fits ? NULL
                : fail(RUSH_INVALID_FILE, "the signature of `%s` does not match its graph",
                       method->name);
}

Partition *module_partitions(const Module *module, const Graph *graph, size_t *count) {
    size_t first = 0;
    while (first < module->partition_count && module->partitions[first].graph != graph)
        first++;
    *count = 0;
    while (first + *count < module->partition_count &&
           module->partitions[first + *count].graph == graph)
        ++*count;
    return *count ? &module->partitions[first] : NULL;
}

size_t method_size_count(const Module *module, const Method *first) {
    const Method *next = first + 1;
    while (next < module->methods + module->method_count && strcmp(next->name, first->name) == 0)
        next++;
    return (size_t)(next - first);
}

Status append_sizes(Status status, const Method *method) {
    for (const TensorInfo *in = method->inputs; in < method->inputs + method->input_count; in++)
        status = status_append(status, "%s`%s` %s", in > method->inputs ? " and " : "", in->name,
                               shape_text(in->min_shape, in->rank).text);
    return status;
}

Status module_find_method(const Module *module, const char *name, const Method **method) {
    for (size_t i = 0; i < module->method_count; i++) {
        *method = &module->methods[i];
        if (name ? strcmp((*method)->name, name) == 0
                 : strcmp((*method)->name, "forward") == 0 ||
                       (i == 0 && method_size_count(module, *method) == module->method_count))
            return NULL;
    }
    Status status = fail(RUSH_INVALID_ARGUMENT, "the model has no method `%s`; it has",
                         name ? name : "forward");
    for (size_t i = 0; i < module->method_count;
         i += method_size_count(module, &module->methods[i]))
        status = status_append(status, "%s `%s`", i ? "," : "", module->methods[i].name);
    return status;
}

static Status each_graph(Graph *graph, Status (*visit)(void *, Graph *), void *user) {
    for (size_t i = 0; i < graph->node_count; i++) {
        Graph *inner;
        for (size_t k = 0; (inner = node_subgraph(graph->nodes[i], k)); k++)
            TRY(each_graph(inner, visit, user));
    }
    return visit(user, graph);
}

Status module_each_graph(const Module *module, Status (*visit)(void *user, Graph *graph),
                         void *user) {
    for (size_t i = 0; i < module->method_count; i++)
        TRY(each_graph(module->methods[i].graph, visit, user));
    return NULL;
}
