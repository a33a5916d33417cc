#include "import/graph/nodes.h"

#include "import/archive/origins.h"
#include "import/formulas/float8.h"
#include "import/graph/forms.h"
#include "import/graph/misdeclared.h"
#include "import/graph/registry.h"
#include "import/graph/squeezes.h"
#include "import/scope/storage.h"

static bool is_complex(const Scope *scope, Item item) {
    return dtype_is_complex(item.dtype) || meta_is_complex(scope_meta(scope, item.name));
}

static bool is_float8(const Scope *scope, Item item) {
    return float8_of(scope_meta(scope, item.name)) != NULL;
}

/* True if the test holds of any operand or result. */
static bool involves(const Call *c, bool (*test)(const Scope *scope, Item item)) {
    for (int side = 0; side < 2; side++)
        for (ItemWalk at = {.list = GET(c->node, side ? "outputs" : "inputs")}; next_item(&at);)
            if (test(c->scope, at.item))
                return true;
    return false;
}

static const Converter *find_converter(Call *c, const char *op) {
    const Converter *row = sparse_converter(c);
    if (row || find_custom_op(c->scope, op))
        return row ? row : &custom_converter;
    bool complex = involves(c, is_complex);
    row = form_converter(op, complex);
    return row ? row : converter_row(op, complex);
}

/* `op` is one of the space-separated names, in any overload, in place or not. */
static bool is_among(const char *op, const char *names) {
    const char *own = starts_with(op, "aten.") ? op + strlen("aten.") : "";
    for (const char *name = names; *name; name += strspn(name, " ")) {
        size_t length = strcspn(name, " ");
        if (strncmp(own, name, length) == 0 &&
            (starts_with(own + length, ".") || starts_with(own + length, "_.")))
            return true;
        name += length;
    }
    return false;
}

/* True if the converter will not take the bits of a float8 tensor for numbers. */
static bool admits_float8(Call *c) {
    static const char names[] =
        "_assert_tensor_metadata sym_size sym_numel _to_copy clone copy lift_fresh_copy cat concat "
        "stack repeat tile repeat_interleave flip roll embedding index index_select gather where "
        "index_put index_copy slice_scatter select_scatter masked_fill fill full full_like zero "
        "new_full empty empty_like new_empty zeros zeros_like new_zeros _scaled_mm _scaled_mm_v2";
    const char *op = c->b->origin->op;
    if (c->row->flags & (ALIASES | MAY_ALIAS))
        return !is_among(op, "einsum");
    return starts_with(op, "higher_order.") ||
           (is_among(op, names) && !arg_bool(c, "accumulate", false));
}

/* Lists the node's results with their types. One of a type that is not supported is bound at once,
 * so that its readers give the same reason. False if memory ran out. */
static bool declare_results(Call *c) {
    const json_t *outputs = GET(c->node, "outputs");
    size_t count = 0;
    for (ItemWalk at = {.list = outputs}; next_item(&at);)
        count++;
    Value *declared = builder_array(c->b, count, sizeof *declared);
    c->results = builder_array(c->b, count, sizeof *c->results);
    if (!declared || !c->results)
        return false;
    declared[0].dtype = RUSH_F32;
    for (ItemWalk at = {.list = outputs}; next_item(&at);) {
        Item item = at.item;
        Result *result = &c->results[c->result_count];
        Value *type = &declared[c->result_count++];
        result->name = item.name;
        type->dtype = item.dtype ? item.dtype : RUSH_F32;
        Status status =
            item.kind == ITEM_TENSOR ? meta_type(scope_meta(c->scope, item.name), type) : NULL;
        if (status)
            result->binding = binding_unreadable(c->b, status);
        /* A converter may leave out a later one, such as attention's random state. */
        if (result->binding && (c->result_count == 1 || scope_reads(c->scope, item.name) ||
                                find_custom_op(c->scope, c->b->origin->op)))
            refuse(c, "%s", result->binding->problem);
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
    if (!require(c, types_agree(value, declared), "it gives %s %s where the archive declares %s %s",
                 rush_dtype_name(value->dtype), SHAPE_TEXT(value), rush_dtype_name(declared->dtype),
                 SHAPE_TEXT(declared)))
        return;
    for (int i = 0; i < value->rank && value->producer; i++)
        if (value->shape[i] == UNKNOWN)
            value->shape[i] = declared->shape[i];
}

/* The first tensor among the arguments, or of a list the result's own counterpart. */
static Item source_of(const Call *c, size_t index) {
    Item first = argument_item(arg_json(c, "0"), index);
    return first.kind == ITEM_TEXT ? argument_item(arg_json(c, "1"), index) : first;
}

static Binding *bind_result(Call *c, size_t index) {
    Value *value = c->results[index].value;
    const json_t *meta = result_meta(c, index);
    Item item = source_of(c, index);
    bool may_share =
        !c->copies && item.kind == ITEM_TENSOR && (c->row->flags & (ALIASES | MAY_ALIAS));
    Binding *source = may_share ? scope_find(c->scope, item.name) : NULL;
    if (!source || !binding_has_view(source, value))
        return binding_new(c->b, value, meta);
    /* run_decompositions() writes `view` for a `reshape`, which would copy at other strides. */
    source->memory->strides_matter |= strcmp(c->b->origin->op, "aten.view.default") == 0;
    if (c->row->flags & ALIASES)
        return binding_alias(c->b, source, value);
    return storage_share(c->scope, source, scope_meta(c->scope, item.name), value, meta,
                         c->row->flags & IF_DENSE);
}

static void run_converter(Call *c, bool is_misdeclared) {
    Builder *b = c->b;
    size_t first_node = b->graph->node_count;
    Value *first = c->row->convert(c);
    if (first)
        give(c, 0, first);
    if (is_misdeclared)
        misdeclared_correct(c, (Value *)c->declared);
    for (size_t i = 0; i < c->result_count && !b->status; i++)
        if (c->results[i].name)
            check_result(c, i);
    for (size_t i = 0; i < c->result_count && !b->status; i++)
        if (c->results[i].value && !c->results[i].binding)
            c->results[i].binding = bind_result(c, i);
    if (!b->status && !(c->row->flags & INLINES))
        squeezes_follow(c, first_node);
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
    b->origin = node_origin(b->arena, scope->modules, node);
    bool is_misdeclared = misdeclared_forget(scope, node);
    if (!b->origin || !declare_results(&c)) {
        builder_fail(b, out_of_memory());
        return;
    }
    c.row = find_converter(&c, b->origin->op);
    if (!c.row && rush_status_code(b->status) != RUSH_OUT_OF_MEMORY) {
        /* The first thing to fix, whatever else is wrong with the node. */
        rush_status_free(b->status);
        b->status = fail(RUSH_UNSUPPORTED, "no converter%s",
                         decomposing_helps(b->origin->op)
                             ? "; call run_decompositions() on the exported program to replace it"
                             : "");
    }
    if (c.row && !b->status)
        require(&c, !involves(&c, is_float8) || admits_float8(&c),
                "it does not compute in float8; cast to a wider float first");
    if (c.row && !b->status)
        run_converter(&c, is_misdeclared);
    if (b->status)
        go_past(&c);
    for (size_t i = 0; i < c.result_count; i++)
        scope_bind(scope, c.results[i].name, c.results[i].binding);
}

/* run_decompositions() orders the calls that have effects by passing a token through a wrapper.
 * Nodes are kept in order here anyway. NULL if memory ran out. */
static json_t *without_token(const json_t *node) {
    const json_t *inputs = GET(node, "inputs");
    json_t *inner =
        json_pack("{ss sO? sO? so? so?}", "target",
                  text_of(GET(json_array_get(inputs, 1), "arg", "as_operator")), "name",
                  GET(node, "name"), "metadata", GET(node, "metadata"), "inputs",
                  json_copy((json_t *)inputs), "outputs", json_copy(GET(node, "outputs")));
    json_array_remove(GET(inner, "inputs"), 0);
    json_array_remove(GET(inner, "inputs"), 0);
    json_array_remove(GET(inner, "outputs"), 0);
    return inner;
}

void convert_nodes(Scope *scope) {
    const Origin *outer = scope->b->origin;
    scope->b->respell = complex_respell;
    const json_t *nodes = GET(scope->graph, "nodes");
    for (size_t i = 0; i < json_array_size(nodes) && !scope->b->status; i++) {
        json_t *node = json_array_get(nodes, i);
        bool has_token =
            strcmp(text_of(GET(node, "target")), "torch.ops.higher_order.with_effects") == 0;
        node = has_token ? without_token(node) : json_incref(node);
        if (node)
            convert_node(scope, node);
        else
            builder_fail(scope->b, out_of_memory());
        json_decref(node);
    }
    scope->b->origin = outer;
}
