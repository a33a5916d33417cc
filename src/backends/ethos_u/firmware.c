#include "firmware.h"

#include "base/bits.h"
#include "lower/grid.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* In the templates, @ is the prefix and $ is the prefix in capitals. */

static const char header_start[] =
    "#ifndef $_H\n"
    "#define $_H\n\n"
    "#include <stddef.h>\n"
    "#include <stdint.h>\n\n"
    "#ifdef __cplusplus\n"
    "extern \"C\" {\n"
    "#endif\n\n"
    "/* Signed integers in PyTorch's row-major order. Each q stands for\n"
    " * (q - zero_point) * scale. Keep an input's within min and max. */\n"
    "typedef struct @_tensor {\n"
    "    const char *name;\n"
    "    void *data;\n"
    "    size_t count, element_bytes;\n"
    "    float scale;\n"
    "    int32_t zero_point, min, max;\n"
    "} @_tensor;\n\n";

static const char header_end[] =
    "\n/* These share memory. Write every input before each @_invoke, and read the outputs\n"
    " * before writing an input again. */\n"
    "extern const @_tensor @_inputs[$_INPUT_COUNT], @_outputs[$_OUTPUT_COUNT];\n\n"
    "struct ethosu_driver;\n\n"
    "/* Takes a driver that ethosu_init has set up, and resets the state. */\n"
    "void @_init(struct ethosu_driver *driver);\n"
    "/* Runs the model once. Gives 0, or else a negative number and leaves the state as it was. "
    "*/\n"
    "int @_invoke(void);\n"
    "/* Gives the state its first value. */\n"
    "void @_reset(void);\n"
    "/* Cleans and invalidates the data cache over a range that is aligned to 32 bytes, and gives "
    "0.\n"
    " * It is weak: define your own if your code is unprivileged, or your cache is not the core's. "
    "*/\n"
    "int @_flush_cache(const void *data, size_t bytes);\n\n"
    "#ifdef __cplusplus\n"
    "}\n"
    "#endif\n"
    "#endif\n";

static const char source_start[] =
    "#include \"@.h\"\n\n"
    "#include <string.h>\n\n"
    "/* From Arm's core driver. */\n"
    "int ethosu_invoke_v3(struct ethosu_driver *driver, const void *commands, int command_bytes,\n"
    "                     uint64_t *bases, const size_t *sizes, int count, void *user);\n\n"
    "/* The linker script must put these sections where the NPU can reach them. */\n"
    "#define IN_SECTION(name) __attribute__((section(name), aligned(32)))\n\n"
    "static struct ethosu_driver *npu;\n";

/* Arm's driver expects its caller to have cleaned the cache, and invalidates it only through a hook
 * that does nothing by default, and whose arguments differ between releases. */
static const char cache_flusher[] =
    "\n__attribute__((weak)) int @_flush_cache(const void *data, size_t bytes) {\n"
    "#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'\n"
    "    volatile uint32_t *const ccr = (volatile uint32_t *)0xE000ED14;\n"
    "    volatile uint32_t *const dccimvac = (volatile uint32_t *)0xE000EF70;\n"
    "    uint32_t control, exception;\n"
    "    __asm__ volatile(\"mrs %0, control\\n\\tmrs %1, ipsr\" : \"=r\"(control), "
    "\"=r\"(exception));\n"
    "    if ((control & 1) && !exception) /* unprivileged */\n"
    "        return -1;\n"
    "    __asm__ volatile(\"dsb\" ::: \"memory\");\n"
    "    if (*ccr & 0x10000) /* the cache is on */\n"
    "        for (size_t at = 0; at < bytes; at += 32)\n"
    "            *dccimvac = (uint32_t)((uintptr_t)data + at);\n"
    "    __asm__ volatile(\"dsb\\n\\tisb\" ::: \"memory\");\n"
    "#else\n"
    "    (void)data, (void)bytes;\n"
    "#endif\n"
    "    return 0;\n"
    "}\n";

/* As the host quantizes a state's final value when it reads it again. */
static const char requantizer[] =
    "\nstatic int32_t requantize(float steps, int32_t zero_point, int32_t min, int32_t max) {\n"
    "    if (steps <= (float)(min - zero_point))\n"
    "        return min;\n"
    "    if (steps >= (float)(max - zero_point))\n"
    "        return max;\n"
    "    int32_t whole = (int32_t)steps, away = steps < 0 ? -1 : 1;\n"
    "    float rest = (steps - (float)whole) * (float)away;\n"
    "    return zero_point + whole + (rest > 0.5f || (rest == 0.5f && whole % 2) ? away : 0);\n"
    "}\n";

typedef struct FirmwareText {
    const rush_graph *graph;
    const Settings *settings;
    const Compiled *compiled;
    const rush_firmware *firmware;
    Text header, source;
} FirmwareText;

static void add_template(const FirmwareText *e, Text *text, const char *template) {
    for (const char *c = template; *c; c++) {
        if (*c != '@' && *c != '$')
            text_add_bytes(text, c, 1);
        for (const char *p = e->settings->prefix; (*c == '@' || *c == '$') && *p; p++)
            text_add(text, "%c", *c == '$' ? toupper(*p) : *p);
    }
}

/* A name from the model, as a literal that is safe even inside a comment. */
static void add_name(Text *text, const char *name) {
    text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        text_add(text, *c < 128 && (isalnum(*c) || strchr("_. ", *c)) ? "%c" : "\\%03o", *c);
    text_add(text, "\"");
}

/* In hexadecimal, which is exact, and has no decimal point for a locale to change. */
static void add_float(Text *text, float value) {
    uint32_t bits = float_bits(value);
    int exponent = (int)(bits >> 23 & 255);
    text_add(text, "0x%" PRIx32 "p%df", (bits & 0x7fffff) | (exponent ? 0x800000 : 0),
             (exponent ? exponent : 1) - 150);
}

/* The cache is cleaned and invalidated in whole lines, so nothing else may share an array's last.
 */
static uint64_t whole_lines(uint64_t bytes) {
    return bytes ? align_up(bytes, 32) : 32;
}

static void add_bytes(FirmwareText *e, const char *name, const uint8_t *bytes, size_t count) {
    text_add(&e->source, "\nIN_SECTION(\".rodata.%s_%s\") static const uint8_t %s[%" PRIu64 "] = {",
             e->settings->prefix, name, name, whole_lines(count));
    for (size_t i = 0; i < count; i++)
        text_add(&e->source, i % 24 ? "%d," : "\n    %d,", bytes[i]);
    text_add(&e->source, "%s};\n", count ? "\n" : "0");
}

static int bits_of(const rush_value *value) {
    return 8 * (int)type_bytes(grid_of(value).type);
}

static uint64_t offset_of(const FirmwareText *e, const rush_value *value) {
    const rush_graph *graph = e->graph;
    rush_value *const *values = value->producer ? graph->outputs : graph->inputs;
    size_t i = 0;
    while (values[i] != value)
        i++;
    return e->compiled->offsets[i + (value->producer ? graph->input_count : 0)];
}

/* The inputs or the outputs: a table in the source, and its description in the header. */
static void add_tensors(FirmwareText *e, const rush_port *ports, size_t count, bool inputs) {
    Text *source = &e->source, *header = &e->header;
    add_template(e, header, inputs ? "#define $_INPUT_COUNT" : "#define $_OUTPUT_COUNT");
    text_add(header, " %zu\n", count);
    add_template(e, source,
                 inputs ? "\nconst @_tensor @_inputs[] = {\n"
                        : "\nconst @_tensor @_outputs[] = {\n");
    for (size_t i = 0; i < count; i++) {
        const rush_value *value = inputs ? ports[i].input : ports[i].output;
        const rush_tensor_info *info = ports[i].info;
        NpuGrid grid = grid_of(value);
        text_add(header, "/* %zu: int%d_t ", i, bits_of(value));
        add_name(header, info->name);
        for (int axis = 0; axis < info->rank; axis++)
            text_add(header, "[%" PRId64 "]", info->min_shape[axis]);
        text_add(header, " */\n");

        text_add(source, "    {");
        add_name(source, info->name);
        text_add(source, ", scratch + %" PRIu64 ", %" PRId64 ", %d, ", offset_of(e, value),
                 ELEMENTS(value), bits_of(value) / 8);
        add_float(source, (float)grid.scale);
        text_add(source, ", %" PRId64 ", %" PRId64 ", %" PRId64 "},\n", grid.zero, grid.min,
                 grid.max);
    }
    text_add(source, "};\n");
}

static bool changes_grid(const rush_port *state) {
    if (!state->output || state->initial->dtype != RUSH_F32)
        return false;
    NpuGrid from = grid_of(state->output), to = grid_of(state->input);
    return from.type != to.type || from.scale != to.scale || from.zero != to.zero ||
           from.min < to.min || from.max > to.max;
}

static void add_state(FirmwareText *e, size_t index) {
    const rush_port *state = &e->firmware->states[index];
    const rush_value *value = state->input;
    NpuGrid grid = grid_of(value);
    text_add(&e->source, "\n/* ");
    add_name(&e->source, state->info->name);
    text_add(&e->source, " */\nstatic int%d_t state_%zu[%" PRId64 "];\n", bits_of(value), index,
             ELEMENTS(value));
    text_add(&e->source, "static const int%d_t first_state_%zu[] = {", bits_of(value), index);
    const rush_tensor *first = state->initial;
    for (int64_t i = 0, count = ELEMENTS(value); i < count; i++) {
        int64_t q = first->dtype == RUSH_F32
                        ? grid_round(grid, ((const float *)first->data)[i])
                        : integer_at(first->data, first->dtype, i) - dtype_offset(first->dtype);
        text_add(&e->source, "%s%" PRId64 ",", i % 16 ? "" : "\n    ", q);
    }
    text_add(&e->source, "\n};\n");
}

static void add_state_update(FirmwareText *e, size_t index) {
    const rush_port *state = &e->firmware->states[index];
    Text *source = &e->source;
    uint64_t offset = offset_of(e, state->output);
    if (!changes_grid(state)) {
        text_add(source, "    memcpy(state_%zu, scratch + %" PRIu64 ", sizeof state_%zu);\n", index,
                 offset, index);
        return;
    }
    NpuGrid from = grid_of(state->output), to = grid_of(state->input);
    text_add(source,
             "    for (size_t i = 0; i < %" PRId64 "; i++) {\n"
             "        int%d_t q;\n"
             "        memcpy(&q, scratch + %" PRIu64 " + i * sizeof q, sizeof q);\n"
             "        float real = (float)(q - %" PRId64 ") * ",
             ELEMENTS(state->input), bits_of(state->output), offset, from.zero);
    add_float(source, (float)from.scale);
    text_add(source, ";\n        state_%zu[i] = (int%d_t)requantize(real * ", index,
             bits_of(state->input));
    add_float(source, 1 / (float)to.scale);
    text_add(source, ", %" PRId64 ", %" PRId64 ", %" PRId64 ");\n    }\n", to.zero, to.min, to.max);
}

static void add_functions(FirmwareText *e) {
    Text *source = &e->source;
    const rush_port *states = e->firmware->states;
    size_t count = e->firmware->state_count;
    bool requantizes = false;
    for (size_t i = 0; i < count; i++)
        requantizes |= changes_grid(&states[i]);
    text_add(source, "%s", requantizes ? requantizer : "");

    add_template(e, source, cache_flusher);

    bool fast = e->compiled->fast_scratch_bytes;
    add_template(e, source,
                 "\nvoid @_init(struct ethosu_driver *driver) {\n"
                 "    /* The start-up code may have written these through the cache. */\n"
                 "    int failed = @_flush_cache(commands, sizeof commands);\n"
                 "    failed |= @_flush_cache(weights, sizeof weights);\n");
    if (fast)
        add_template(e, source,
                     "    failed |= @_flush_cache(fast_scratch, sizeof fast_scratch);\n");
    add_template(e, source,
                 "    npu = failed ? NULL : driver;\n"
                 "    @_reset();\n"
                 "}\n\n"
                 "void @_reset(void) {\n");
    for (size_t i = 0; i < count; i++)
        text_add(source, "    memcpy(state_%zu, first_state_%zu, sizeof state_%zu);\n", i, i, i);

    add_template(e, source, "}\n\nint @_invoke(void) {\n    if (!npu)\n        return -1;\n");
    for (size_t i = 0; i < count; i++)
        text_add(source, "    memcpy(scratch + %" PRIu64 ", state_%zu, sizeof state_%zu);\n",
                 offset_of(e, states[i].input), i, i);
    /* Some releases of the driver read and write a third region even where they are given two. */
    text_add(source,
             "    uint64_t bases[3] = {(uintptr_t)weights, (uintptr_t)scratch, %s};\n"
             "    const size_t sizes[3] = {sizeof weights, sizeof scratch, %s};\n"
             "    const int command_bytes = %" PRIu64 ", regions = %d;\n",
             fast ? "(uintptr_t)fast_scratch" : "0", fast ? "sizeof fast_scratch" : "0",
             e->compiled->command_bytes, 2 + fast);
    add_template(
        e, source,
        "    int failed = @_flush_cache(scratch, sizeof scratch) ||\n"
        "        ethosu_invoke_v3(npu, commands, command_bytes, bases, sizes, regions, NULL);\n"
        "    if (@_flush_cache(scratch, sizeof scratch) || failed)\n"
        "        return -1;\n");
    for (size_t i = 0; i < count; i++)
        if (states[i].output)
            add_state_update(e, i);
    text_add(source, "    return 0;\n}\n");
}

static void add_scratch(FirmwareText *e, const char *name, uint64_t bytes) {
    text_add(&e->source, "IN_SECTION(\".bss.%s_%s\") static uint8_t %s[%" PRIu64 "];\n",
             e->settings->prefix, name, name, whole_lines(bytes));
}

static void write_texts(FirmwareText *e) {
    const Settings *s = e->settings;
    const Compiled *c = e->compiled;
    const rush_firmware *f = e->firmware;
    Text *texts[] = {&e->header, &e->source};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        text_add(texts[i], "/* Written by Rushlight " RUSH_VERSION " for %s (%s, %s). */\n",
                 s->target, s->system_config, s->memory_mode_name);
    add_template(e, &e->header, header_start);
    add_template(e, &e->source, source_start);
    add_scratch(e, "scratch", c->scratch_bytes);
    if (c->fast_scratch_bytes)
        add_scratch(e, "fast_scratch", c->fast_scratch_bytes);
    add_tensors(e, f->inputs, f->input_count, true);
    add_tensors(e, f->outputs, f->output_count, false);
    add_template(e, &e->header, header_end);

    add_bytes(e, "commands", compiled_commands(c), c->command_bytes);
    add_bytes(e, "weights", compiled_commands(c) + c->command_bytes, c->weight_bytes);
    for (size_t i = 0; i < f->state_count; i++)
        add_state(e, i);
    add_functions(e);
}

static Status check_budget(const FirmwareText *e) {
    uint64_t needed = compiled_sram(e->compiled, e->settings), state = 0;
    for (size_t i = 0; i < e->firmware->state_count; i++) {
        const rush_value *value = e->firmware->states[i].input;
        state += (uint64_t)(ELEMENTS(value) * bits_of(value) / 8);
    }
    if (!e->settings->sram || needed + state <= e->settings->sram)
        return NULL;
    return fail(RUSH_UNSUPPORTED,
                "the NPU needs %" PRIu64 " bytes of SRAM and the state %" PRIu64
                " more, but the budget is %" PRIu64,
                needed, state, e->settings->sram);
}

static Status check_states(const rush_firmware *firmware) {
    for (const rush_port *state = firmware->states;
         state < firmware->states + firmware->state_count; state++) {
        const rush_tensor *first = state->initial;
        for (int64_t i = 0; first->dtype == RUSH_F32 && i < ELEMENTS(state->input); i++)
            if (isnan(((const float *)first->data)[i]))
                return fail(RUSH_UNSUPPORTED,
                            "the state `%s` starts with a NaN, and firmware keeps integers",
                            state->info->name);
    }
    return NULL;
}

static Status add_file(const FirmwareText *e, const char *extension, const Text *text) {
    char name[64];
    snprintf(name, sizeof name, "%s.%s", e->settings->prefix, extension);
    return text->failed ? out_of_memory()
                        : e->firmware->add_file(e->firmware->user, name, text->chars, text->length);
}

Status firmware_emit(const rush_graph *graph, const Settings *settings, const Compiled *compiled,
                     const rush_firmware *firmware) {
    FirmwareText e = {
        .graph = graph, .settings = settings, .compiled = compiled, .firmware = firmware};
    TRY(check_budget(&e));
    TRY(check_states(firmware));
    write_texts(&e);
    Status status = add_file(&e, "h", &e.header);
    if (!status)
        status = add_file(&e, "c", &e.source);
    text_release(&e.header);
    text_release(&e.source);
    return status;
}
