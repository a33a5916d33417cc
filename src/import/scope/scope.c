#include "import/scope/scope.h"

#include "import/graph/converter.h"
#include "import/scope/sharing.h"

/* ---- Names ---- */

static void note_reads(Scope *scope, const json_t *argument) {
    for (size_t i = 0; i < argument_count(argument); i++) {
        const char *name = argument_item(argument, i).name;
        if (name && json_object_set_new(scope->reads, name, json_true()))
            builder_fail(scope->b, out_of_memory());
    }
}

void scope_open(Scope *scope) {
    scope->reads = json_object();
    scope->names = json_object();
    size_t i, j;
    const json_t *node, *argument;
    json_array_foreach(GET(scope->graph, "nodes"), i, node) {
        json_array_foreach(GET(node, "inputs"), j, argument) {
            note_reads(scope, GET(argument, "arg"));
        }
    }
    json_array_foreach(GET(scope->graph, "outputs"), i, argument) {
        note_reads(scope, argument);
    }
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

Binding *scope_find(Scope *scope, const char *name) {
    const json_t *position = json_object_get(scope->names, name);
    Binding *binding = position ? scope->bindings[json_integer_value(position)] : NULL;
    if (binding && !binding->problem)
        return binding;
    builder_fail(scope->b, binding ? fail(RUSH_UNSUPPORTED, "%s", binding->problem)
                                   : fail(RUSH_INVALID_FILE, "the archive does not define '%s'",
                                          name ? name : ""));
    return NULL;
}

Binding *scope_peek(const Scope *scope, const char *name) {
    const json_t *position = json_object_get(scope->names, name);
    Binding *binding = position ? scope->bindings[json_integer_value(position)] : NULL;
    return binding && !binding->problem ? binding : NULL;
}

static Value *complex_constant(Builder *b, const json_t *number) {
    double parts[] = {real_of(GET(number, "real")), real_of(GET(number, "imag"))};
    const void *data = arena_copy(b->arena, parts, sizeof parts);
    return data ? build_constant(b, RUSH_C128, NULL, 0, data) : builder_fail(b, out_of_memory());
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

/* ---- Bindings ---- */

static void *keep(Builder *b, const void *item, size_t size) {
    void *copy = arena_copy(b->arena, item, size);
    if (!copy)
        builder_fail(b, out_of_memory());
    return copy;
}

Binding *binding_new(Builder *b, Value *value, const json_t *meta) {
    Memory *memory = keep(b, &(Memory){.value = value, .meta = meta}, sizeof(Memory));
    return memory ? binding_alias(b, &(Binding){.memory = memory}, value) : NULL;
}

Binding *binding_unreadable(Builder *b, Status reason) {
    const char *message = rush_status_message(reason);
    Binding binding = {.problem = keep(b, message, strlen(message) + 1)};
    rush_status_free(reason);
    return binding.problem ? keep(b, &binding, sizeof binding) : NULL;
}

Value *viewed(const Value *view) {
    const Node *node = view->producer;
    bool is_view = node && (node->op->view || node->op == &op_bitcast || is_sign_flip(node));
    return is_view ? node->inputs[0] : NULL;
}

bool binding_has_view(const Binding *binding, const Value *view) {
    while (view && view != binding->memory->value)
        view = viewed(view);
    return view != NULL;
}

Binding *binding_alias(Builder *b, const Binding *binding, Value *view) {
    Binding alias = {.memory = binding->memory, .base = binding->memory->value, .view = view};
    return keep(b, &alias, sizeof alias);
}

/* The same view of another tensor of the same shape. */
static Value *repeat_view(Builder *b, const Node *node, Value *x) {
    Value *inputs[] = {x, node->inputs[node->input_count - 1]}; /* the second is the signs */
    Value *view = build(b, node->op, (Inputs){inputs, node->input_count},
                        (Attrs){node->attrs, node->attr_count});
    if (!b->status) /* the first may have learned sizes from the archive */
        memcpy(view->shape, node->outputs[0]->shape, sizeof view->shape);
    return view;
}

/* The views that lead from `base` to `view`, taken of `x`. */
static Value *repeat_views(Builder *b, const Value *base, const Value *view, Value *x) {
    const Node **chain = NULL;
    size_t length = 0;
    for (; view != base; view = viewed(view))
        if (!ARENA_PUSH(b->arena, chain, length, view->producer))
            return builder_fail(b, out_of_memory());
    while (length > 0)
        x = repeat_view(b, chain[--length], x);
    return x;
}

Value *binding_read(Builder *b, Binding *binding) {
    if (binding && !b->status)
        sharing_pull(b, binding->memory);
    if (!binding || b->status)
        return &b->placeholder;
    if (binding->base == binding->memory->value)
        return binding->view;
    Value *view = repeat_views(b, binding->base, binding->view, binding->memory->value);
    if (!b->status) {
        binding->base = binding->memory->value;
        binding->view = view;
    }
    return view;
}

/* The input of a view node, after `value` is written to its output. */
static Value *write_through(Builder *b, const Node *node, Value *value) {
    Value *x = node->inputs[0];
    if (is_sign_flip(node))
        return repeat_view(b, node, value);
    if (node->op == &op_reshape)
        return build_reshape_as(b, value, x);
    if (node->op == &op_bitcast)
        return build(b, &op_bitcast, IN(value), ATTRS(A_INT("dtype", x->dtype)));
    if (node->op == &op_slice)
        return build(b, &op_slice_put, IN(x, value), (Attrs){node->attrs, node->attr_count});
    int64_t inverse[MAX_RANK] = {0};
    for (int i = 0; i < x->rank; i++)
        inverse[rush_attr_ints(node, "axes")[i]] = i;
    return build_permute(b, value, inverse);
}

/* `x`, after `value` is written to a view of it. The same view of the elements' positions says
 * where each goes. */
static Value *write_by_position(Builder *b, Value *x, const Value *view, Value *value) {
    Value *flat = build_flatten(b, x, 0, x->rank - 1);
    Value *positions = build_reshape_as(b, build_iota(b, size_of(b, flat, 0)), x);
    flat = build(b, &op_index_put, IN(flat, value, repeat_views(b, x, view, positions)), NO_ATTRS);
    return build_reshape_as(b, flat, x);
}

/* `base`, after `value` is written to a view of it. A view that may show an element twice cannot be
 * undone alone: the copy that was not written to would put the old value back. */
static Value *write_back(Builder *b, const Value *base, const Value *view, Value *value) {
    while (view != base) {
        Value *source = NULL;
        const Value *end = view;
        for (; end != base && end->producer->op->view; end = viewed(end)) {
            const Op *op = end->producer->op;
            if (op != &op_reshape && op != &op_slice && op != &op_permute)
                source = viewed(end);
        }
        if (source) {
            value = write_by_position(b, source, view, value);
            view = source;
        }
        const Value *stop = end == base ? end : viewed(end);
        for (; view != stop; view = viewed(view))
            value = write_through(b, view->producer, value);
    }
    return value;
}

static bool same_type(const Value *a, const Value *b) {
    bool same = a->dtype == b->dtype && a->rank == b->rank;
    for (int i = 0; same && i < a->rank; i++)
        same = a->shape[i] == b->shape[i] || a->shape[i] == UNKNOWN || b->shape[i] == UNKNOWN;
    return same;
}

void binding_store(Builder *b, Binding *binding, Value *value) {
    const Value *view = binding_read(b, binding);
    if (!b->status && !same_type(view, value))
        builder_fail(b, fail(RUSH_UNSUPPORTED, "it writes %s %s over a tensor that is %s %s",
                             rush_dtype_name(value->dtype), SHAPE_TEXT(value),
                             rush_dtype_name(view->dtype), SHAPE_TEXT(view)));
    if (b->status || value == view)
        return;
    value = write_back(b, binding->base, view, value);
    if (b->status)
        return;
    for (int i = 0; i < value->rank; i++)
        if (value->shape[i] == UNKNOWN)
            value->shape[i] = binding->base->shape[i];
    binding->memory->value = value;
    binding->memory->written = true;
}

void binding_write(Builder *b, Binding *binding, Value *value) {
    if (value == binding_read(b, binding))
        return;
    binding_store(b, binding, value);
    if (!b->status)
        sharing_push(b, binding->memory);
}
