/* Operators that the user serves: see docs/custom-ops.md. The archive has no schemas, so where an
 * argument stands and whether it is written to is known only from the one that the user gives. */
#include "import/converters/program/signature.h"
#include "import/graph/registry.h"
#include "import/scope/storage.h"
#include "import/sizes/numbers.h"

#define NEEDS_SCHEMA                                                                               \
    "; give the operator's schema: in Python, import the module that defines it, and in C, set "   \
    "rush_custom_op.schema"

/* A tensor among the inputs. */
typedef struct CustomOperand {
    Binding *binding;
    const Formal *formal; /* NULL without a schema */
    int64_t position;
} CustomOperand;

typedef struct Custom {
    Call *c;
    Signature signature;
    size_t input_count, operand_count, copy_count;
    Value **inputs;
    CustomOperand *operands;
    /* After run_decompositions() it writes to copies, which follow its own results. */
    bool is_functional;
    Binding **copies;
} Custom;

/* ---- Arguments ---- */

static void add_input(Custom *node, Value *value) {
    BUILDER_PUSH(node->c->b, node->inputs, node->input_count, value);
}

static void add_tensor(Custom *node, const Formal *formal, Binding *binding) {
    if (binding)
        BUILDER_PUSH(node->c->b, node->operands, node->operand_count,
                     (CustomOperand){binding, formal, (int64_t)node->input_count});
    add_input(node, binding ? binding_read(node->c->b, binding) : NULL);
}

static Value *text_tensor(Builder *b, const char *text, size_t length) {
    return build_constant(b, RUSH_U8, (int64_t[]){(int64_t)length}, 1,
                          builder_copy(b, text, length + 1));
}

/* Replaces the inputs from `first` on, which are scalars, with a vector of them. */
static void join_numbers(Custom *node, size_t first) {
    Builder *b = node->c->b;
    size_t count = node->input_count - first;
    for (size_t i = first; i < node->input_count; i++)
        node->inputs[i] = node->inputs[i] ? build_unsqueeze(b, node->inputs[i], 0)
                                          : refuse(node->c, "a list of numbers holds None");
    Value *vector = count ? build_concat(b, (Inputs){node->inputs + first, count}, 0)
                          : build_constant(b, RUSH_I64, (int64_t[]){0}, 1, NULL);
    node->input_count = first;
    add_input(node, vector);
}

static void add_argument(Custom *node, const Formal *formal, const json_t *argument) {
    Call *c = node->c;
    size_t count = argument_count(argument), first = node->input_count;
    for (size_t i = 0; i < count; i++) {
        Item item = argument_item(argument, i);
        if (item.kind == ITEM_TENSOR)
            add_tensor(node, formal, scope_find(c->scope, item.name));
        else if (item.kind == ITEM_TEXT)
            add_input(node, text_tensor(c->b, text_of(item.json), json_string_length(item.json)));
        else
            add_input(node, item.kind == ITEM_NONE ? NULL : scope_value(c->scope, item));
    }
    if (argument_is_list(argument) && (count == 0 || argument_item(argument, 0).dtype))
        join_numbers(node, first);
}

static Value *resolve_nothing(void *user, const char *name) {
    (void)user, (void)name;
    return NULL;
}

static void add_literal(Custom *node, const Formal *formal, const char *start, size_t length) {
    Builder *b = node->c->b;
    const char *text = builder_format(b, "%.*s", (int)length, start);
    Value *value = NULL;
    if ((*text == '"' || *text == '\'') && length >= 2 && !strchr(text, '\\'))
        value = text_tensor(b, text + 1, length - 2);
    else if ((value = number_parse(b, text, resolve_nothing, NULL)) &&
             starts_with(formal->type, "float"))
        value = number_convert(b, value, RUSH_F64);
    require(node->c, value || strcmp(text, "None") == 0,
            "the default of `%s` is not understood; pass that argument", formal->name);
    add_input(node, value);
}

static void add_default(Custom *node, const Formal *formal) {
    const char *text = formal->fallback, *brackets = strchr(formal->type, '[');
    if (!require(node->c, *text, "the archive lacks the argument `%s` of its schema", formal->name))
        return;
    size_t first = node->input_count;
    if (!brackets || strcmp(text, "None") == 0) {
        add_literal(node, formal, text, strlen(text));
        return;
    }
    /* "int[2] stride=1" stands for [1, 1]. */
    for (int i = 0; *text != '[' && i < brackets[1] - '0' && brackets[1] <= '9'; i++)
        add_literal(node, formal, text, strlen(text));
    for (const char *at = *text == '[' ? text + 1 : ""; *(at += strspn(at, " ,")) && *at != ']';) {
        size_t length = span_outside(at, " ,]");
        add_literal(node, formal, at, length);
        at += length;
    }
    if (!starts_with(formal->type, "str") || node->input_count == first)
        join_numbers(node, first);
}

/* ---- The arguments that it writes to, after run_decompositions() ---- */

static Binding *add_copy(Custom *node, Item item) {
    Scope *scope = node->c->scope;
    Binding *copy =
        item.name ? binding_new(scope->b, scope_value(scope, item), scope_meta(scope, item.name))
                  : NULL;
    BUILDER_PUSH(node->c->b, node->copies, node->copy_count, copy);
    return copy;
}

/* The name of an argument that describes a tensor, as in "_out_0_base_index". */
static const char *field(Call *c, const char *stem, const char *ending) {
    return builder_format(c->b, "%s_%s", stem, ending);
}

/* Each is a view of one of `_all_bases`. */
static Binding *described_view(Custom *node, const char *stem) {
    Call *c = node->c;
    Builder *b = c->b;
    int64_t index = arg_int(c, field(c, stem, "base_index"), -1);
    if (index == -1 || !require(c, (uint64_t)index < node->copy_count, "a view has no base"))
        return NULL;
    Binding *base = node->copies[index];
    Value *x = binding_read(b, base);
    if (arg_given(c, field(c, stem, "slice_dim"))) {
        x = build_span(b, x, arg_axis(c, field(c, stem, "slice_dim"), 0, x->rank),
                       arg_size(c, field(c, stem, "slice_start"), SIZE(0)),
                       arg_size(c, field(c, stem, "slice_end"), SIZE(0)));
    } else if (arg_given(c, field(c, stem, "storage_offset"))) {
        Sizes shape = arg_shape(c, field(c, stem, "size"));
        Size start, offset = arg_size(c, field(c, stem, "storage_offset"), SIZE(0));
        x = storage_view(c->scope, base, &start);
        x = build_strided(b, x, shape.items, arg_shape(c, field(c, stem, "stride")).items,
                          (int)shape.count, size_sub(b, offset, start));
    }
    return base && !b->status ? binding_alias(b, base, x) : NULL;
}

static void add_written_copies(Custom *node, const Formal *formal) {
    Call *c = node->c;
    const json_t *argument = arg_json(c, formal->name);
    const char *stem = field(c, "", formal->name);
    if (argument) { /* the first version of the wrapper */
        for (size_t i = 0; i < argument_count(argument); i++)
            add_tensor(node, formal, add_copy(node, argument_item(argument, i)));
    } else if (!arg_given(c, field(c, stem, "length"))) {
        add_tensor(node, formal, described_view(node, stem));
    } else {
        int64_t length = arg_int(c, field(c, stem, "length"), 0);
        require(c, (uint64_t)length < json_array_size(GET(c->node, "inputs")),
                "a list is too long");
        for (int64_t i = 0; i < length && !c->b->status; i++)
            add_tensor(node, formal,
                       described_view(node, builder_format(c->b, "%s_%lld", stem, (long long)i)));
    }
}

/* ---- The inputs in order ---- */

static bool has_formal(const Custom *node, const char *name) {
    for (size_t i = 0; i < node->signature.arguments.count; i++)
        if (strcmp(node->signature.arguments.items[i].name, name) == 0)
            return true;
    return false;
}

static void add_by_schema(Custom *node) {
    Call *c = node->c;
    size_t i;
    const json_t *input, *bases = node->is_functional ? arg_json(c, "_all_bases") : NULL;
    json_array_foreach(GET(c->node, "inputs"), i, input) {
        const char *name = text_of(GET(input, "name"));
        require(c, !*name || has_formal(node, name) || (node->is_functional && *name == '_'),
                "its schema lacks the argument `%s`", name);
    }
    for (i = 0; bases && i < argument_count(bases); i++)
        add_copy(node, argument_item(bases, i));
    for (i = 0; i < node->signature.arguments.count; i++) {
        const Formal *formal = &node->signature.arguments.items[i];
        const json_t *argument = arg_json(c, formal->name);
        input = json_array_get(GET(c->node, "inputs"), i);
        if (!argument && !node->is_functional && !*text_of(GET(input, "name")))
            argument = GET(input, "arg"); /* with_effects leaves the names out */
        if (formal->written && node->is_functional)
            add_written_copies(node, formal);
        else if (argument)
            add_argument(node, formal, argument);
        else
            add_default(node, formal);
    }
}

/* Positional arguments are the first of the schema. Nothing says where a keyword stands. */
static void add_as_listed(Custom *node) {
    enum { KEYWORD = 2 };
    Call *c = node->c;
    const char *op = c->b->origin->op;
    const char *overload = strrchr(op, '.');
    bool is_in_place = starts_with(op, "aten.") && overload[-1] == '_' && overload[-2] != '_';
    require(c, c->results[0].name && !node->is_functional && !is_in_place,
            "it writes to its arguments" NEEDS_SCHEMA);
    size_t i;
    const json_t *input;
    json_array_foreach(GET(c->node, "inputs"), i, input) {
        require(c, json_integer_value(GET(input, "kind")) != KEYWORD,
                "the archive does not say where its keyword `%s` stands" NEEDS_SCHEMA,
                text_of(GET(input, "name")));
        add_argument(node, NULL, GET(input, "arg"));
    }
}

/* ---- Writes ---- */

static bool is_written(const CustomOperand *operand) {
    return operand->formal && operand->formal->written;
}

/* The function gets each argument in memory of its own, so it would not see one through another. */
static void check_apart(Builder *b, const Binding *written, const Binding *other) {
    Value *whole = written->memory->value;
    TensorMemory marks = {.value = build_expand_as(b, build_int(b, whole->dtype, 0), whole)};
    Binding to = {.memory = &marks, .base = written->base, .view = written->view};
    Binding from = {.memory = &marks, .base = other->base, .view = other->view};
    binding_write(b, &to, build_expand_as(b, build_int(b, to.view->dtype, 1), to.view));
    build_check(b, build_unary(b, "not", build_cast(b, binding_read(b, &from), RUSH_BOOL)),
                "an argument that it writes to overlaps another; clone() one of them");
}

/* The argument that the schema's result shares memory with, or NULL. */
static const CustomOperand *source_of(const Custom *node, size_t result) {
    Formals results = node->signature.results; /* the last may be a list */
    const char *alias =
        results.count ? results.items[result < results.count ? result : results.count - 1].alias
                      : "";
    for (size_t i = 0; *alias && i < node->operand_count; i++)
        if (strcmp(node->operands[i].formal->alias, alias) == 0)
            return &node->operands[i];
    return NULL;
}

static void give_result(const Custom *node, size_t index, Value *value) {
    Call *c = node->c;
    Result *result = &c->results[index];
    const CustomOperand *source = source_of(node, index);
    give(c, index, value);
    if (source && is_written(source)) {
        result->binding = source->binding;
        binding_write(c->b, source->binding, value);
    } else if (source) {
        result->binding =
            binding_tied(c->b, (Tie){.source = source->binding}, value, result_meta(c, index));
    }
}

/* ---- The node ---- */

/* The outputs are allocated before the operator runs, so their sizes must follow from others. */
typedef struct Outputs {
    size_t count, size_count, written_count;
    int64_t *dtypes, *ranks, *written;
    Size *sizes;
} Outputs;

static void add_output(Custom *node, Outputs *outputs, const Value *like, const Size *shape) {
    size_t count = outputs->count;
    BUILDER_PUSH(node->c->b, outputs->dtypes, count, like->dtype);
    BUILDER_PUSH(node->c->b, outputs->ranks, outputs->count, like->rank);
    for (int axis = 0; axis < like->rank; axis++)
        BUILDER_PUSH(node->c->b, outputs->sizes, outputs->size_count, shape[axis]);
}

static Outputs list_outputs(Custom *node, size_t result_count) {
    Call *c = node->c;
    Outputs outputs = {0};
    Size shape[MAX_RANK];
    for (size_t i = 0; i < result_count; i++) {
        if (!c->results[i].name)
            continue;
        declared_sizes(c, i, shape);
        add_output(node, &outputs, &c->declared[i], shape);
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        const CustomOperand *operand = &node->operands[i];
        if (!is_written(operand))
            continue;
        sizes_of(c->b, operand->binding->view, shape);
        add_output(node, &outputs, operand->binding->view, shape);
        BUILDER_PUSH(node->c->b, outputs.written, outputs.written_count, operand->position);
        for (size_t j = 0; j < node->operand_count && !c->b->status; j++)
            if (j != i && node->operands[j].binding->memory == operand->binding->memory)
                check_apart(c->b, operand->binding, node->operands[j].binding);
    }
    return outputs;
}

static Value *custom(Call *c) {
    Builder *b = c->b;
    Custom node = {.c = c,
                   .is_functional = starts_with(text_of(GET(c->node, "target")),
                                                "torch.ops.higher_order.auto_functionalized")};
    const char *schema = find_custom_op(c->scope, b->origin->op)->schema;
    if (!schema)
        add_as_listed(&node);
    else if (!(b->status = signature_parse(b->arena, schema, &node.signature)))
        add_by_schema(&node);
    if (!require(c, node.copy_count <= c->result_count, "its schema does not fit its results"))
        return NULL;
    size_t result_count = c->result_count - node.copy_count;
    Outputs list = list_outputs(&node, result_count);
    Value **outputs = builder_array(b, list.count, sizeof *outputs);
    if (!require(c, list.count > 0, "it returns nothing, and writes to no argument"))
        return NULL;
    build_outputs(b, &op_custom, (Inputs){node.inputs, node.input_count},
                  ATTRS(A_TEXT("name", b->origin->op), A_INTS("dtypes", list.dtypes, list.count),
                        A_INTS("ranks", list.ranks, list.count),
                        attr_sizes(b, "shapes", list.sizes, list.size_count),
                        A_INTS("written", list.written, list.written_count)),
                  outputs, list.count);
    for (size_t i = 0, next = list.count - list.written_count; i < node.operand_count; i++)
        if (is_written(&node.operands[i]))
            binding_write(b, node.operands[i].binding, outputs[next++]);
    for (size_t i = 0, next = 0; i < result_count && !b->status; i++)
        if (c->results[i].name)
            give_result(&node, i, outputs[next++]);
    for (size_t i = 0; i < node.copy_count; i++)
        if (node.copies[i])
            give(c, result_count + i, binding_read(b, node.copies[i]));
    return NULL;
}

const Converter custom_converter = {.convert = custom, .core = "custom"};
