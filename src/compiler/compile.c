/* The pipeline: import, the passes, and the bytes of a .rush file, which are then opened. */
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/options.h"
#include "base/os/mapping.h"
#include "base/processor.h"
#include "compiler/attach.h"
#include "compiler/audit/audit.h"
#include "compiler/firmware/targets.h"
#include "compiler/split.h"
#include "format/format.h"
#include "import/import.h"
#include "passes/passes.h"
#include "quant/runner.h"
#include "runtime/program.h"

#include <stdlib.h>

/* A pass is a rule, or a function of a whole graph. */
typedef struct Pass {
    const char *name; /* NULL ends a list */
    Rule rule;
    Status (*run)(const Placement *placement, Graph *graph);
} Pass;

static const Pass early_passes[] = {
    {"simplify", simplify, NULL},
    {"multiply_short_transforms", multiply_short_transforms, NULL},
    {"merge_twins", merge_twins, NULL},
    {"recover_integer_weights", recover_integer_weights, NULL},
    {"normalize_matmuls", normalize_matmuls, NULL}, /* before folding transposes their weights */
    {"fold_constants", fold_constants, NULL},
    {"normalize_matmuls", normalize_matmuls, NULL},
    {"merge_twins", merge_twins, NULL},
    {"drop_idle_taps", drop_idle_taps, NULL},
    {"fold_constants", fold_constants, NULL},
    {"recover_functions", recover_functions, NULL},
    {"recover_attention", recover_attention, NULL},
    {"simplify", simplify, NULL},
    {"share_heads", share_heads, NULL},
    {"simplify", simplify, NULL},
    {"fold_affine", fold_affine, NULL},
    {0},
};

/* These end them, unless calibration is to see every token at every layer. */
static const Pass sparing_passes[] = {{"hoist_slices", hoist_slices, NULL}, {0}};

/* `--quantize` and store_caches come before these. */
static const Pass late_passes[] = {
    {"type_quantization", type_quantization, NULL},
    {"absorb_conversions", absorb_conversions, NULL},
    {"spell_out_rotations", spell_out_rotations, NULL},
    {"merge_twins", merge_twins, NULL},
    {"keep_weights_narrow", keep_weights_narrow, NULL},
    {"narrow_weights", narrow_weights, NULL},
    {"widen_activations", widen_activations, NULL},
    {"round_before_clamp", round_before_clamp, NULL},
    {"apply_patterns", apply_patterns, NULL},
    {"suppress_on_device", suppress_on_device, NULL},
    {"part_final_values", NULL, part_final_values},
    {"partition", NULL, partition_graph},
    {"prepare_backends", NULL, prepare_backends},
    {0},
};

typedef struct Compilation {
    rush_compile_options options;
    Module module;
    Registry registry;
    Placement placement;
    rush_backend microcontroller;
    const char *print_after; /* a pass, or "import" */
} Compilation;

static void ignore_warning(void *user, const char *message) {
    (void)user, (void)message;
}

static bool ignore_progress(void *user, const char *message, size_t done, size_t total) {
    (void)user, (void)message, (void)done, (void)total;
    return true;
}

static Status warn(const Compilation *c, Text *text) {
    char *message = text_finish(text);
    if (!message)
        return out_of_memory();
    c->options.warn(c->options.user, message);
    memory_release(message);
    return NULL;
}

static Status after_pass(const Compilation *c, const char *name, const Graph *graph) {
    if (c->print_after && *name && strcmp(c->print_after, name) == 0) {
        Text text = {0};
        text_add(&text, "the graph after %s:\n", name);
        graph_print(&text, graph);
        TRY(warn(c, &text));
    }
#ifndef NDEBUG
    TRY(status_prefix(graph_verify(graph), "internal error after %s", name));
#endif
    return NULL;
}

static Status run_passes(Compilation *c, const char *after, const Pass *passes, Graph *graph) {
    TRY(after_pass(c, after, graph));
    for (const Pass *pass = passes; pass->name; pass++) {
        TRY(pass->rule ? rewrite(&c->module.arena, graph, pass->rule, &c->placement)
                       : pass->run(&c->placement, graph));
        TRY(after_pass(c, pass->name, graph));
    }
    return NULL;
}

static Status run_early_passes(void *compilation, Graph *graph) {
    return run_passes(compilation, "import", early_passes, graph);
}

static Status run_sparing_passes(void *compilation, Graph *graph) {
    return run_passes(compilation, "", sparing_passes, graph);
}

static Status run_late_passes(void *compilation, Graph *graph) {
    return run_passes(compilation, "quantize", late_passes, graph);
}

static Status prefer(Compilation *c, const char *name) {
    Placement *placement = &c->placement;
    const rush_backend *backend;
    TRY(registry_find(&c->registry, name, &backend));
    for (size_t i = 0; i < placement->count; i++)
        if (placement->backends[i] == backend ||
            strcmp(placement->backends[i]->name, "reference") == 0)
            return NULL;
    return ARENA_PUSH(&c->module.arena, placement->backends, placement->count, backend)
               ? NULL
               : out_of_memory();
}

static Status choose_backends(Compilation *c) {
    const rush_compile_options *options = &c->options;
    Placement *placement = &c->placement;
    *placement = (Placement){
        .exclude = options->exclude,
        .exclude_matched = ARENA_NEW(&c->module.arena, bool, list_length(options->exclude)),
        .no_fallback = options->no_fallback,
        .module = &c->module,
    };
    if (!placement->exclude_matched)
        return out_of_memory();
    const rush_backend *firmware = microcontroller_backend(options->target, &c->microcontroller);
    size_t named = list_length(options->backends);
    if (firmware && (named > 1 || (named && strcmp(options->backends[0], "cpu") != 0)))
        return fail(
            RUSH_INVALID_ARGUMENT,
            "the target `%s` takes no --backend; with an NPU, name its target, whatever the core",
            options->target);
    if (firmware) {
        placement->named = 1;
        bool pushed =
            ARENA_PUSH(&c->module.arena, placement->backends, placement->count, firmware) &&
            ARENA_PUSH(&c->module.arena, placement->backends, placement->count, &backend_reference);
        return pushed ? NULL : out_of_memory();
    }
    for (size_t i = 0; i < list_length(options->backends); i++)
        TRY(prefer(c, options->backends[i]));
    placement->named = placement->count ? placement->count : 1;
    TRY(prefer(c, "cpu"));
    return prefer(c, "reference");
}

static Status check_backend_option(const Placement *placement, const char *option) {
    size_t length = strcspn(option, "=");
    if (!option[length])
        return fail(RUSH_INVALID_ARGUMENT, "the backend option `%s` is not KEY=VALUE", option);
    for (size_t i = 0; i < placement->count; i++) {
        const char *const *keys = placement->backends[i]->option_keys;
        for (size_t k = 0; k < list_length(keys); k++)
            if (strlen(keys[k]) == length && strncmp(keys[k], option, length) == 0)
                return NULL;
    }
    return fail(RUSH_INVALID_ARGUMENT, "no backend in use has the option `%.*s`", (int)length,
                option);
}

static Status choose_settings(Compilation *c) {
    const rush_compile_options *options = &c->options;
    static const char *const none[] = {NULL};
    rush_settings *settings = &c->module.settings;
    *settings = (rush_settings){
        .target = options->target ? options->target : "",
        .precision = options->precision ? options->precision : RUSH_F32,
        .options = options->backend_options ? options->backend_options : none,
    };
    if (!dtype_is_float(settings->precision) || settings->precision == RUSH_F64)
        return fail(RUSH_INVALID_ARGUMENT, "the precision must be f32, bf16 or f16");
    Dtype cache = options->kv_cache;
    if (cache && cache != RUSH_F32 && cache != RUSH_F16 && cache != RUSH_I8)
        return fail(RUSH_INVALID_ARGUMENT, "a KV cache must be f32, f16 or int8");
    if (cache && !takes_language_models(&c->placement))
        return fail(RUSH_UNSUPPORTED,
                    "--kv-cache is for `cpu` and `cuda`; `%s` keeps a cache as it was exported",
                    c->placement.backends[0]->name);
    /* Any other target is for a plug-in to judge. */
    bool built_in_only = c->registry.backend_count == 2;
    if (built_in_only && c->placement.backends[0] != &c->microcontroller)
        TRY(processor_check_target(settings->target));
    for (size_t i = 0; settings->options[i]; i++)
        TRY(check_backend_option(&c->placement, settings->options[i]));
    TRY(firmware_prefix(settings, &(const char *){NULL}));
    for (size_t i = 0; i < c->placement.count; i++)
        if (c->placement.backends[i]->check)
            TRY(c->placement.backends[i]->check(settings));
    return NULL;
}

/* Under --no-fallback, a refusal by the last of the named backends is a failure. */
static Status report_fallbacks(const Compilation *c) {
    const char *last = c->placement.backends[c->placement.named - 1]->name;
    Text text = {0};
    size_t count = 0;
    for (size_t i = 0; c->options.no_fallback && i < c->module.refusal_count; i++) {
        const Refusal *refusal = &c->module.refusals[i];
        if (refusal->excused || strcmp(refusal->backend, last) != 0)
            continue;
        count++;
        text_add(&text, "\n  ");
        origin_print(&text, refusal->origin);
        text_add(&text, ": %s", refusal->reason);
    }
    if (count)
        suggest_quantizing(&text, &c->module, c->placement.backends[c->placement.named - 1],
                           c->options.quantize != NULL);
    char *lines = text_finish(&text);
    Status status = lines ? NULL : out_of_memory();
    if (lines && count)
        status = fail(RUSH_UNSUPPORTED, "`%s` refuses %zu node%s, and fallback is off%s", last,
                      count, count == 1 ? "" : "s", lines);
    memory_release(lines);
    return status;
}

static Status warn_of_idle_globs(const Compilation *c) {
    for (size_t i = 0; i < list_length(c->placement.exclude); i++) {
        if (c->placement.exclude_matched[i])
            continue;
        Text text = {0};
        text_add(&text, "`%s` excludes nothing: it matches no operator, module or node",
                 c->placement.exclude[i]);
        TRY(warn(c, &text));
    }
    return NULL;
}

static Status warn_of_poor_split(const Compilation *c) {
    Text text = {0};
    describe_poor_split(&text, &c->module, c->placement.backends[0], c->options.quantize != NULL);
    return text.length || text.failed ? warn(c, &text) : NULL;
}

/* See Request.open. */
static Status open_copy(const rush_load_options *load, Module *copy, rush_program **program) {
    const rush_backend *built_in[] = {&backend_cpu, &backend_reference};
    Compilation c = {.module = *copy, .placement = {built_in, 2, .named = 1, .module = &c.module}};
    c.module.settings = (rush_settings){"", RUSH_F32, (const char *const[]){NULL}};
    Bytes image = {0};
    Status status = c.module.cache_storage ? store_caches(&c.placement) : NULL;
    if (!status)
        status = module_each_graph(&c.module, run_late_passes, &c);
    if (!status)
        status = format_write(&c.module, &image);
    copy->arena = c.module.arena;
    return status ? status : program_open(image, IMAGE_ALLOCATED, load, program);
}

static Status place_nodes(Compilation *c, Bytes *image) {
    TRY(module_each_graph(&c->module, run_late_passes, c));
    TRY(report_fallbacks(c));
    return format_write(&c->module, image);
}

static Status warn_of_idle_choices(const Compilation *c) {
    TRY(warn_of_idle_globs(c));
    return warn_of_poor_split(c);
}

/* Works on a copy of the module, since the audit may send it back. Leaves no program if it does. */
static Status place_and_audit(const Compilation *c, Audit *audit, rush_program **program) {
    Runner runner = {0};
    Status status = runner_copy(&runner, &c->module);
    Compilation copy = *c;
    copy.module = runner.module;
    copy.module.attachments = c->module.attachments;
    copy.module.attachment_count = c->module.attachment_count;
    copy.placement.module = &copy.module;
    copy.placement.vetoes = audit->vetoes.items;
    copy.placement.veto_count = audit->vetoes.count;
    Bytes image = {0};
    if (!status)
        status = place_nodes(&copy, &image);
    if (!status)
        status = program_open(image, IMAGE_ALLOCATED, c->options.load, program);
    if (!status)
        status = audit_program(audit, *program);
    bool passed = audit->vetoes.count == copy.placement.veto_count;
    if (!status && passed)
        status = warn_of_idle_choices(&copy);
    if (status || !passed) {
        rush_program_close(*program);
        *program = NULL;
    }
    arena_release(&copy.module.arena);
    return status;
}

static Status compile_audited(const Compilation *c, Bytes archive, rush_program **program) {
    Audit audit = {&c->options, .archive = archive};
    Status status = NULL;
    while (!status && !*program)
        status = place_and_audit(c, &audit, program);
    arena_release(&audit.vetoes.arena);
    return status;
}

static Status compile_trusted(Compilation *c, rush_program **program) {
    Bytes image = {0};
    TRY(place_nodes(c, &image));
    Status status = warn_of_idle_choices(c);
    arena_release(&c->module.arena); /* before loading takes memory of its own */
    if (status)
        memory_release((void *)image.data);
    return status ? status : program_open(image, IMAGE_ALLOCATED, c->options.load, program);
}

static Status translate(Compilation *c, Bytes archive, const char *name, rush_program **program) {
    TRY(quantize_check(&c->options));
    TRY(registry_open(&c->registry, &c->module.arena, c->options.load));
    TRY(choose_backends(c));
    TRY(choose_settings(c));
    TRY(module_attach(&c->module, c->options.attachments));
    ImportOptions import = {
        .name = name,
        .shapes = c->options.shapes,
        .custom_ops = c->registry.custom_ops,
        .warn = c->options.warn,
        .user = c->options.user,
    };
    TRY(import_pt2(archive, &import, &c->module));
    TRY(quantize_prepare(&c->options, &c->module));
    const bool *matched = quantize_match_globs(&c->options, &c->module);
    if (!matched)
        return out_of_memory();
    TRY(module_each_graph(&c->module, run_early_passes, c));
    bool spares_later = quantize_sees_all_rows(&c->options);
    TRY(spares_later ? NULL : module_each_graph(&c->module, run_sparing_passes, c));
    c->module.cache_storage = c->options.kv_cache;
    TRY(quantize_module(&(Request){&c->options, &c->placement, open_copy, matched}));
    TRY(spares_later ? module_each_graph(&c->module, run_sparing_passes, c) : NULL);
    TRY(store_caches(&c->placement));
    for (size_t i = 0; i < c->placement.count; i++)
        if (c->placement.backends[i]->flags & RUSH_AUDITED)
            return compile_audited(c, archive, program);
    return compile_trusted(c, program);
}

/* `name` is for messages. */
static Status compile(const Mapping *archive, const char *name, const rush_compile_options *options,
                      rush_program **program) {
    Compilation c = {.print_after = getenv("RUSHLIGHT_PRINT_AFTER")};
    c.module.arena = mapping_arena(archive);
    TRY(OPTIONS_READ(rush_compile_options, &c.options, options));
    if (!c.options.warn)
        c.options.warn = ignore_warning;
    if (!c.options.progress)
        c.options.progress = ignore_progress;
    Status status = translate(&c, archive->bytes, name, program);
    arena_release(&c.module.arena);
    return status;
}

rush_status rush_compile(const char *path, const rush_compile_options *options,
                         rush_program **program) {
    *program = NULL;
    Mapping archive;
    TRY(mapping_open(path, &archive));
    Status status = mapping_close(&archive, path, compile(&archive, path, options, program));
    if (status) {
        rush_program_close(*program);
        *program = NULL;
    }
    return status;
}

rush_status rush_compile_memory(const void *bytes, size_t byte_count,
                                const rush_compile_options *options, rush_program **program) {
    *program = NULL;
    return compile(&(Mapping){.bytes = {bytes, byte_count}}, "the model", options, program);
}

rush_status rush_program_save(const rush_program *program, const char *path) {
    return program_save(program, path);
}
