/* Export traces as if no tensor had a size of 0 or 1, and writes that down, though the graph is as
 * good for those sizes. Such terms are let through. Every other one stands for a branch that was
 * taken, and is checked. */
#include "import/method/guards.h"

#include "import/sizes/size_set.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_NAME = 64 };

typedef struct Guards {
    Scope *scope;
    Builder *b;
    size_t input_count;
    UserInput *inputs;
    SizeSet sizes;
    bool marks_sizes; /* the integers that are resolved now */
} Guards;

/* ---- What a guard speaks of ---- */

/* Equal as export's names are made: in lower case, with '_' for anything else. */
static bool same_name(const char *name, const char *path, size_t length) {
    for (size_t i = 0; i < length; i++) {
        unsigned char a = (unsigned char)name[i], b = (unsigned char)path[i];
        if (!a || (isalnum(a) ? tolower(a) : '_') != (isalnum(b) ? tolower(b) : '_'))
            return false;
    }
    return !name[length];
}

static UserInput *find_input(Guards *g, const char *path, size_t length) {
    for (size_t i = 0; i < g->input_count; i++) {
        UserInput *input = &g->inputs[i];
        char flat[MAX_NAME];
        (void)snprintf(flat, sizeof flat, "flat_args.%zu", input->position);
        if (same_name(input->leaf.path, path, length) || same_name(flat, path, length))
            return input;
    }
    return NULL;
}

/* `path` is "x.size.0" for an axis, or "n" for a number, whose `axis` is -1. May give NULL. */
static UserInput *follow_path(Guards *g, const char *path, long *axis) {
    const char *suffix = strstr(path, ".size."), *dot = strchr(path, '.');
    const char *end = suffix ? suffix : path + strlen(path);
    UserInput *input = find_input(g, path, (size_t)(end - path));
    if (!input && dot && dot < end) /* one of **kwargs, whose name the tree leaves out */
        input = find_input(g, dot + 1, (size_t)(end - dot - 1));
    *axis = suffix ? strtol(suffix + strlen(".size."), NULL, 10) : -1;
    bool exists = input && (suffix ? *axis >= 0 && *axis < input->info.rank
                                   : input->item.kind == ITEM_SYMBOL);
    return exists ? input : NULL;
}

static Value *value_of(Builder *b, const UserInput *input, long axis) {
    return axis < 0 ? input->value : build_size(b, input->value, (int)axis);
}

static const json_t *entry_of(const Scope *scope, const UserInput *input, long axis) {
    if (axis < 0)
        return GET(scope->graph, "sym_int_values", input->item.name);
    return meta_size(scope_meta(scope, input->item.name), axis);
}

static Value *resolve_path(void *user, const char *path) {
    Guards *g = user;
    long axis;
    UserInput *input = follow_path(g, path, &axis);
    if (input && g->marks_sizes)
        input->is_size = true;
    return input ? value_of(g->b, input, axis) : NULL;
}

static const json_t *find_size(void *user, const char *path) {
    Guards *g = user;
    long axis;
    const UserInput *input = follow_path(g, path, &axis);
    return input && (axis >= 0 || input->is_size) ? entry_of(g->scope, input, axis) : NULL;
}

/* ---- Checks ---- */

/* As the user would write it: x.size()[0] for L['x'].size()[0]. */
static const char *describe(Builder *b, const char *guard, const char *ending) {
    Text text = {0};
    for (const char *start; (start = strstr(guard, "L['")) && strstr(start + 3, "']");) {
        const char *end = strstr(start + 3, "']");
        text_add(&text, "%.*s%.*s", (int)(start - guard), guard, (int)(end - start - 3), start + 3);
        guard = end + 2;
    }
    text_add(&text, "%s%s", guard, ending);
    char *chars = text_finish(&text);
    if (!chars)
        builder_fail(b, out_of_memory());
    const char *kept =
        builder_format(b, "the model was exported for inputs where %s", chars ? chars : "");
    memory_release(chars);
    return kept;
}

/* What is left to do about a guard that is not understood. */
static void require_example(Guards *g, const char *guard) {
    Builder *b = g->b;
    const char *message =
        describe(b, guard, "; that cannot be checked, so it takes only the example's sizes");
    for (size_t i = 0; i < g->input_count; i++) {
        const UserInput *input = &g->inputs[i];
        for (int axis = -1; axis < input->info.rank; axis++) {
            const json_t *entry = entry_of(g->scope, input, axis);
            if (GET(entry, "as_expr"))
                number_check(b,
                             number_binary(b, "eq", value_of(b, input, axis),
                                           build_int(b, RUSH_I64, size_hint(entry))),
                             message);
        }
    }
}

/* The text between a prefix and a suffix, or NULL if it lacks them. */
static const char *between(Builder *b, const char *text, const char *prefix, const char *suffix) {
    size_t length = strlen(text), outer = strlen(prefix) + strlen(suffix);
    if (length <= outer || !starts_with(text, prefix) ||
        strcmp(text + length - strlen(suffix), suffix) != 0)
        return NULL;
    return builder_format(b, "%.*s", (int)(length - outer), text + strlen(prefix));
}

/* NULL if it is not understood. */
static Value *build_term(Guards *g, const char *term) {
    static const struct {
        const char *prefix, *suffix;
        bool is_bound;
    } forms[] = {{"", " >= 2", true}, {"2 <= ", "", true}, {"", " != 1", false}};
    Builder *b = g->b;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const char *text = between(b, term, forms[i].prefix, forms[i].suffix);
        Value *size = text ? number_parse(b, text, resolve_path, g) : NULL;
        bool is_size = false;
        /* A test of a remainder is the model's own, even where it pads by that much. */
        if (size && !node_is_kind(size->producer, &op_binary, "remainder"))
            b->status = size_set_has(&g->sizes, text, find_size, g, &is_size);
        if (is_size)
            return forms[i].is_bound ? number_binary(b, "ge", size, build_int(b, RUSH_I64, 0))
                                     : build_int(b, RUSH_BOOL, true);
    }
    /* PyTorch asks this of an integer as soon as a size or a bound is made of it. What was asked of
     * it before that, the model asked. */
    g->marks_sizes = between(b, term, "", " >= 0") || between(b, term, "0 <= ", "");
    Value *condition = number_parse(b, term, resolve_path, g);
    g->marks_sizes = false;
    return condition;
}

/* The first place outside all brackets where `word` stands, or else the text's end. */
static const char *find_outside(const char *text, const char *word) {
    for (long depth = 0; *text && (depth || !starts_with(text, word)); text++)
        depth += (*text == '(' || *text == '[') - (*text == ')' || *text == ']');
    return text;
}

static void check_guard(Guards *g, const char *guard) {
    static const char conjunction[] = " and ";
    Builder *b = g->b;
    bool is_whole = *find_outside(guard, " or ") || *find_outside(guard, " if ");
    for (const char *start = guard; *start && !b->status;) {
        const char *end = is_whole ? start + strlen(start) : find_outside(start, conjunction);
        const char *term = builder_format(b, "%.*s", (int)(end - start), start);
        start = *end ? end + strlen(conjunction) : end;
        /* Every input is dense here, and the converted graph depends on no strides. */
        if (strstr(term, ".stride()") || strstr(term, ".storage_offset()") ||
            strstr(term, "IsNonOverlappingAndDenseIndicator("))
            continue;
        Value *condition = build_term(g, term);
        if (condition)
            number_check(b, condition, describe(b, term, ""));
        else
            require_example(g, term);
    }
}

void guards_check(Scope *scope, const json_t *model, UserInput *inputs, size_t count) {
    Guards g = {.scope = scope,
                .b = scope->b,
                .inputs = inputs,
                .input_count = count,
                .sizes = {.graph = scope->graph}};
    const json_t *guards = GET(model, "guards_code");
    for (size_t i = 0; i < json_array_size(guards); i++)
        check_guard(&g, text_of(json_array_get(guards, i)));
    size_set_release(&g.sizes);
}
