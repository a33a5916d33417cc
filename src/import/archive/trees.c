#include "import/archive/trees.h"

enum { MAX_NESTING = 64, MAX_PATH = 4096 };

typedef struct Walk {
    Arena *arena;
    const json_t *tuple_fields; /* of each named tuple, by its type */
    Leaves *leaves;
} Walk;

/* Adds to `node` the kind of PyTorch's `tree`, as the key of an empty list, and any keys. */
static Status open_container(const Walk *walk, const json_t *tree, json_t *node,
                             json_t **children) {
    const char *text = text_of(GET(tree, "context"));
    json_t *fields = GET(walk->tuple_fields, text, "field_names"), *context;
    json_error_t error;
    TRY(json_parse(text, strlen(text), &context, &error));
    if (!context && json_error_code(&error) == json_error_numeric_overflow)
        return fail(RUSH_UNSUPPORTED, "a key among its inputs or outputs does not fit in int64");
    json_t *keys = fields                    ? fields
                   : json_is_object(context) ? GET(context, "dict_context")
                                             : context;
    if (json_is_array(json_array_get(context, 0))) /* a dataclass: fields, then those with None */
        keys = json_array_get(context, 0);
    bool keyed =
        json_is_array(keys) && json_array_size(keys) == json_array_size(GET(tree, "children_spec"));
    bool list = strcmp(text_of(GET(tree, "type")), "builtins.list") == 0;
    *children = json_array();
    bool failed = json_object_set_new(node,
                                      keyed && !fields ? "dict"
                                      : list           ? "list"
                                                       : "tuple",
                                      *children) ||
                  (keyed && json_object_set(node, "keys", keys));
    json_decref(context);
    return failed ? out_of_memory() : NULL;
}

/* NULL if memory ran out. */
static json_t *add_child(json_t *children) {
    json_t *child = json_object();
    return json_array_append_new(children, child) ? NULL : child;
}

/* Describes `tree` in the empty object `node`. `path` leads to it, and its last key starts at
 * `key`. Without a key, `key` is NULL. */
static Status walk_tree(const Walk *walk, const json_t *tree, json_t *node, const char *path,
                        const char *key, int depth) {
    if (!node || !path)
        return out_of_memory();
    if (depth > MAX_NESTING)
        return fail(RUSH_UNSUPPORTED, "its inputs or outputs nest more than %d deep", MAX_NESTING);
    if (strlen(path) > MAX_PATH)
        return fail(RUSH_UNSUPPORTED, "an input or output has a name of over %d bytes", MAX_PATH);
    if (!json_is_string(GET(tree, "type"))) {
        Leaf leaf = {path, key, node};
        bool kept = ARENA_PUSH(walk->arena, walk->leaves->items, walk->leaves->count, leaf);
        return kept ? NULL : out_of_memory();
    }
    json_t *children, *child;
    TRY(open_container(walk, tree, node, &children));
    const char *dot = *path ? "." : "";
    size_t i;
    json_array_foreach(GET(tree, "children_spec"), i, child) {
        const json_t *own = json_array_get(GET(node, "keys"), i);
        json_int_t position = json_is_integer(own) ? json_integer_value(own) : (json_int_t)i;
        char *longer = json_is_string(own)
                           ? arena_format(walk->arena, "%s%s%s", path, dot, text_of(own))
                           : arena_format(walk->arena, "%s%s%lld", path, dot, position);
        if (!longer)
            return out_of_memory();
        const char *last_key = key ? longer + (key - path) : NULL;
        if (json_is_string(own))
            last_key = longer + strlen(path) + strlen(dot);
        TRY(walk_tree(walk, child, add_child(children), longer, last_key, depth + 1));
    }
    return NULL;
}

/* Settles on names that are all different: the last key, else the path, else a number. */
static Status choose_names(Arena *arena, Leaves *leaves, const char *stem) {
    json_t *uses = json_object();
    bool complete = true;
    for (size_t i = 0; i < leaves->count; i++) {
        const char *key = leaves->items[i].name;
        json_int_t earlier = json_integer_value(json_object_get(uses, key));
        if (key && json_object_set_new(uses, key, json_integer(earlier + 1)))
            complete = false;
    }
    for (size_t i = 0; i < leaves->count && complete; i++) {
        Leaf *leaf = &leaves->items[i];
        if (json_integer_value(json_object_get(uses, leaf->name)) > 1)
            leaf->name = leaf->path;
        if (!leaf->name || !*leaf->name || json_is_true(json_object_get(uses, leaf->name)))
            leaf->name = arena_format(arena, "%s%zu", stem, i);
        complete = leaf->name && json_object_set_new(uses, leaf->name, json_true()) == 0;
    }
    json_decref(uses);
    return complete ? NULL : out_of_memory();
}

/* The inputs' tree is a pair: the positional arguments, and a dict of the keywords. */
static Status walk_inputs(const Walk *walk, const json_t *tree, const json_t *names,
                          json_t *structure) {
    const json_t *pair = GET(tree, "children_spec"), *argument;
    json_t *arguments = json_pack("{s[] s[]}", "tuple", "keys");
    if (json_object_set_new(structure, "arguments", arguments) ||
        json_object_set_new(structure, "keywords", json_object()))
        return out_of_memory();
    size_t i;
    json_array_foreach(GET(json_array_get(pair, 0), "children_spec"), i, argument) {
        const char *given = text_of(json_array_get(names, i));
        const char *name = *given ? arena_format(walk->arena, "%s", given)
                                  : arena_format(walk->arena, "input%zu", i);
        if (json_array_append_new(GET(arguments, "keys"), json_string(name)))
            return out_of_memory();
        TRY(walk_tree(walk, argument, add_child(GET(arguments, "tuple")), name, name, 0));
    }
    TRY(walk_tree(walk, json_array_get(pair, 1), GET(structure, "keywords"), "", NULL, 0));
    return choose_names(walk->arena, walk->leaves, "input");
}

static Status walk_outputs(const Walk *walk, const json_t *tree, json_t *structure) {
    if (json_object_set_new(structure, "result", json_object()))
        return out_of_memory();
    TRY(walk_tree(walk, tree, GET(structure, "result"), "", NULL, 0));
    return choose_names(walk->arena, walk->leaves, "output");
}

/* A spec is JSON within a string: [protocol, tree]. */
static Status parse_spec(const json_t *signature, const char *key, json_t **spec) {
    const char *text = text_of(GET(signature, key));
    TRY(json_parse(text, strlen(text), spec, NULL));
    return json_is_object(json_array_get(*spec, 1))
               ? NULL
               : fail(RUSH_INVALID_FILE, "its %s is damaged", key);
}

Status trees_read(Arena *arena, const json_t *model, json_t *structure, Leaves *inputs,
                  Leaves *outputs) {
    const json_t *module = GET(model, "graph_module"),
                 *fields = GET(module, "treespec_namedtuple_fields");
    const json_t *signature = GET(json_array_get(GET(module, "module_call_graph"), 0), "signature");
    json_t *in = NULL, *out = NULL;
    Status status = parse_spec(signature, "in_spec", &in);
    if (!status)
        status = parse_spec(signature, "out_spec", &out);
    if (!status)
        status = walk_inputs(&(Walk){arena, fields, inputs}, json_array_get(in, 1),
                             GET(signature, "forward_arg_names"), structure);
    if (!status)
        status = walk_outputs(&(Walk){arena, fields, outputs}, json_array_get(out, 1), structure);
    json_decref(in);
    json_decref(out);
    return status;
}

Status leaves_fill(Leaves *leaves, Item item, size_t index, Leaf *leaf) {
    if (leaves->filled == leaves->count)
        return fail(RUSH_INVALID_FILE, "its graph has more inputs or outputs than its signature");
    *leaf = leaves->items[leaves->filled++];
    const char *kind = item.kind == ITEM_TENSOR ? "tensor" : "scalar";
    if (!item.name) /* JSON has no infinity or NaN, so the archive spells them out */
        kind = item.kind == ITEM_NUMBER && json_is_string(item.json) ? "float" : "constant";
    if (item.kind == ITEM_NUMBER && is_long_integer(item.json))
        kind = "int";
    bool literal = item.kind == ITEM_NUMBER || item.kind == ITEM_TEXT;
    json_t *value = item.name ? json_integer((json_int_t)index)
                    : literal ? json_deep_copy(item.json)
                              : json_null();
    return json_object_set_new(leaf->place, kind, value) ? out_of_memory() : NULL;
}
