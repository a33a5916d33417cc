#include "import/trees.h"

enum { MAX_NESTING = 64, MAX_PATH = 4096 };

typedef struct Walk {
    Arena *arena;
    const json_t *tuple_fields; /* of each named tuple, by its type */
    Leaves *leaves;
} Walk;

/* Parses a node's `context` in place, and gives the list of its children's keys if it has one. */
static Status open_context(const Walk *walk, json_t *tree, const json_t **keys) {
    const char *text = text_of(GET(tree, "context"));
    json_t *fields = GET(walk->tuple_fields, text, "field_names"), *context;
    TRY(json_parse(text, strlen(text), &context, NULL));
    if ((context && json_object_set_new(tree, "context", context)) ||
        (fields && json_is_object(tree) && json_object_set(tree, "fields", fields)))
        return out_of_memory();

    if (json_is_array(json_array_get(context, 0))) /* a dataclass: fields, then those with None */
        *keys = json_array_get(context, 0);
    else
        *keys = fields ? fields : json_is_object(context) ? GET(context, "dict_context") : context;
    return NULL;
}

/* `path` leads to `tree`, and its last key starts at `key`. Without a key, `key` is NULL. */
static Status walk_tree(const Walk *walk, json_t *tree, const char *path, const char *key,
                        int depth) {
    if (!path)
        return out_of_memory();
    if (depth > MAX_NESTING)
        return fail(RUSH_UNSUPPORTED, "its inputs or outputs nest more than %d deep", MAX_NESTING);
    if (strlen(path) > MAX_PATH)
        return fail(RUSH_UNSUPPORTED, "an input or output has a name of over %d bytes", MAX_PATH);
    if (!json_is_string(GET(tree, "type"))) {
        Leaf leaf = {path, key};
        bool kept = ARENA_PUSH(walk->arena, walk->leaves->items, walk->leaves->count, leaf);
        return kept ? NULL : out_of_memory();
    }
    const json_t *keys;
    TRY(open_context(walk, tree, &keys));
    const char *dot = *path ? "." : "";
    size_t i;
    json_t *child;
    json_array_foreach(GET(tree, "children_spec"), i, child) {
        const json_t *own = json_array_get(keys, i);
        json_int_t position = json_is_integer(own) ? json_integer_value(own) : (json_int_t)i;
        char *longer = json_is_string(own)
                           ? arena_format(walk->arena, "%s%s%s", path, dot, text_of(own))
                           : arena_format(walk->arena, "%s%s%lld", path, dot, position);
        if (!longer)
            return out_of_memory();
        const char *last_key = key ? longer + (key - path) : NULL;
        if (json_is_string(own))
            last_key = longer + strlen(path) + strlen(dot);
        TRY(walk_tree(walk, child, longer, last_key, depth + 1));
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

/* A spec is JSON within a string: [protocol, tree]. `structure` owns the result. */
static Status parse_spec(const json_t *signature, const char *key, json_t *structure,
                         json_t **tree) {
    const char *text = text_of(GET(signature, key));
    json_t *spec;
    TRY(json_parse(text, strlen(text), &spec, NULL));
    *tree = json_array_get(spec, 1);
    Status status = NULL;
    if (!json_is_object(*tree))
        status = fail(RUSH_INVALID_FILE, "its %s is damaged", key);
    else if (json_object_set(structure, key, *tree))
        status = out_of_memory();
    json_decref(spec);
    return status;
}

Status trees_read(Arena *arena, const json_t *model, json_t *structure, Leaves *inputs,
                  Leaves *outputs) {
    const json_t *module = GET(model, "graph_module");
    const json_t *signature = GET(json_array_get(GET(module, "module_call_graph"), 0), "signature");
    json_t *in_tree, *out_tree, *arg_names = GET(signature, "forward_arg_names"), *argument;
    TRY(parse_spec(signature, "in_spec", structure, &in_tree));
    TRY(parse_spec(signature, "out_spec", structure, &out_tree));
    if (json_object_set_new(structure, "arg_names",
                            json_is_array(arg_names) ? json_incref(arg_names) : json_array()))
        return out_of_memory();

    /* The inputs' tree is a pair: the positional arguments, and a dict of the keywords. */
    Walk walk = {arena, GET(module, "treespec_namedtuple_fields"), inputs};
    json_t *positional = json_array_get(GET(in_tree, "children_spec"), 0);
    json_t *keywords = json_array_get(GET(in_tree, "children_spec"), 1);
    const json_t *no_keys;
    TRY(open_context(&walk, in_tree, &no_keys));
    TRY(open_context(&walk, positional, &no_keys));
    size_t i;
    json_array_foreach(GET(positional, "children_spec"), i, argument) {
        const char *given = text_of(json_array_get(arg_names, i));
        const char *name =
            *given ? arena_format(arena, "%s", given) : arena_format(arena, "input%zu", i);
        TRY(walk_tree(&walk, argument, name, name, 0));
    }
    TRY(walk_tree(&walk, keywords, "", NULL, 0));
    TRY(choose_names(arena, inputs, "input"));

    walk.leaves = outputs;
    TRY(walk_tree(&walk, out_tree, "", NULL, 0));
    return choose_names(arena, outputs, "output");
}
