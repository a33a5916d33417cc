#include "import/scope/scope.h"

#include "ops/build.h"

static void note_reads(Scope *scope, const json_t *list) {
    for (ItemWalk at = {.list = list}; next_item(&at);)
        if (at.item.name && json_object_set_new(scope->reads, at.item.name, json_true()))
            builder_fail(scope->b, out_of_memory());
}

void scope_open(Scope *scope) {
    scope->reads = json_object();
    scope->names = json_object();
    const json_t *nodes = GET(scope->graph, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        note_reads(scope, GET(json_array_get(nodes, i), "inputs"));
    note_reads(scope, GET(scope->graph, "outputs"));
}

void scope_close(Scope *scope) {
    json_decref(scope->reads);
    json_decref(scope->names);
}

bool scope_reads(const Scope *scope, const char *name) {
    return json_object_get(scope->reads, name) != NULL;
}

const json_t *scope_meta(const Scope *scope, const char *name) {
    return json_object_get(GET(scope->graph, "tensor_values"), name);
}

void scope_bind(Scope *scope, const char *name, Binding *binding) {
    if (!name || !binding)
        return;
    if (!ARENA_PUSH(scope->b->arena, scope->bindings, scope->count, binding) ||
        json_object_set_new(scope->names, name, json_integer((json_int_t)scope->count - 1)))
        builder_fail(scope->b, out_of_memory());
}

Binding *scope_lookup(const Scope *scope, const char *name) {
    const json_t *position = json_object_get(scope->names, name);
    return position ? scope->bindings[json_integer_value(position)] : NULL;
}

Binding *scope_find(Scope *scope, const char *name) {
    Binding *binding = scope_lookup(scope, name);
    if (binding && !binding->problem)
        return binding;
    builder_fail(scope->b, binding ? fail(RUSH_UNSUPPORTED, "%s", binding->problem)
                                   : fail(RUSH_INVALID_FILE, "the archive does not define '%s'",
                                          name ? name : ""));
    return NULL;
}

Binding *scope_peek(const Scope *scope, const char *name) {
    Binding *binding = scope_lookup(scope, name);
    return binding && !binding->problem ? binding : NULL;
}

static Value *complex_constant(Builder *b, const json_t *number) {
    double parts[] = {real_of(GET(number, "real")), real_of(GET(number, "imag"))};
    return build_constant(b, RUSH_C128, NULL, 0, builder_copy(b, parts, sizeof parts));
}

Value *scope_value(Scope *scope, Item item) {
    Builder *b = scope->b;
    if (item.name)
        return binding_read(b, scope_find(scope, item.name));
    if (item.kind != ITEM_NUMBER)
        return builder_fail(b, fail(RUSH_UNSUPPORTED, "an argument is no tensor or number"));
    if (item.dtype == RUSH_C128)
        return complex_constant(b, item.json);
    if (is_long_integer(item.json))
        return build_real(b, RUSH_F64, real_of(item.json));
    if (item.dtype == RUSH_I64)
        return build_int(b, RUSH_I64, json_integer_value(item.json));
    return build_real(b, item.dtype, real_of(item.json));
}

const rush_custom_op *find_custom_op(const Scope *scope, const char *op) {
    for (const rush_custom_op *const *custom = scope->custom_ops; custom && *custom; custom++)
        if (strcmp((*custom)->name, op) == 0)
            return *custom;
    return NULL;
}
