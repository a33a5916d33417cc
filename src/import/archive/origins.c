#include "import/archive/origins.h"

enum { MAX_PATH = 1024 };

json_t *module_paths(const json_t *model) {
    json_t *paths = json_object(), *entry;
    size_t i;
    json_array_foreach(GET(model, "graph_module", "module_call_graph"), i, entry) {
        if (json_object_set_new(paths, text_of(GET(entry, "fqn")), json_true())) {
            json_decref(paths);
            return NULL;
        }
    }
    return paths;
}

/* A module that is called from a method bound to its parent, as after `m.forward = m.fused`, is
 * recorded with its path from that parent, or with one through the method. */
static void enter_module(const json_t *modules, char path[MAX_PATH], const char *text, int length) {
    static const char through_method[] = ".__self__.";
    char own[MAX_PATH], joined[MAX_PATH];
    (void)snprintf(own, sizeof own, "%.*s", length, text);
    const char *rest = own;
    for (const char *found; (found = strstr(rest, through_method));)
        rest = found + strlen(through_method);
    size_t known = strlen(path);
    bool is_inside = starts_with(own, path) && (own[known] == '.' || !own[known]);
    bool is_relative = rest != own || (known && !is_inside);
    bool joins = is_relative &&
                 snprintf(joined, sizeof joined, "%s%s%s", path, known ? "." : "", rest) < MAX_PATH;
    /* A module may also call one that is not its child, such as a tied embedding. */
    if (joins && !json_object_get(modules, joined))
        joins = !json_object_get(modules, own);
    (void)snprintf(path, MAX_PATH, "%s", joins ? joined : own);
}

/* The module stack is "key,path,class" for each module from the outermost, joined by ';'. */
static const char *module_path(Arena *arena, const json_t *modules, const char *stack) {
    char path[MAX_PATH] = "";
    while (stack && (stack = strchr(stack, ','))) {
        stack++;
        enter_module(modules, path, stack, (int)strcspn(stack, ",;"));
        stack = strchr(stack, ';');
    }
    return arena_format(arena, "%s", path);
}

static bool is_torch_file(const char *path) {
    static const char *const marks[] = {"-packages/torch/", "/torch/nn/", "/torch/_",
                                        "<eval_with_key>"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(path, marks[i]))
            return true;
    return false;
}

/* The innermost frame of a Python traceback that is the model's own, as in "model.py:41". */
static const char *source_line(Arena *arena, const char *trace) {
    static const char opening[] = "File \"", middle[] = "\", line ";
    char found[MAX_PATH + 16] = "";
    for (const char *frame = trace; (frame = strstr(frame, opening));) {
        frame += strlen(opening);
        size_t length = strcspn(frame, "\"");
        if (length >= MAX_PATH || !starts_with(frame + length, middle))
            continue;
        char path[MAX_PATH] = "";
        for (size_t i = 0; i < length; i++)
            path[i] = (char)(frame[i] == '\\' ? '/' : frame[i]);
        const char *slash = strrchr(path, '/'), *line = frame + length + strlen(middle);
        size_t digits = strspn(line, "0123456789");
        if (!is_torch_file(path) && digits < 10)
            (void)snprintf(found, sizeof found, "%s:%.*s", slash ? slash + 1 : path, (int)digits,
                           line);
    }
    return arena_format(arena, "%s", found);
}

const Origin *node_origin(Arena *arena, const json_t *modules, const json_t *node) {
    static const char prefix[] = "torch.ops.";
    const char *op = text_of(GET(node, "target")), *name = text_of(GET(node, "name"));
    /* What run_decompositions() wraps around a custom operator that writes to its arguments. */
    if (starts_with(op, "torch.ops.higher_order.auto_functionalized"))
        op = text_of(GET(node_argument(node, 0), "as_operator"));
    Item first_result = listed_item(node, "outputs", 0);
    if (!*name && first_result.name) /* older archives do not name their nodes */
        name = first_result.name;
    Origin origin = {
        .node = arena_format(arena, "%s", name),
        .op = arena_format(arena, "%s", starts_with(op, prefix) ? op + strlen(prefix) : op),
        .module = module_path(arena, modules, text_of(GET(node, "metadata", "nn_module_stack"))),
        .source = source_line(arena, text_of(GET(node, "metadata", "stack_trace"))),
    };
    bool complete = origin.node && origin.op && origin.module && origin.source;
    return complete ? arena_copy(arena, &origin, sizeof origin) : NULL;
}
