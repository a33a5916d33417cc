/* `--emit-c`: a method's steps in order, its arena, and the two files around them. */
#include "compiler/firmware/firmware.h"

#include "base/os/file.h"
#include "base/os/folder.h"
#include "base/placement.h"
#include "compiler/firmware/targets.h"

/* A line of the Cortex-M's data cache, which is cleaned whole. */
enum { LINE_BYTES = 32, PLACEMENT_SCALE = 256 / LINE_BYTES };

extern const char firmware_types[], firmware_rounding[], firmware_sorting[], firmware_layers[],
    firmware_products[], firmware_convolution[], firmware_depthwise[];

/* In the templates, @ is the prefix and $ is the prefix in capitals. */
static const char header_start[] =
    "#ifndef $_H\n"
    "#define $_H\n\n"
    "#include <stddef.h>\n"
    "#include <stdint.h>\n\n"
    "#ifdef __cplusplus\n"
    "extern \"C\" {\n"
    "#endif\n\n"
    "/* Elements in PyTorch's row-major order: floats, or else signed integers. Each of those, q,\n"
    " * stands for (q - zero_point) * scale. Keep an input's within min and max. */\n"
    "typedef struct @_tensor {\n"
    "    const char *name;\n"
    "    void *data;\n"
    "    size_t count, element_bytes;\n"
    "    float scale;\n"
    "    int32_t zero_point, min, max;\n"
    "    int32_t is_float;\n"
    "} @_tensor;\n\n";

static const char header_end[] = "/* Runs the model once. Gives 0, or else leaves the state as it "
                                 "was and gives a negative number:\n"
                                 " * -1 if a device fails, or -2 for a bad index, divisor or "
                                 "assertion, or a NaN to be rounded. */\n"
                                 "int @_invoke(void);\n"
                                 "/* Gives the state its first value. */\n"
                                 "void @_reset(void);\n\n"
                                 "#ifdef __cplusplus\n"
                                 "}\n"
                                 "#endif\n"
                                 "#endif\n";

static const char exact_floats[] =
    "/* Each float operation rounds by itself, so that all cores agree. */\n"
    "#ifdef __clang__\n"
    "#pragma clang fp contract(off) reassociate(off)\n"
    "#else\n"
    "#pragma GCC optimize(\"fp-contract=off\", \"no-fast-math\")\n"
    "#endif\n";

static const char mathematics[] =
    "#if defined(__clang__) && __FINITE_MATH_ONLY__\n"
    "#error \"This model needs infinities and NaN: add -fno-fast-math\"\n"
    "#endif\n"
    "#include <math.h>\n";

typedef struct FirmwareJob {
    Emission e;
    const Unit **units; /* the device's */
    rush_firmware device;
    size_t arena_bytes;
    Text header, source, ports, entries;
} FirmwareJob;

static void add_template(const Emission *e, Text *text, const char *template) {
    for (const char *c = template; *c; c++) {
        if (*c == '@' || *c == '$')
            text_add(text, "%s", *c == '@' ? e->prefix : e->capitals);
        else
            text_add_bytes(text, c, 1);
    }
}

static void find_parts(FirmwareJob *job) {
    Emission *e = &job->e;
    job->units = MAKE(e, const Unit *, e->module->partition_count);
    rush_part *parts = job->device.parts = MAKE(e, rush_part, e->module->partition_count);
    size_t count = 0;
    for (size_t s = 0; s < e->schedule->segment_count; s++) {
        const Segment *segment = &e->schedule->segments[s];
        for (const Unit *unit = segment->units; unit < segment->units + segment->unit_count;
             unit++) {
            if (!unit->backend->emit_parts || (count && unit->backend != job->units[0]->backend))
                continue;
            parts[count].executable = unit->executable;
            job->units[count++] = unit;
        }
    }
    job->device.part_count = count;
}

static const Unit *part_with(const FirmwareJob *job, size_t node) {
    for (size_t i = 0; i < job->device.part_count; i++)
        if (node >= job->units[i]->partition->first && node < job->units[i]->partition->end)
            return job->units[i];
    return NULL;
}

/* Names every obstacle at once. */
static void check_method(FirmwareJob *job) {
    Emission *e = &job->e;
    const Method *method = e->method;
    const Graph *graph = method->graph;
    Text *text = &job->source;
    for (size_t i = 0; i < graph->input_count; i++) {
        const Value *input = graph->inputs[i];
        const TensorInfo *info =
            i < method->input_count
                ? &method->inputs[i]
                : &e->module->states[method->states[i - method->input_count]].info;
        if (!SHAPE_KNOWN(input))
            give_up(e, fail(RUSH_UNSUPPORTED,
                            "firmware needs fixed sizes, and `%s` has none\nhelp: compile the .pt2 "
                            "with --shape",
                            info->name));
        if (!c_element_type(input->dtype))
            text_add(text, "\n  `%s`: firmware has no %s", info->name,
                     rush_dtype_name(input->dtype));
        if (i < method->input_count && info->written)
            text_add(text, "\n  `%s`: firmware cannot write to an input", info->name);
    }
    for (size_t i = 0; i < graph->output_count; i++)
        if (!graph->outputs[i]->producer && !c_element_type(graph->outputs[i]->dtype))
            text_add(text, "\n  output %zu: firmware has no %s", i,
                     rush_dtype_name(graph->outputs[i]->dtype));
    for (size_t i = 0; i < graph->node_count; i++) {
        const char *reason = part_with(job, i) ? NULL : firmware_refusal(graph->nodes[i]);
        if (!reason)
            continue;
        text_add(text, "\n  ");
        origin_print(text, graph->nodes[i]->origin);
        text_add(text, ": %s", reason);
    }
    if (text->length)
        give_up(e,
                fail(RUSH_UNSUPPORTED, "the model cannot be written as firmware%s", text->chars));
}

/* A device checks none. Those that it computes itself are known to be in range. */
static void check_indices(Emission *e, const Extract *part) {
    for (size_t i = 0; i < part->graph.node_count; i++) {
        const Node *node = part->graph.nodes[i];
        int64_t least, end;
        for (size_t k = 0; k < node->input_count; k++)
            if (index_bounds(node, k, &least, &end) && !node->inputs[k]->producer &&
                !node->inputs[k]->data)
                write_index_check(e, e->method->graph->values[part->sources[node->inputs[k]->id]],
                                  least, end);
    }
}

/* The part has a region of the arena. Its results stay there only if no step follows. */
static void write_part(FirmwareJob *job, size_t number, FirmwareStore *region) {
    Emission *e = &job->e;
    const Graph *graph = e->method->graph;
    const Unit *unit = job->units[number];
    const Graph *own = &unit->extract.graph;
    const uint64_t *offsets = job->device.parts[number].offsets;
    step_open(e, unit->backend->name);
    check_indices(e, &unit->extract);
    for (size_t i = 0; i < own->input_count; i++) {
        const Value *value = graph->values[unit->extract.sources[own->inputs[i]->id]];
        Held to = held_by_device(value, region, *offsets++);
        if (held_of(e, value)->store != region)
            copy_held(e, value, &to, held_of(e, value));
    }
    c_line(e, "if (device_run(%zu, %s)) return -1;", number,
           c_pointer(e, &(Held){region, .dtype = RUSH_I8}));
    bool is_last = number + 1 == job->device.part_count &&
                   only_relabels(graph, unit->partition->end, graph->node_count);
    for (size_t i = 0; i < own->output_count; i++) {
        const Value *value = graph->values[unit->extract.sources[own->outputs[i]->id]];
        Held from = held_by_device(value, region, *offsets++), *held = &e->held[value->id];
        *held =
            is_last ? from : hold_anew(e, value, view_row_major(value->shape, value->rank), &from);
        if (!is_last)
            copy_held(e, value, held, &from);
    }
    step_close(e);
}

static void write_steps(FirmwareJob *job) {
    Emission *e = &job->e;
    const Graph *graph = e->method->graph;
    const rush_firmware *device = &job->device;
    e->held = MAKE(e, Held, graph->value_count);
    e->readers = MAKE(e, const Node *, graph->value_count);
    for (size_t i = 0; i < graph->node_count; i++)
        for (Operands it = {.node = graph->nodes[i]}; next_operand(&it);)
            e->readers[(*it.slot)->id] = part_with(job, i) ? NULL : graph->nodes[i];
    FirmwareStore **regions = MAKE(e, FirmwareStore *, device->part_count + 1);
    for (size_t i = 0; i < device->part_count; i++)
        regions[i] = store_create(e, (int64_t)device->parts[i].scratch_bytes);
    hold_inputs(e, device->part_count ? job->units[0] : NULL, device->parts, regions[0]);
    for (size_t i = 0, part = 0; i < graph->node_count;) {
        const Unit *unit = part_with(job, i);
        if (unit) {
            write_part(job, part, regions[part]);
            part++;
        } else {
            write_node(e, graph->nodes[i]);
        }
        i = unit ? unit->partition->end : i + 1;
    }
    hold_outputs(e);
}

/* The planner aligns far more than a microcontroller can afford, so it is given larger sizes. */
static void lay_out_arena(FirmwareJob *job) {
    Emission *e = &job->e;
    size_t count = e->stores ? e->stores->offset + 1 : 0, total;
    rush_buffer *buffers = MAKE(e, rush_buffer, count);
    for (const FirmwareStore *s = e->stores; s; s = s->next)
        buffers[s->offset] =
            (rush_buffer){s->used * s->bytes * PLACEMENT_SCALE, s->first, s->last, 0};
    Status status = place_buffers(buffers, count, &total);
    if (status)
        give_up(e, status);
    text_add(&job->source, "\n/* Where each tensor lies in the arena. */\nenum {");
    for (size_t i = 0; i < count; i++) {
        size_t end = (buffers[i].offset + buffers[i].bytes) / PLACEMENT_SCALE;
        job->arena_bytes = end > job->arena_bytes ? end : job->arena_bytes;
        text_add(&job->source, "%sAT%zu = %zu,", i % 6 ? " " : "\n    ", i,
                 buffers[i].offset / PLACEMENT_SCALE);
    }
    job->arena_bytes += e->needs & NEEDS_LAYERS ? OVERRUN_BYTES : 0;
    if (job->arena_bytes > INT32_MAX)
        give_up(e, fail(RUSH_UNSUPPORTED, "the firmware would need %zu bytes of RAM",
                        job->arena_bytes));
    text_add(&job->source, "\n    ARENA_BYTES = %zu\n};\n",
             (size_t)align_up(job->arena_bytes + !job->arena_bytes, LINE_BYTES));
    add_template(e, &job->source,
                 "__attribute__((section(\".bss.@_scratch\"), aligned(32))) static int8_t "
                 "scratch[ARENA_BYTES];\n");
}

static void check_budget(FirmwareJob *job) {
    const rush_firmware *device = &job->device;
    size_t needed = device->budget_used + (device->arena_is_elsewhere ? 0 : job->arena_bytes);
    if (device->budget && needed + job->e.state_bytes > device->budget)
        give_up(
            &job->e,
            fail(RUSH_UNSUPPORTED,
                 "the model needs %zu bytes of SRAM and the state %zu more, but the budget is %zu",
                 needed, job->e.state_bytes, device->budget));
}

static void write_entries(FirmwareJob *job, const char *driver) {
    Emission *e = &job->e;
    Text *text = &job->entries;
    text_add(text, "\nvoid %s_init(%s *driver) {\n    %s;\n    %s_reset();\n}\n", e->prefix, driver,
             job->device.part_count ? "device_init(driver)" : "(void)driver", e->prefix);
    text_add(text, "\nint %s_invoke(void) {\n    static int (*const steps[])(void) = {", e->prefix);
    for (size_t i = 0; i < e->step_count; i++)
        text_add(text, "%sstep%zu,", i % 10 ? " " : "\n        ", i);
    text_add(text,
             "\n    };\n    int result = 0;\n"
             "    for (size_t i = 0; i < %zu && result == 0; i++)\n"
             "        result = steps[i]();\n    return result;\n}\n",
             e->step_count);
}

static rush_firmware_size size_of_firmware(const FirmwareJob *job) {
    return (rush_firmware_size){job->e.flash_bytes + job->device.flash_bytes,
                                (size_t)align_up(job->arena_bytes, LINE_BYTES) +
                                    job->e.state_bytes + job->device.ram_bytes};
}

static void write_header(FirmwareJob *job, const char *driver) {
    const Emission *e = &job->e;
    Text *header = &job->header;
    rush_firmware_size size = size_of_firmware(job);
    text_add(header,
             "\n/* Without the code and the stack. */\n#define %s_FLASH_BYTES %zu\n#define "
             "%s_RAM_BYTES %zu\n",
             e->capitals, size.flash_bytes, e->capitals, size.ram_bytes);
    add_template(
        e, header,
        "\n/* These share memory. Write every input before each @_invoke, and read the outputs\n"
        " * before writing an input again. */\n");
    text_add(
        header, "extern const %s_tensor %s_inputs[%s], %s_outputs[%s];\n\n%s", e->prefix, e->prefix,
        e->method->input_count ? c_text(&job->e, "%s_INPUT_COUNT", e->capitals) : "", e->prefix,
        e->method->output_count ? c_text(&job->e, "%s_OUTPUT_COUNT", e->capitals) : "",
        job->device.header ? job->device.header : "");
    text_add(header, "/* Takes %s, and resets the state. */\nvoid %s_init(%s *driver);\n",
             job->device.part_count ? "a driver that has been set up" : "NULL", e->prefix, driver);
    add_template(e, header, header_end);
}

static void append(Emission *e, Text *to, const Text *from) {
    if (from->failed || (from->length && !text_add_bytes(to, from->chars, from->length)))
        give_up(e, out_of_memory());
}

static void write_files(FirmwareJob *job) {
    const char *const kernels[] = {mathematics,       firmware_rounding, firmware_sorting,
                                   firmware_layers,   firmware_products, firmware_convolution,
                                   firmware_depthwise};
    Emission *e = &job->e;
    const char *driver = job->device.part_count ? job->device.driver : "void";
    const char *title = "/* Written by Rushlight " RUSH_VERSION ". */\n";
    text_add(&job->header, "%s", title);
    add_template(e, &job->header, header_start);
    text_add(&job->source, "%s\n%s\n#include \"%s.h\"\n\n#include <string.h>\n\n%s", title,
             exact_floats, e->prefix, firmware_types);
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        if (e->needs >> i & 1)
            text_add(&job->source, "\n%s", kernels[i]);
    write_ports(e, &job->header, &job->ports);
    lay_out_arena(job);
    check_budget(job);
    write_header(job, driver);
    write_entries(job, driver);
    text_add(&job->source, "%s", job->device.source ? job->device.source : "");
    append(e, &job->source, &e->constants);
    append(e, &job->source, &e->steps);
    append(e, &job->source, &job->ports);
    append(e, &job->source, &job->entries);
    if (job->header.failed || job->source.failed)
        give_up(e, out_of_memory());
}

static Status generate(void *user) {
    FirmwareJob *job = user;
    Emission *e = &job->e;
    if (setjmp(e->escape))
        return e->failure;
    TRY(firmware_prefix(&e->module->settings, &e->prefix));
    char *capitals = must_have(e, arena_copy(&e->arena, e->prefix, strlen(e->prefix) + 1));
    for (char *c = capitals; *c; c++)
        *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    e->capitals = capitals;
    job->device.prefix = e->prefix;
    find_parts(job);
    check_method(job);
    if (job->device.part_count)
        TRY(job->units[0]->backend->emit_parts(&job->device));
    write_steps(job);
    write_files(job);
    return NULL;
}

static Status save(Emission *e, const char *folder, char extension, const Text *text) {
    const char *path = arena_format(&e->arena, "%s/%s.%c", folder, e->prefix, extension);
    return path ? file_replace(path, (Bytes){(const uint8_t *)text->chars, text->length})
                : out_of_memory();
}

static Status emit(FirmwareJob *job, const rush_program *program, const char *method,
                   const char *folder) {
    Emission *e = &job->e;
    TRY(module_find_method(e->module, method, &e->method));
    if (method_size_count(e->module, e->method) > 1)
        return fail(RUSH_UNSUPPORTED, "firmware has one size; give --shape once for each input");
    e->schedule = program->method_schedules[e->method - e->module->methods];
    TRY(program_visit(program, generate, job));
    TRY(folder_create(folder));
    TRY(save(e, folder, 'h', &job->header));
    return save(e, folder, 'c', &job->source);
}

rush_status rush_emit_firmware(const rush_program *program, const char *method, const char *folder,
                               rush_firmware_size *size) {
    FirmwareJob job = {.e.module = &program->module};
    Status status = emit(&job, program, method, folder);
    if (!status && size)
        *size = size_of_firmware(&job);
    Text *texts[] = {&job.header,  &job.source,      &job.ports,
                     &job.entries, &job.e.constants, &job.e.steps};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        text_release(texts[i]);
    memory_release(job.device.header);
    memory_release(job.device.source);
    arena_release(&job.e.arena);
    return status;
}

rush_status rush_emit_c(const rush_program *program, const char *method, const char *folder) {
    return rush_emit_firmware(program, method, folder, NULL);
}
