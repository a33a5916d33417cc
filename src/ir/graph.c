#include "ir/graph.h"

Tensor value_tensor(const Value *value, const void *data) {
    Tensor tensor = {
        .size = sizeof tensor, .data = (void *)data, .dtype = value->dtype, .rank = value->rank};
    memcpy(tensor.shape, value->shape, sizeof tensor.shape);
    return tensor;
}

bool next_operand(Operands *it) {
    const Node *node = it->node;
    for (; it->list <= node->attr_count; it->list++, it->index = 0) {
        const Attr *attr = it->list ? &node->attrs[it->list - 1] : NULL;
        Value **slots = attr ? attr->sizes : node->inputs;
        size_t count = attr ? attr->count : node->input_count;
        while (slots && it->index < count) {
            it->slot = &slots[it->index++];
            if (*it->slot)
                return true;
        }
    }
    return false;
}

Graph *node_subgraph(const Node *node, size_t index) {
    for (size_t i = 0; i < node->attr_count; i++)
        if (node->attrs[i].kind == RUSH_ATTR_GRAPH && index-- == 0)
            return node->attrs[i].graph;
    return NULL;
}

bool node_is_size(const Node *node) {
    if (node->op->flags & (OP_DYNAMIC | OP_IMPURE))
        return false;
    if (node->op->flags & OP_SIZE)
        return true;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->rank > 0 || node->outputs[i]->quant)
            return false;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (input && !input->is_size && !(input->data && input->rank == 0))
            return false;
    }
    return true;
}

Value *graph_add_value(Arena *arena, Graph *graph, const Value *like) {
    Value *value = ARENA_NEW(arena, Value, 1);
    if (!value)
        return NULL;
    value->id = graph->value_count;
    value->dtype = like->dtype;
    value->rank = like->rank;
    value->quant = like->quant;
    memcpy(value->shape, like->shape, like->rank * sizeof *like->shape);
    return ARENA_PUSH(arena, graph->values, graph->value_count, value) ? value : NULL;
}

static void adopt_outputs(Node *node) {
    bool is_size = (node->op->flags & OP_SIZE) || node_is_size(node);
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->producer = node;
        node->outputs[i]->is_size = is_size;
    }
}

Status graph_add_node(Arena *arena, Graph *graph, Node *node) {
    if (graph->node_count == MAX_GRAPH_NODES)
        return fail(RUSH_UNSUPPORTED, "a graph has more than the limit of %d nodes",
                    MAX_GRAPH_NODES);
    node->index = graph->node_count;
    node->op_name = node->op->name;
    adopt_outputs(node);
    return ARENA_PUSH(arena, graph->nodes, graph->node_count, node) ? NULL : out_of_memory();
}

static Attr default_attr(const AttrSpec *spec) {
    static const int64_t zero_int = 0;
    static const double zero_real = 0;
    Attr attr = {.name = spec->name, .kind = attr_storage(spec->type)};
    attr.count = spec->type == ATTR_INT || spec->type == ATTR_SIZE || spec->type == ATTR_REAL;
    if (attr.kind == RUSH_ATTR_INTS)
        attr.ints = &zero_int;
    else if (attr.kind == RUSH_ATTR_REALS)
        attr.reals = &zero_real;
    else if (attr.kind == RUSH_ATTR_TEXT)
        attr.text = "";
    return attr;
}

static bool copy_attr(Arena *arena, Attr *to, const Attr *from) {
    to->kind = from->kind;
    to->count = from->count;
    if (from->sizes && !(to->sizes = arena_copy(arena, from->sizes, to->count * sizeof(Value *))))
        return false;
    if (from->kind == RUSH_ATTR_INTS)
        return (to->ints = arena_copy(arena, from->ints, to->count * sizeof(int64_t)));
    if (from->kind == RUSH_ATTR_REALS)
        return (to->reals = arena_copy(arena, from->reals, to->count * sizeof(double)));
    if (from->kind == RUSH_ATTR_TEXT)
        return (to->text = arena_copy(arena, from->text, strlen(from->text) + 1));
    to->graph = from->graph;
    return true;
}

Status node_set_attrs(Arena *arena, Node *node, const Attr *given, size_t count) {
    const AttrSpec *specs = node->op->attrs;
    node->attr_count = 0;
    while (specs && specs[node->attr_count].name)
        node->attr_count++;
    node->attrs = ARENA_NEW(arena, Attr, node->attr_count);
    if (!node->attrs)
        return out_of_memory();
    for (size_t i = 0; i < node->attr_count; i++)
        node->attrs[i] = default_attr(&specs[i]);
    for (size_t i = 0; i < count; i++) {
        Attr *attr = (Attr *)rush_attr_find(node, given[i].name);
        if (!attr)
            return fail(RUSH_UNSUPPORTED, "%s has no attribute `%s`", node->op->name,
                        given[i].name);
        *attr = (Attr){.name = attr->name};
        if (!copy_attr(arena, attr, &given[i]))
            return out_of_memory();
    }
    return NULL;
}

Node *node_copy(Arena *arena, const Node *node) {
    Node *copy = arena_copy(arena, node, sizeof *node);
    if (!copy)
        return NULL;
    copy->inputs = arena_copy(arena, node->inputs, node->input_count * sizeof(Value *));
    copy->outputs = arena_copy(arena, node->outputs, node->output_count * sizeof(Value *));
    copy->attrs = arena_copy(arena, node->attrs, node->attr_count * sizeof(Attr));
    return copy->inputs && copy->outputs && copy->attrs ? copy : NULL;
}

void graph_refresh(Graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++)
        graph->values[i]->use_count = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        Node *node = graph->nodes[i];
        node->index = i;
        adopt_outputs(node);
        for (Operands it = {.node = node}; next_operand(&it);)
            (*it.slot)->use_count++;
    }
    for (size_t i = 0; i < graph->output_count; i++)
        graph->outputs[i]->use_count++;
}

static bool is_listed(const char *word, const char *list) {
    size_t length = strlen(word);
    for (const char *at = strstr(list, word); length && at; at = strstr(at + 1, word))
        if ((at == list || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

static bool has(const Node *node, uint32_t inputs, unsigned traits) {
    const Op *op = node->op;
    if ((op->view && traits & (TRAIT_PICKS | TRAIT_LIGHT)) ||
        (op->flags & OP_ELEMENTWISE && traits & TRAIT_LIGHT))
        return true;
    for (const TraitSpec *spec = op->traits; spec && spec->traits; spec++)
        if (spec->traits & traits && (!spec->inputs || spec->inputs & inputs) &&
            (!spec->kinds || is_listed(rush_attr_text(node, "kind"), spec->kinds)) &&
            (!spec->with || rush_attr_int(node, spec->with)) &&
            (!spec->without || !rush_attr_int(node, spec->without)))
            return true;
    return false;
}

bool node_has(const Node *node, unsigned traits) {
    return has(node, UINT32_MAX, traits);
}

bool input_has(const Node *node, size_t input, unsigned traits) {
    return has(node, input < 32 ? 1U << input : 0, traits);
}
