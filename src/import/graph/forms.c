#include "import/graph/forms.h"

#include "import/graph/registry.h"

#include <stdio.h>
#include <stdlib.h>

enum FormFlags {
    /* What is computed in, before the result is cast into the tensor that takes it. */
    TARGET = 0,          /* that tensor's dtype */
    PROMOTED = 1 << 0,   /* the operands' common dtype */
    FLOATED = 1 << 1,    /* the same, or float32 if that is no float */
    OF_TENSORS = 1 << 2, /* as PROMOTED, but numbers take no part */

    FOREACH = 1 << 3,  /* one call for each element of its lists */
    RESHAPES = 1 << 4, /* changes how its tensor is seen, and none of the elements */

    /* It has a regular form, which needs no row: `abs_.default`; `abs.out` or `add.Scalar_out`. */
    IN_PLACE = 1 << 5,
    OUT = 1 << 6,
};

typedef struct OverloadForm {
    const char *name, *functional; /* the same, if PyTorch has no functional overload */
    const char *written;           /* the arguments that take the results, separated by spaces */
    const char *renamed;           /* likewise, "own=functional" for each name that differs */
    unsigned flags;
} OverloadForm;

static const OverloadForm forms[] = {
#define FORM(name, functional, written, renamed, flags)                                            \
    {"aten." name, "aten." functional, written, renamed, flags},
#define PLAIN(name, flags) FORM(name, name, NULL, "", flags) /* no form itself */
#include "import/aten/forms.def"
};

static const char *const decomposable[] = {
#include "import/aten/decomposable.def"
};

/* Of a table whose rows begin with a name. */
static int compare_name(const void *name, const void *row) {
    return strcmp(name, *(const char *const *)row);
}

/* Its `written` is NULL if `op` is no form. */
static OverloadForm find_form(const char *op) {
    const OverloadForm *row = bsearch(op, forms, COUNT_OF(forms), sizeof *forms, compare_name);
    const char *dot = strrchr(op, '.'), *end = op + strlen(op);
    if (row || !dot || dot == op)
        return row ? *row : (OverloadForm){0};
    char plain[128] = "";
    bool in_place = dot[-1] == '_';
    if (in_place)
        snprintf(plain, sizeof plain, "%.*s%s", (int)(dot - 1 - op), op, dot);
    else if (strcmp(dot, ".out") == 0)
        snprintf(plain, sizeof plain, "%.*s.default", (int)(dot - op), op);
    else if (end - dot > 4 && strcmp(end - 4, "_out") == 0)
        snprintf(plain, sizeof plain, "%.*s", (int)(end - 4 - op), op);
    row = bsearch(plain, forms, COUNT_OF(forms), sizeof *forms, compare_name);
    if (!row || !(row->flags & (in_place ? IN_PLACE : OUT)))
        return (OverloadForm){0};
    return (OverloadForm){op, row->functional, in_place ? "self" : "out", row->renamed, row->flags};
}

bool decomposing_helps(const char *op) {
    /* What torch.vmap and torch.func.jvp leave in a graph. */
    if (starts_with(op, "torch._functorch.predispatch.") ||
        strcmp(op, "aten._make_dual.default") == 0 || strcmp(op, "aten._unpack_dual.default") == 0)
        return true;
    OverloadForm form = find_form(op);
    op = form.written ? form.functional : op;
    return starts_with(op, "aten.") &&
           bsearch(op + strlen("aten."), (const void *)decomposable, COUNT_OF(decomposable),
                   sizeof *decomposable, compare_name);
}

/* ---- The functional call ---- */

/* What follows `name` in the word of `words` that it begins, or NULL. */
static const char *after_word(const char *words, const char *name) {
    for (const char *word = words; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " =");
        if (length == strlen(name) && memcmp(word, name, length) == 0)
            return word + length;
        word += strcspn(word, " ");
    }
    return NULL;
}

static const char *name_of(const json_t *input) {
    return text_of(GET(input, "name"));
}

/* A list's tag serves its single elements too. */
static json_t *element_of(const json_t *argument, size_t index) {
    const json_t *list;
    const char *tag = union_tag(argument, &list);
    return json_pack("{sO?}", tag, json_array_get(list, index));
}

/* The node that the archive would hold for the functional overload, or for one call of it. NULL if
 * memory ran out. */
static json_t *functional_node(const Call *c, const OverloadForm *form, size_t index) {
    json_t *node = json_pack("{s[] sO?}", "inputs", "metadata", GET(c->node, "metadata")), *input;
    size_t i;
    json_array_foreach(GET(c->node, "inputs"), i, input) {
        const char *name = name_of(input), *other = after_word(form->renamed, name);
        if (after_word(form->written, name) && strcmp(name, "self") != 0)
            continue;
        json_t *argument = GET(input, "arg");
        bool is_split = (form->flags & FOREACH) && argument_is_list(argument);
        name = other ? other + 1 : name;
        argument = is_split ? element_of(argument, index) : json_incref(argument);
        json_t *own = json_pack("{ss% so?}", "name", name, strcspn(name, " "), "arg", argument);
        if (json_array_append_new(GET(node, "inputs"), own)) {
            json_decref(node);
            return NULL;
        }
    }
    return node;
}

/* The dtype of a tensor or number, or 0 for any other argument. */
static Dtype operand_dtype(Call *c, const json_t *argument) {
    Item item = argument_item(argument, 0);
    return item.kind == ITEM_TENSOR ? scope_value(c->scope, item)->dtype : item.dtype;
}

/* torch.can_cast */
static bool can_cast(Dtype from, Dtype to) {
    if (dtype_is_complex(from))
        return dtype_is_complex(to);
    if (dtype_is_float(from))
        return dtype_is_float(dtype_part(to));
    return from == RUSH_BOOL || to != RUSH_BOOL;
}

/* What the functional overload would have given. An argument that cannot be cast to the target had
 * no part in that, or PyTorch would have refused the call. */
static Dtype natural_dtype(Call *c, unsigned flags, Dtype target) {
    if (!(flags & (PROMOTED | FLOATED | OF_TENSORS)))
        return target;
    const char *leader = NULL;
    Dtype dtype = target;
    c->dtype = RUSH_F32; /* which common_dtype gives a Python float */
    size_t i;
    const json_t *input;
    json_array_foreach(GET(c->node, "inputs"), i, input) {
        const char *name = name_of(input);
        Dtype own = operand_dtype(c, GET(input, "arg"));
        if (!own || !can_cast(own, target) || ((flags & OF_TENSORS) && arg_is_number(c, name)))
            continue;
        Dtype common = common_dtype(c, leader ? leader : name, name);
        if (!leader || common != common_dtype(c, leader, leader) ||
            (arg_is_number(c, leader) && !arg_is_number(c, name)))
            leader = name, dtype = common;
    }
    return (flags & FLOATED) && !dtype_is_float(dtype_part(dtype)) ? RUSH_F32 : dtype;
}

static bool has_complex(Call *c) {
    bool found = dtype_is_complex(c->dtype);
    for (size_t i = 0; i < json_array_size(GET(c->node, "inputs")); i++)
        found = found || dtype_is_complex(operand_dtype(c, node_argument(c->node, i)));
    return found;
}

/* Sets `count` results of the types `declared`. Those are left as the converter saw them. */
static void call_functional(Call *c, const OverloadForm *form, size_t index, Value *declared,
                            Result *results, size_t count) {
    json_t *node = functional_node(c, form, index);
    if (!node) {
        builder_fail(c->b, out_of_memory());
        return;
    }
    Call inner = {.b = c->b,
                  .declared = declared,
                  .result_count = count,
                  .results = results,
                  .scope = c->scope,
                  .node = node};
    Dtype target = declared->dtype;
    inner.dtype = count == 1 ? natural_dtype(&inner, form->flags, target) : target;
    declared->dtype = inner.dtype;
    inner.row = converter_row(form->functional, has_complex(&inner));
    if (require(c, inner.row, "only complex numbers are supported") && inner.row) {
        Value *first = inner.row->convert(&inner);
        if (first)
            give(&inner, 0, first);
    }
    declared->dtype = target;
    for (size_t i = 0; i < count; i++)
        if (results[i].value)
            results[i].value = build_cast(c->b, results[i].value, declared[i].dtype);
    json_decref(node);
}

/* ---- Where the results go ---- */

static bool is_resized(const Call *c, const char *target, size_t index) {
    bool is_in_place = strcmp(find_form(c->b->origin->op).written, "self") == 0;
    return !is_in_place && index < c->result_count &&
           !json_equal(GET(scope_meta(c->scope, target), "sizes"),
                       GET(result_meta(c, index), "sizes"));
}

/* A resized tensor is given new memory here, so nothing else may see its old. */
static bool is_seen_elsewhere(const Scope *scope, const Binding *binding) {
    if (binding->memory->outside || binding->view != binding->base)
        return true;
    if (ELEMENTS(binding->view) == 0)
        return false;
    for (size_t i = 0; i < scope->count; i++)
        if (scope->bindings[i] != binding && scope->bindings[i]->memory == binding->memory)
            return true;
    return scope->depth > 0;
}

static void deliver(Call *c, const char *target, size_t index, Value *value) {
    give(c, index, value);
    Binding *binding = target ? scope_find(c->scope, target) : NULL;
    if (!binding || !require(c, value, "its result %zu is not supported", index))
        return;
    if (is_resized(c, target, index)) {
        require(c, !is_seen_elsewhere(c->scope, binding),
                "it resizes an `out` tensor that is an input or a weight, or shares memory with "
                "another; give it the result's shape");
        binding = binding_new(c->b, value, result_meta(c, index));
        scope_bind(c->scope, target, binding);
    } else {
        binding_write(c->b, binding, value);
    }
    if (index < c->result_count)
        c->results[index].binding = binding;
}

/* The names of the tensors that take the results, in order. */
static size_t list_targets(Call *c, const OverloadForm *form, const char ***targets) {
    size_t count = 0;
    for (ItemWalk at = {.list = GET(c->node, "inputs")}; next_item(&at);)
        if (after_word(form->written, at.argument) &&
            require(c, at.item.kind == ITEM_TENSOR, "it writes to what is no tensor"))
            BUILDER_PUSH(c->b, *targets, count, at.item.name);
    return count;
}

static Value *convert_form(Call *c) {
    Builder *b = c->b;
    const OverloadForm found = find_form(b->origin->op), *form = &found;
    const char **targets = NULL;
    size_t count = *form->written ? list_targets(c, form, &targets) : c->result_count;
    Value *declared = builder_array(b, count, sizeof *declared);
    Result *results = builder_array(b, count, sizeof *results);
    for (size_t i = 0; i < count && !b->status; i++) {
        /* This node reads its targets, so under their names no result counts as unused. */
        bool keeps_shape = targets && !is_resized(c, targets[i], i);
        results[i].name = keeps_shape ? targets[i] : c->results[i].name;
        b->status = meta_type(scope_meta(c->scope, results[i].name), &declared[i]);
    }
    /* Each call of a _foreach form sees what the earlier ones wrote. */
    size_t step = form->flags & FOREACH ? 1 : count;
    for (size_t first = 0; first < count && !b->status; first += step) {
        call_functional(c, form, first, declared + first, results + first, step);
        for (size_t i = first; i < first + step && !b->status; i++)
            deliver(c, targets ? targets[i] : NULL, i, results[i].value);
    }
    return NULL;
}

/* The archive reads the tensor by this result's name from here on, so the view is all it takes. */
static const Converter *view_row(OverloadForm form) {
    const Converter *row = converter_row(form.name, false);
    row = row ? row : converter_row(form.functional, false);
    return row && (row->flags & ALIASES) ? row : NULL;
}

static Value *reshape_in_place(Call *c) {
    Value *x = arg_tensor(c, "self");
    const Binding *binding = arg_binding(c, "self");
    c->row = view_row(find_form(c->b->origin->op));
    Value *y = c->row->convert(c);
    if (binding && y != x)
        require(c, !binding->memory->is_weight || binding->view != binding->base,
                "it changes the shape of a buffer or parameter from one call to the next");
    return y;
}

const Converter *form_converter(const char *op, bool complex) {
    static const Converter of_values = {.convert = convert_form};
    static const Converter of_shapes = {.convert = reshape_in_place};
    OverloadForm form = find_form(op);
    if (form.flags & RESHAPES)
        return view_row(form) ? &of_shapes : NULL;
    return form.written && converter_row(form.functional, complex) ? &of_values : NULL;
}
