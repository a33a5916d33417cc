#include "import/graph/inner_graphs.h"

#include "import/graph/nodes.h"
#include "import/graph/squeezes.h"

enum { MAX_NESTING = 32 };

/* Keywords, and dicts of them, hold only hints. */
static bool is_operand(const Call *c, size_t position) {
    const json_t *input = json_array_get(GET(c->node, "inputs"), position);
    return input && !*text_of(GET(input, "name")) && !GET(input, "arg", "as_string_to_argument");
}

Items items_from(Call *c, size_t first) {
    Items all = {0};
    for (size_t i = first; is_operand(c, i); i++)
        for (size_t j = 0; j < argument_count(node_argument(c->node, i)); j++)
            BUILDER_PUSH(c->b, all.items, all.count, argument_item(node_argument(c->node, i), j));
    return all;
}

bool open_inner(Call *c, Builder *b, size_t position, size_t input_count, Scope *inner) {
    *inner = (Scope){.b = b,
                     .custom_ops = c->scope->custom_ops,
                     .problems = c->scope->problems,
                     .modules = c->scope->modules,
                     .outer = b == c->b ? c->scope : NULL,
                     .graph = GET(argument_item(node_argument(c->node, position), 0).json, "graph"),
                     .depth = c->scope->depth + 1};
    scope_open(inner);
    require(c, inner->depth <= MAX_NESTING, "graphs nest more than %d deep", MAX_NESTING);
    return require(c, json_array_size(GET(inner->graph, "inputs")) == input_count,
                   "its graph does not take its %zu operands", input_count);
}

bool is_passed(const Passed *operands, size_t i) {
    return i < operands->carried || !operands->values[i]->data;
}

Passed read_operands(Call *c, size_t first, size_t carried) {
    Items items = items_from(c, first);
    Passed operands = {builder_array(c->b, items.count, sizeof(Value *)), 0, carried};
    for (; operands.values && operands.count < items.count; operands.count++)
        operands.values[operands.count] = scope_value(c->scope, items.items[operands.count]);
    return operands;
}

Value **begin_graph(Call *c, Builder *b, const Passed *operands) {
    *b = (Builder){.arena = c->b->arena,
                   .graph = builder_array(c->b, 1, sizeof(Graph)),
                   .origin = c->b->origin};
    Value **values = builder_array(c->b, operands->count, sizeof(Value *));
    for (size_t i = 0; i < operands->count && !c->b->status; i++) {
        const Value *like = operands->values[i];
        values[i] = is_passed(operands, i)
                        ? build_input(b, like->dtype, like->shape, like->rank)
                        : build_constant(b, like->dtype, like->shape, like->rank, like->data);
    }
    return c->b->status ? NULL : values;
}

Graph *end_graph(Call *c, Builder *b) {
    if (b->status)
        builder_fail(c->b, b->status);
    else if (!c->b->status)
        graph_refresh(b->graph);
    return b->graph;
}

void call_graph(Call *c, Builder *b, size_t position, Inputs inputs, Value **outputs,
                size_t output_count) {
    Scope inner;
    if (open_inner(c, b, position, inputs.count, &inner)) {
        for (size_t i = 0; i < inputs.count; i++) {
            const char *name = listed_item(inner.graph, "inputs", i).name;
            Binding *binding = binding_new(b, inputs.values[i], scope_meta(&inner, name));
            if (binding)
                binding->memory->outside = true;
            scope_bind(&inner, name, binding);
        }
        size_t bound = inner.count;
        convert_nodes(&inner);
        for (size_t i = 0; i < bound; i++)
            require(c, !inner.bindings[i]->memory->written, "its graph writes to an operand");
    }
    for (size_t i = 0; i < output_count; i++) {
        Item item = listed_item(inner.graph, "outputs", i);
        squeezes_settle(b, scope_peek(&inner, item.name));
        outputs[i] = scope_value(&inner, item);
    }
    scope_close(&inner);
}

Graph *build_inner(Call *c, size_t position, const Passed *operands, size_t output_count) {
    Builder b;
    Value **outputs = builder_array(c->b, output_count, sizeof(Value *));
    Value **inputs = begin_graph(c, &b, operands);
    if (inputs)
        call_graph(c, &b, position, (Inputs){inputs, operands->count}, outputs, output_count);
    for (size_t i = 0; inputs && i < output_count; i++)
        build_output(&b, outputs[i]);
    return end_graph(c, &b);
}

Value *give_outputs(Call *c, const Op *op, Inputs inputs, Attrs attrs, size_t count) {
    Value **outputs = builder_array(c->b, count, sizeof(Value *));
    if (!outputs)
        return NULL;
    build_outputs(c->b, op, inputs, attrs, outputs, count);
    for (size_t i = 0; i < c->result_count; i++)
        give(c, i, outputs[count - c->result_count + i]);
    return NULL;
}

Inputs node_inputs(Call *c, Value *first, const Passed *operands) {
    Value **values = builder_array(c->b, operands->count + 1, sizeof(Value *));
    size_t count = 0;
    if (values && first)
        values[count++] = first;
    for (size_t i = 0; values && i < operands->count; i++)
        if (is_passed(operands, i))
            values[count++] = operands->values[i];
    return (Inputs){values, count};
}
