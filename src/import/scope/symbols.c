/* Each symbol and expression is built once, and kept in the scope under a name that no node has. */
#include "import/scope/symbols.h"

#include "import/sizes/numbers.h"

enum { MAX_KEY = 80 };

static Value *kept_value(const Scope *scope, const char *name) {
    const Binding *binding = scope_lookup(scope, name);
    return binding ? binding->view : NULL;
}

/* How the text of the symbol alone begins. */
static const char *key_of(const char *symbol, char key[MAX_KEY]) {
    (void)snprintf(key, MAX_KEY, "Symbol('%s'", symbol);
    return key;
}

void symbol_bind(Scope *scope, const char *symbol, Value *value) {
    scope_bind(scope, key_of(symbol, (char[MAX_KEY]){0}), binding_new(scope->b, value, NULL));
}

static Value *search(Scope *scope, const char *key) {
    const char *name;
    json_t *position, *size;
    json_object_foreach(scope->names, name, position) {
        Value *x = kept_value(scope, name);
        if (x && starts_with(size_expression(GET(scope->graph, "sym_int_values", name)), key))
            return x;
        size_t axis;
        json_array_foreach(GET(scope_meta(scope, name), "sizes"), axis, size) {
            if (x && starts_with(size_expression(size), key))
                return build_size(scope->b, x, (int)axis);
        }
    }
    return NULL;
}

static Value *resolve_symbol(void *user, const char *symbol) {
    char key[MAX_KEY];
    key_of(symbol, key);
    for (Scope *scope = user; scope; scope = scope->outer) {
        Value *value = kept_value(scope, key);
        if (!value && (value = search(scope, key)) && !scope->b->status)
            symbol_bind(scope, symbol, value);
        if (value)
            return value;
    }
    return NULL;
}

bool symbolic_size(Scope *scope, const json_t *json, Size *size) {
    const char *text = size_expression(json);
    if (!*text) {
        *size = SIZE(json_integer_value(GET(json, "as_int")));
        return GET(json, "as_int") != NULL;
    }
    Value *value = kept_value(scope, text);
    if (!value && (value = number_parse(scope->b, text, resolve_symbol, scope)))
        scope_bind(scope, text, binding_new(scope->b, value, NULL));
    if (!value || value->rank > 0)
        return false;
    *size = size_from(scope->b, value);
    return true;
}

bool symbolic_strides(Scope *scope, const json_t *meta, int rank, Size strides[MAX_RANK]) {
    for (int axis = 0; axis < rank; axis++)
        if (!symbolic_size(scope, meta_stride(meta, axis), &strides[axis]))
            return false;
    return true;
}
