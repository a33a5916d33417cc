#include "import/method/method.h"

#include "import/archive/origins.h"
#include "import/formulas/float8.h"
#include "import/graph/nodes.h"
#include "import/graph/squeezes.h"
#include "import/method/inputs.h"
#include "import/method/twins.h"

typedef struct MethodImport {
    Importer *importer;
    const Program *program;
    Arena *arena;
    Builder builder;
    Scope scope;
    Method method;
    json_t *structure;
    Leaves input_leaves, output_leaves;
    UserInput *inputs; /* one for each of the method's */
    WeightSet weights;
    Binding **states; /* one for each of the method's */
} MethodImport;

#define PUSH(m, items, count, ...)                                                                 \
    (ARENA_PUSH((m)->arena, items, count, __VA_ARGS__) ? NULL : out_of_memory())

static const json_t *specs(const MethodImport *m, const char *list) {
    return GET(m->program->model, "graph_module", "signature", list);
}

/* Hands over the builder's failure, if it has one. */
static Status built(MethodImport *m) {
    Status status = m->builder.status;
    m->builder.status = NULL;
    return status;
}

static Status finish_structure(MethodImport *m) {
    if (m->input_leaves.filled < m->input_leaves.count ||
        m->output_leaves.filled < m->output_leaves.count)
        return fail(RUSH_INVALID_FILE, "its signature has more inputs or outputs than its graph");
    size_t length = json_dumpb(m->structure, NULL, 0, JSON_COMPACT);
    char *text = length ? ARENA_NEW(m->arena, char, length + 1) : NULL;
    m->method.structure = text;
    return text && json_dumpb(m->structure, text, length, JSON_COMPACT) ? NULL : out_of_memory();
}

/* ---- Inputs ---- */

static bool is_weight(const char *kind) {
    return strcmp(kind, "parameter") == 0 || strcmp(kind, "buffer") == 0 ||
           strcmp(kind, "tensor_constant") == 0;
}

static Status bind_user_inputs(MethodImport *m) {
    size_t i;
    const json_t *spec, *fields;
    json_array_foreach(specs(m, "input_specs"), i, spec) {
        const char *kind = union_tag(spec, &fields);
        bool is_constant = strcmp(kind, "constant_input") == 0;
        if (strcmp(kind, "custom_obj") == 0)
            return fail(RUSH_UNSUPPORTED, "'%s' is a pickled object, and nothing is ever unpickled",
                        text_of(GET(fields, "custom_obj_name")));
        if (!is_constant && strcmp(kind, "user_input") != 0)
            continue;
        UserInput input = {.position = m->input_leaves.filled,
                           .item = argument_item(GET(fields, is_constant ? "value" : "arg"), 0)};
        TRY(leaves_fill(&m->input_leaves, input.item, m->method.input_count, &input.leaf));
        if (input.item.name)
            TRY(PUSH(m, m->inputs, m->method.input_count, input));
    }
    inputs_bind(&m->scope, m->program->model, m->importer->pins, m->inputs, m->method.input_count);
    TRY(twins_check(&m->scope, m->importer->archive, m->program, m->inputs, m->method.input_count));
    return built(m);
}

/* ---- Weights and state ---- */

static bool same_weight(const void *left, const void *right) {
    const Weight *a = left, *b = right;
    return strcmp(a->name, b->name) == 0 && a->type.dtype == b->type.dtype &&
           SAME_SHAPE(&a->type, &b->type) &&
           (a->data == b->data || memcmp(a->data, b->data, BYTES(&a->type)) == 0);
}

/* Each program has its own copy of every weight. This gives equal ones the same memory. */
static Status share_weight(MethodImport *m, Weight *weight) {
    Table *loaded = &m->importer->loaded;
    Arena *arena = &m->importer->module->arena;
    loaded->equal = same_weight;
    const Weight *first =
        table_intern(loaded, arena, hash_bytes(0, weight->name, strlen(weight->name)), weight);
    if (!first)
        return out_of_memory();
    arena_page_out(arena, weight->data, BYTES(&weight->type));
    weight->data = first->data;
    return NULL;
}

static size_t find_state(const Module *module, const char *name) {
    size_t index = 0;
    while (index < module->state_count && strcmp(module->states[index].info.name, name) != 0)
        index++;
    return index;
}

static Status bind_weight(MethodImport *m, Weight *weight) {
    const Module *module = m->importer->module;
    const json_t *meta = GET(weight->config, "tensor_meta");
    const Value *type = &weight->type;
    if (json_is_true(GET(weight->config, "use_pickle")))
        return fail(RUSH_UNSUPPORTED,
                    "the weight '%s' is pickled, as a tensor subclass is, and nothing is ever "
                    "unpickled\nhelp: make it a plain tensor before you export; for torchao, "
                    "torchao.utils.unwrap_tensor_subclass(model) does that",
                    weight->name);
    Status unsupported = meta_type(meta, &weight->type);
    if (unsupported) {
        weight->binding = binding_unreadable(&m->builder, unsupported);
        return built(m);
    }
    TRY(weight_load(m->importer->archive, weight));
    TRY(share_weight(m, weight));

    size_t state = find_state(module, weight->name), count = m->method.state_count;
    bool is_state = state < module->state_count;
    if (is_state && module->states[state].initial != weight->data)
        return fail(RUSH_UNSUPPORTED,
                    "its programs share the state '%s', but differ on its type or first value",
                    weight->name);
    Value *value =
        is_state ? build_input(&m->builder, type->dtype, type->shape, type->rank)
                 : build_constant(&m->builder, type->dtype, type->shape, type->rank, weight->data);
    weight->binding = binding_new(&m->builder, value, meta);
    if (weight->binding)
        weight->binding->memory->outside = weight->binding->memory->is_weight = true;
    if (is_state) {
        TRY(PUSH(m, m->states, count, weight->binding));
        TRY(PUSH(m, m->method.states, m->method.state_count, state));
    }
    return built(m);
}

/* The name in the module of a buffer or parameter that an output spec writes to, or NULL. */
static const char *mutated_weight(const json_t *spec) {
    const json_t *name = GET(spec, "buffer_mutation", "buffer_name");
    return json_string_value(name ? name : GET(spec, "parameter_mutation", "parameter_name"));
}

/* The graph's name for a buffer or parameter. */
static const char *weight_input(const MethodImport *m, const char *name) {
    size_t i;
    const json_t *spec, *fields;
    json_array_foreach(specs(m, "input_specs"), i, spec) {
        union_tag(spec, &fields);
        const json_t *own = GET(fields, "buffer_name");
        if (strcmp(text_of(own ? own : GET(fields, "parameter_name")), name) == 0)
            return text_of(GET(fields, "arg", "name"));
    }
    return name;
}

/* Only those that the graph uses are read: a quantized model keeps its float weights too. */
static Status bind_weights(MethodImport *m) {
    size_t i;
    const json_t *spec, *fields;
    json_array_foreach(specs(m, "output_specs"), i, spec) {
        if (mutated_weight(spec) &&
            json_object_set_new(m->scope.reads, weight_input(m, mutated_weight(spec)), json_true()))
            return out_of_memory();
    }
    json_array_foreach(specs(m, "input_specs"), i, spec) {
        if (!is_weight(union_tag(spec, &fields)))
            continue;
        const char *name = text_of(GET(fields, "arg", "name"));
        Weight *weight;
        TRY(weights_find(&m->weights, m->importer->archive, m->program, spec, &weight));
        if (scope_reads(&m->scope, name) && !weight->binding)
            TRY(bind_weight(m, weight));
        scope_bind(&m->scope, name, weight->binding);
    }
    return built(m);
}

static bool was_written(const Binding *binding) {
    return binding && binding->memory && binding->memory->written;
}

static TensorInfo info_of(const char *name, const Value *value) {
    TensorInfo info = {
        .size = sizeof info, .name = name, .dtype = value->dtype, .rank = value->rank};
    for (int axis = 0; axis < value->rank; axis++) {
        bool known = value->shape[axis] != UNKNOWN;
        info.min_shape[axis] = known ? value->shape[axis] : 0;
        info.max_shape[axis] = known ? value->shape[axis] : INT64_MAX;
    }
    return info;
}

/* Quantization-aware training leaves batch norm's counter behind, which nothing reads but its own
 * increment. */
static bool is_idle_counter(const MethodImport *m, const Weight *weight) {
    const Value *next = weight->binding->memory->value;
    const Node *add = next->producer;
    return strstr(weight->name, "num_batches_tracked") &&
           m->importer->archive->program_count == 1 && next->use_count == 0 && add &&
           add->op == &op_binary && add->inputs[0]->data == weight->data &&
           add->inputs[0]->use_count == 1;
}

static Status discover_states(MethodImport *m) {
    Module *module = m->importer->module;
    for (size_t i = 0; i < m->weights.count; i++) {
        const Weight *weight = m->weights.items[i];
        if (!was_written(weight->binding) || is_idle_counter(m, weight))
            continue;
        const Weight *other = weights_overlap(&m->weights, weight);
        if (other)
            return fail(RUSH_UNSUPPORTED,
                        "the model writes to '%s', which is a view of the same memory as '%s'\n"
                        "help: keep one of them, and take the view in forward()",
                        weight->name, other->name);
        if (find_state(module, weight->name) == module->state_count)
            TRY(PUSH(
                m, module->states, module->state_count,
                (State){.info = info_of(weight->name, &weight->type), .initial = weight->data}));
    }
    return NULL;
}

/* ---- Outputs ---- */

static Status add_user_output(MethodImport *m, Item item) {
    Leaf leaf;
    TRY(leaves_fill(&m->output_leaves, item, m->method.output_count, &leaf));
    if (!item.name)
        return NULL;
    squeezes_settle(&m->builder, scope_peek(&m->scope, item.name));
    Value *value = scope_value(&m->scope, item);
    builder_fail(&m->builder, float8_check_public(scope_meta(&m->scope, item.name)));
    build_output(&m->builder, value);
    TRY(status_prefix(built(m), "output '%s'", leaf.name));
    return PUSH(m, m->method.outputs, m->method.output_count, info_of(leaf.name, value));
}

/* A decomposed graph lists its writes among its outputs. They all read the values from before. */
static Status add_outputs(MethodImport *m) {
    const json_t *spec, *fields, *list = specs(m, "output_specs");
    Value **written = ARENA_NEW(m->arena, Value *, json_array_size(list) + 1);
    if (!written)
        return out_of_memory();
    size_t i;
    json_array_foreach(list, i, spec) {
        const char *kind = union_tag(spec, &fields);
        Item item = listed_item(m->scope.graph, "outputs", i);
        if (strcmp(kind, "user_output") == 0)
            TRY(add_user_output(m, item));
        else if (mutated_weight(spec) || strcmp(kind, "user_input_mutation") == 0)
            written[i] = scope_value(&m->scope, item);
        else if (strcmp(kind, "token") != 0)
            return fail(RUSH_UNSUPPORTED, "it was exported for training: it has a %s output", kind);
    }
    json_array_foreach(list, i, spec) {
        if (!written[i])
            continue;
        const char *name = mutated_weight(spec)
                               ? weight_input(m, mutated_weight(spec))
                               : text_of(GET(spec, "user_input_mutation", "user_input_name"));
        Binding *target = scope_find(&m->scope, name);
        Value *old = binding_read(&m->builder, target);
        binding_write(&m->builder, target, build_cast(&m->builder, written[i], old->dtype));
    }
    return built(m);
}

/* A binding may pass a strided tensor as a dense copy and copy it back, except for these inputs. */
static Status note_row_major(MethodImport *m, size_t input) {
    if (!GET(m->structure, "row_major"))
        json_object_set_new(m->structure, "row_major", json_array());
    json_t *index = json_integer((json_int_t)input);
    return json_array_append_new(GET(m->structure, "row_major"), index) ? out_of_memory() : NULL;
}

static Status add_updates(MethodImport *m) {
    Method *method = &m->method;
    method->inputs = ARENA_NEW(m->arena, TensorInfo, method->input_count + 1);
    if (!method->inputs)
        return out_of_memory();
    for (size_t i = 0; i < method->input_count + method->state_count; i++) {
        bool is_state = i >= method->input_count;
        const Binding *binding =
            is_state ? m->states[i - method->input_count] : m->inputs[i].binding;
        if (binding->problem)
            return fail(RUSH_UNSUPPORTED, "input '%s': %s", m->inputs[i].leaf.name,
                        binding->problem);
        if (!is_state) {
            method->inputs[i] = m->inputs[i].info;
            method->inputs[i].written = was_written(binding);
            if (was_written(binding) && binding->memory->strides_matter)
                TRY(note_row_major(m, i));
        }
        if (was_written(binding)) {
            build_output(&m->builder, binding->memory->value);
            TRY(PUSH(m, method->updates, method->update_count, i));
        }
    }
    return built(m);
}

/* ---- The whole ---- */

Status importer_warn(Importer *importer, const char *format, ...) {
    Arena *arena = &importer->module->arena;
    va_list args;
    va_start(args, format);
    const char *text = arena_format_with(arena, format, args);
    va_end(args);
    for (size_t i = 0; text && i < importer->warning_count; i++)
        if (strcmp(importer->warnings[i], text) == 0)
            return NULL;
    bool kept = text && ARENA_PUSH(arena, importer->warnings, importer->warning_count, text);
    return kept ? NULL : out_of_memory();
}

static Status warn_of_unread_inputs(MethodImport *m) {
    for (size_t i = 0; i < m->method.input_count; i++) {
        const UserInput *input = &m->inputs[i];
        if (!scope_reads(&m->scope, input->item.name) && !was_written(input->binding))
            TRY(importer_warn(
                m->importer,
                "nothing reads input '%s'. If one example tensor was passed for two "
                "inputs, export took them for the same: pass a different tensor for each",
                input->leaf.name));
    }
    return NULL;
}

static Status convert_method(MethodImport *m) {
    Module *module = m->importer->module;
    if (!json_is_array(GET(m->scope.graph, "nodes")))
        return fail(RUSH_INVALID_FILE, "its program has no graph");
    TRY(trees_read(m->arena, m->program->model, m->structure, &m->input_leaves, &m->output_leaves));
    TRY(bind_user_inputs(m));
    TRY(bind_weights(m));
    convert_nodes(&m->scope);
    TRY(built(m));
    if (m->importer->problems.node_count)
        return NULL;
    TRY(add_outputs(m));
    TRY(add_updates(m));
    graph_refresh(m->method.graph);
    TRY(discover_states(m));
    TRY(finish_structure(m));
    TRY(warn_of_unread_inputs(m));
    return PUSH(m, module->methods, module->method_count, m->method);
}

Status method_import(Importer *importer, const Program *program) {
    Arena *arena = &importer->module->arena;
    MethodImport m = {
        .importer = importer,
        .program = program,
        .arena = arena,
        .method = {.name = strcmp(program->name, "model") == 0 ? "forward" : program->name,
                   .graph = ARENA_NEW(arena, Graph, 1)},
        .structure = json_object(),
    };
    m.builder = (Builder){.arena = arena, .graph = m.method.graph};
    json_t *modules = module_paths(program->model);
    m.scope = (Scope){.b = &m.builder,
                      .modules = modules,
                      .custom_ops = importer->custom_ops,
                      .problems = &importer->problems,
                      .graph = GET(program->model, "graph_module", "graph")};
    scope_open(&m.scope);
    Status status = m.method.graph && m.structure && modules ? convert_method(&m) : out_of_memory();
    rush_status_free(m.builder.status);
    scope_close(&m.scope);
    weights_release(&m.weights);
    json_decref(m.structure);
    json_decref(modules);
    return status;
}
