/* The ethos-u backend. docs/ethos-u.md describes it. */
#include "firmware.h"
#include "lower/partition.h"
#include "tosa_tools.h"

typedef struct Executable {
    const rush_graph *graph;
    Settings settings;
    const Compiled *compiled; /* NULL in the copy that `compare` loads, which needs no Vela */
    rush_figure figures[6];
} Executable;

static rush_status check_settings(const rush_settings *given) {
    Settings settings;
    Package package;
    TRY(settings_read(given, &settings));
    TRY(vela_find(&package));
    return tosa_tools_find(&package);
}

static bool accept_node(const rush_node *node, const rush_settings *settings, char *reason,
                        size_t capacity) {
    return accepts(node, targets_u85(settings), reason, capacity);
}

static rush_status compile_partition(const rush_graph *graph, const rush_settings *given,
                                     void **cache, size_t *cache_bytes) {
    Settings settings;
    TRY(settings_read(given, &settings));
    Buffer compiled = {0};
    rush_status status = vela_compile(graph, &settings, &compiled);
    if (status)
        buffer_release(&compiled);
    *cache = compiled.data;
    *cache_bytes = compiled.size;
    return status;
}

static void list_figures(Executable *e) {
    const Compiled *c = e->compiled;
    rush_figure *next = e->figures;
    *next++ = (rush_figure){"cycles", (double)c->cycles};
    *next++ = (rush_figure){"microseconds", (double)c->nanoseconds / 1000};
    *next++ = (rush_figure){"sram_bytes", (double)compiled_sram(c, &e->settings)};
    *next++ = (rush_figure){"flash_bytes", (double)(c->command_bytes + c->weight_bytes)};
    if (e->settings.memory_mode == DEDICATED_SRAM)
        *next = (rush_figure){"dram_bytes", (double)c->scratch_bytes};
}

static rush_status load_partition(const rush_graph *graph, const rush_settings *given,
                                  const void *cache, size_t cache_bytes, void **result) {
    Settings settings;
    TRY(settings_read(given, &settings));
    if (cache_bytes && !compiled_fits(cache, cache_bytes, graph))
        return host->fail(RUSH_INVALID_FILE, NULL,
                          "Vela's command stream in this file is damaged; compile the model again");
    Executable *e = *result = host->allocate(sizeof *e);
    if (!e)
        return out_of_memory();
    *e = (Executable){.graph = graph, .settings = settings, .compiled = cache_bytes ? cache : NULL};
    if (e->compiled)
        list_figures(e);
    return NULL;
}

static void unload_partition(void *executable) {
    host->release(executable);
}

static const rush_figure *describe_partition(void *executable) {
    return ((Executable *)executable)->figures;
}

static rush_status emit_partition(void *executable, const rush_firmware *firmware) {
    const Executable *e = executable;
    if (!e->compiled)
        return host->fail(RUSH_INVALID_FILE, NULL,
                          "this file has no command stream; compile the model again");
    return firmware_emit(e->graph, &e->settings, e->compiled, firmware);
}

static void discard_plan(void *plan) {
    reference_release(plan);
    host->release(plan);
}

static rush_status make_plan(void *executable, void *session, const rush_graph *graph, int threads,
                             void **plan, size_t *scratch_bytes) {
    (void)session, (void)threads;
    Reference *reference = host->allocate(sizeof *reference);
    if (!reference)
        return out_of_memory();
    rush_status status =
        reference_prepare(reference, graph, ((Executable *)executable)->settings.u85);
    if (status)
        discard_plan(reference);
    *plan = status ? NULL : reference;
    *scratch_bytes = 0;
    return status;
}

static rush_status run_plan(void *plan, rush_call *call) {
    return reference_run(plan, call);
}

static const rush_pattern patterns[] = {RUSH_PATTERN_REINTERPRET, RUSH_PATTERN_DEPTHWISE,
                                        RUSH_PATTERN_NATIVE, RUSH_PATTERN_WIDER, RUSH_PATTERNS_END};

static const rush_backend backend = {
    .size = sizeof backend,
    .name = "ethos-u",
    .flags = RUSH_COSTLY_BOUNDARY | RUSH_OPAQUE | RUSH_NARROWS_INT64 | RUSH_INTEGERS_ONLY |
             RUSH_SIGNED_INTEGERS,
    .ops = operator_names,
    .option_keys = option_keys,
    .notice = "`ethos-u` runs on Arm's TOSA reference model here, not on an NPU",
    .check = check_settings,
    .patterns = patterns,
    .rescale = rescale_sum,
    .accept = accept_node,
    .compile = compile_partition,
    .load = load_partition,
    .unload = unload_partition,
    .describe = describe_partition,
    .plan = make_plan,
    .discard = discard_plan,
    .run = run_plan,
    .emit = emit_partition,
};

const rush_plugin *rush_plugin_open(const rush_host *given) {
    static const rush_backend *const backends[] = {&backend, NULL};
    static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};
    __atomic_store_n(&host, given, __ATOMIC_RELAXED);
    return &plugin;
}
