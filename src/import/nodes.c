#include "import/nodes.h"

#include "import/aten/forms.h"

static bool is_complex(const Scope *scope, const json_t *argument) {
    for (size_t i = 0; i < argument_count(argument); i++) {
        Item item = argument_item(argument, i);
        if (dtype_is_complex(item.dtype) || meta_is_complex(scope_meta(scope, item.name)))
            return true;
    }
    return false;
}

static const Converter *find_converter(const Scope *scope, const json_t *node, const char *op) {
    for (const rush_custom_op *const *custom = scope->options->custom_ops; custom && *custom;
         custom++)
        if (strcmp((*custom)->name, op) == 0)
            return &custom_converter;
    bool complex = is_complex(scope, json_array_get(GET(node, "outputs"), 0));
    size_t i;
    const json_t *input;
    json_array_foreach(GET(node, "inputs"), i, input) {
        complex = complex || is_complex(scope, GET(input, "arg"));
    }
    const Converter *form = form_converter(op, complex);
    return form ? form : converter_row(op, complex);
}

/* Lists the node's results with their types. One of a type that is not supported is bound at once,
 * so that its readers give the same reason. False if memory ran out. */
static bool declare_results(Call *c) {
    const json_t *outputs = GET(c->node, "outputs"), *output;
    size_t i, count = 0;
    json_array_foreach(outputs, i, output) {
        count += argument_count(output);
    }
    Value *declared = ARENA_NEW(c->b->arena, Value, count + 1);
    c->results = ARENA_NEW(c->b->arena, Result, count + 1);
    if (!declared || !c->results)
        return false;
    declared[0].dtype = RUSH_F32;
    json_array_foreach(outputs, i, output) {
        for (size_t j = 0; j < argument_count(output); j++) {
            Item item = argument_item(output, j);
            Result *result = &c->results[c->result_count];
            Value *type = &declared[c->result_count++];
            result->name = item.name;
            type->dtype = item.dtype ? item.dtype : RUSH_F32;
            Status status =
                item.kind == ITEM_TENSOR ? meta_type(scope_meta(c->scope, item.name), type) : NULL;
            if (status)
                result->binding = binding_unreadable(c->b, status);
            if (result->binding)
                refuse(c, "%s", result->binding->problem);
        }
    }
    c->declared = declared;
    c->dtype = declared[0].dtype;
    return true;
}

/* Holds a result against the archive's word, and takes from that the sizes that it lacks. */
static void check_result(Call *c, size_t index) {
    Value *value = c->results[index].value;
    const Value *declared = &c->declared[index];
    if (!value) {
        require(c, !result_used(c, index), "its result %zu is not supported", index);
        return;
    }
    bool agrees = value->dtype == declared->dtype && value->rank == declared->rank;
    for (int i = 0; agrees && i < value->rank; i++)
        agrees = value->shape[i] == declared->shape[i] || value->shape[i] == UNKNOWN ||
                 declared->shape[i] == UNKNOWN;
    if (!require(c, agrees, "it gives %s %s where the archive declares %s %s",
                 rush_dtype_name(value->dtype), SHAPE_TEXT(value), rush_dtype_name(declared->dtype),
                 SHAPE_TEXT(declared)))
        return;
    for (int i = 0; i < value->rank && value->producer; i++)
        if (value->shape[i] == UNKNOWN)
            value->shape[i] = declared->shape[i];
}

/* The binding of the argument whose memory a result shares, or else NULL. */
static Binding *aliased(Call *c, size_t index) {
    const Result *result = &c->results[index];
    Item first = argument_item(arg_json(c, "0"), index); /* of a list, its own counterpart */
    if (c->copies || first.kind != ITEM_TENSOR || !(c->row->flags & (ALIASES | MAY_ALIAS)))
        return NULL;
    if ((c->row->flags & MAY_ALIAS) &&
        !meta_same_order(scope_meta(c->scope, first.name), scope_meta(c->scope, result->name)))
        return NULL;
    Binding *binding = scope_find(c->scope, first.name);
    return binding && binding_has_view(binding, result->value) ? binding : NULL;
}

static void run_converter(Call *c) {
    Builder *b = c->b;
    Value *first = c->row->convert(c);
    if (first)
        give(c, 0, first);
    for (size_t i = 0; i < c->result_count && !b->status; i++)
        if (c->results[i].name)
            check_result(c, i);

    for (size_t i = 0; i < c->result_count && !b->status; i++) {
        Result *result = &c->results[i];
        if (!result->value || result->binding)
            continue;
        Binding *source = aliased(c, i);
        result->binding = source
                              ? binding_alias(b, source, result->value)
                              : binding_new(b, result->value, scope_meta(c->scope, result->name));
    }
}

/* Records why a node failed, and gives its results values of their declared types, so that the
 * nodes after it can be judged too. */
static void go_past(Call *c) {
    Builder *b = c->b;
    b->status = problems_add(c->scope->problems, b->arena, b->origin, b->status);
    for (size_t i = 0; i < c->result_count && !b->status; i++) {
        Result *result = &c->results[i];
        if (result->binding && result->binding->problem)
            continue;
        Value *stand_in = graph_add_value(b->arena, b->graph, &c->declared[i]);
        if (stand_in)
            result->binding = binding_new(b, stand_in, scope_meta(c->scope, result->name));
        else
            builder_fail(b, out_of_memory());
    }
}

static void convert_node(Scope *scope, const json_t *node) {
    Builder *b = scope->b;
    Call c = {.b = b, .scope = scope, .node = node};
    b->origin = origin_of(b->arena, node);
    if (!b->origin || !declare_results(&c)) {
        builder_fail(b, out_of_memory());
        return;
    }
    c.row = find_converter(scope, node, b->origin->op);
    if (!c.row && rush_status_code(b->status) != RUSH_OUT_OF_MEMORY) {
        /* The first thing to fix, whatever else is wrong with the node. */
        rush_status_free(b->status);
        b->status = fail(RUSH_UNSUPPORTED, "no converter%s",
                         decomposing_helps(b->origin->op)
                             ? "; call run_decompositions() on the exported program to replace it"
                             : "");
    }
    if (c.row && !b->status)
        run_converter(&c);
    if (b->status)
        go_past(&c);
    for (size_t i = 0; i < c.result_count; i++)
        scope_bind(scope, c.results[i].name, c.results[i].binding);
}

void convert_nodes(Scope *scope) {
    const Origin *outer = scope->b->origin;
    scope->b->respell = complex_respell;
    const json_t *nodes = GET(scope->graph, "nodes");
    for (size_t i = 0; i < json_array_size(nodes) && !scope->b->status; i++)
        convert_node(scope, json_array_get(nodes, i));
    scope->b->origin = outer;
}
