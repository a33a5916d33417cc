/* `--emit-c`: firmware source for a method that one backend takes whole. The conversions between
 * floats and integers at the method's edges are left to whoever calls the firmware. */
#include "base/os/folder.h"
#include "base/text.h"
#include "ops/ops.h"
#include "runtime/program.h"

typedef struct SourceFile {
    const char *path;
    Bytes contents;
} SourceFile;

typedef struct Emission {
    Arena arena;
    const Module *module;
    const Method *method;
    const Schedule *schedule;
    const Unit *unit;
    const char *folder;
    SourceFile *files;
    size_t file_count;
} Emission;

static Status find_unit(Emission *e) {
    const Schedule *schedule = e->schedule;
    for (size_t i = 0; i < schedule->segment_count; i++)
        for (size_t k = 0; !e->unit && k < schedule->segments[i].unit_count; k++)
            if (schedule->segments[i].units[k].backend->emit)
                e->unit = &schedule->segments[i].units[k];
    if (e->unit)
        return NULL;
    return fail(RUSH_UNSUPPORTED,
                "no part of the model is on a backend that writes firmware\n"
                "help: use --backend ethos-u on a quantized model; `explain` lists its refusals");
}

static bool holds(const Unit *unit, const Node *node) {
    return node->index >= unit->partition->first && node->index < unit->partition->end;
}

static bool is_edge(const Node *node) {
    if (node->op != &op_convert)
        return node->op == &op_reshape || node->op == &op_reinterpret;
    const Value *x = node->inputs[0], *y = node->outputs[0];
    return (x->dtype == RUSH_F32 && y->quant) || (x->quant && y->dtype == RUSH_F32);
}

/* What a value is before the reshapes and the one conversion that the firmware leaves out. */
static const Value *before_edge(const Emission *e, const Value *value) {
    bool converted = false;
    for (const Node *node; (node = value->producer) && !holds(e->unit, node) && is_edge(node);) {
        if (converted && node->op != &op_reshape)
            break;
        converted |= node->op != &op_reshape;
        value = node->inputs[0];
    }
    return value;
}

static bool is_delegated(const Emission *e, const Node *node) {
    for (size_t i = 0; i < e->schedule->segment_count; i++) {
        const Segment *segment = &e->schedule->segments[i];
        for (const Unit *unit = segment->units; unit < segment->units + segment->unit_count; unit++)
            if (unit->backend == e->unit->backend && holds(unit, node))
                return true;
    }
    return false;
}

/* The backend is asked first, since a conversion before a node is recorded under its name. */
static void print_refusal(const Emission *e, const Node *node, Text *text) {
    const rush_backend *backend = e->unit->backend;
    char own[256] = "";
    const char *reason = backend->accept(node, &e->module->settings, own, sizeof own) ? NULL : own;
    for (size_t i = 0; !reason && i < e->module->refusal_count; i++) {
        const Refusal *refusal = &e->module->refusals[i];
        if (strcmp(refusal->backend, backend->name) == 0 &&
            strcmp(refusal->origin->node, node->origin->node) == 0)
            reason = refusal->reason;
    }
    text_add(text, "\n  ");
    origin_print(text, node->origin);
    text_add(text, ": %s", reason ? reason : "it runs on another backend");
}

static Status check_whole(const Emission *e) {
    const Graph *graph = e->method->graph;
    Text text = {0};
    bool whole = true;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (holds(e->unit, node) || is_edge(node))
            continue;
        whole = false;
        if (!is_delegated(e, node))
            print_refusal(e, node, &text);
    }
    char *lines = text_finish(&text);
    Status status = lines ? NULL : out_of_memory();
    if (lines && !whole)
        status = fail(RUSH_UNSUPPORTED, "firmware needs `%s` to take the whole model%s",
                      e->unit->backend->name, lines);
    memory_release(lines);
    return status;
}

/* One port for each of the graph's inputs: the caller's, and then the state. */
static Status connect_inputs(const Emission *e, rush_port *ports) {
    const Method *method = e->method;
    const Extract *extract = &e->unit->extract;
    size_t connected = 0;
    for (size_t i = 0; i < method->graph->input_count; i++) {
        rush_port *port = &ports[i];
        for (size_t k = 0; k < extract->graph.input_count; k++) {
            const Value *own = extract->graph.inputs[k];
            if (before_edge(e, method->graph->values[extract->sources[own->id]]) !=
                method->graph->inputs[i])
                continue;
            if (port->input)
                return fail(RUSH_UNSUPPORTED,
                            "firmware takes `%s` once, but the model quantizes it in two ways",
                            port->info->name);
            port->input = own;
            connected++;
        }
        if (!port->input && !port->initial)
            return fail(RUSH_UNSUPPORTED,
                        "firmware cannot take `%s`, since the NPU does not read it",
                        port->info->name);
    }
    return connected == extract->graph.input_count
               ? NULL
               : fail(RUSH_UNSUPPORTED, "the NPU reads a value that is neither an input nor state");
}

static Status connect_output(const Emission *e, size_t index, rush_port *port) {
    const Extract *extract = &e->unit->extract;
    const Value *source = before_edge(e, e->method->graph->outputs[index]);
    for (size_t k = 0; k < extract->graph.output_count; k++)
        if (extract->sources[extract->graph.outputs[k]->id] == source->id)
            port->output = extract->graph.outputs[k];
    return port->output ? NULL
                        : fail(RUSH_UNSUPPORTED,
                               "firmware cannot give `%s`, since the NPU does not compute it",
                               port->info->name);
}

static Status add_file(void *user, const char *name, const void *contents, size_t bytes) {
    Emission *e = user;
    SourceFile file = {arena_format(&e->arena, "%s/%s", e->folder, name),
                       {arena_copy(&e->arena, contents, bytes), bytes}};
    return file.path && file.contents.data && ARENA_PUSH(&e->arena, e->files, e->file_count, file)
               ? NULL
               : out_of_memory();
}

static Status generate(void *emission) {
    Emission *e = emission;
    const Method *method = e->method;
    rush_port *inputs = ARENA_NEW(&e->arena, rush_port, method->graph->input_count);
    rush_port *outputs = ARENA_NEW(&e->arena, rush_port, method->output_count);
    Tensor *initials = ARENA_NEW(&e->arena, Tensor, method->state_count);
    if (!inputs || !outputs || !initials)
        return out_of_memory();
    rush_port *states = inputs + method->input_count;
    for (size_t i = 0; i < method->input_count; i++)
        inputs[i].info = &method->inputs[i];
    for (size_t i = 0; i < method->state_count; i++) {
        const State *state = &e->module->states[method->states[i]];
        initials[i] = state_initial(state);
        if (!initials[i].data &&
            !(initials[i].data = arena_array(&e->arena, 1, state_bytes(state))))
            return out_of_memory();
        states[i] = (rush_port){&state->info, .initial = &initials[i]};
    }
    TRY(connect_inputs(e, inputs));
    for (size_t i = 0; i < method->output_count; i++) {
        outputs[i].info = &method->outputs[i];
        TRY(connect_output(e, i, &outputs[i]));
    }
    for (size_t i = 0; i < method->update_count; i++) {
        rush_port *port = &inputs[method->updates[i]];
        if (method->updates[i] < method->input_count)
            return fail(RUSH_UNSUPPORTED, "firmware cannot write to the input `%s`",
                        port->info->name);
        if (port->input)
            TRY(connect_output(e, method->output_count + i, port));
    }
    /* State that nothing reads could not be seen from firmware. */
    size_t state_count = 0;
    for (size_t i = 0; i < method->state_count; i++)
        if (states[i].input)
            states[state_count++] = states[i];
    rush_firmware firmware = {method->input_count,
                              method->output_count,
                              state_count,
                              inputs,
                              outputs,
                              states,
                              add_file,
                              e};
    return e->unit->backend->emit(e->unit->executable, &firmware);
}

static Status emit(Emission *e, const rush_program *program, const char *method) {
    TRY(module_find_method(e->module, method, &e->method));
    e->schedule = program->method_schedules[e->method - e->module->methods];
    TRY(find_unit(e));
    TRY(check_whole(e));
    TRY(program_visit(program, generate, e));
    TRY(folder_create(e->folder));
    for (size_t i = 0; i < e->file_count; i++)
        TRY(file_replace(e->files[i].path, e->files[i].contents));
    return NULL;
}

rush_status rush_emit_c(const rush_program *program, const char *method, const char *folder) {
    Emission e = {.module = &program->module, .folder = folder};
    Status status = emit(&e, program, method);
    arena_release(&e.arena);
    return status;
}
