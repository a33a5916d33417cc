/* The schemes, and the stages that each goes through. */
#include "base/options.h"
#include "quant/session.h"

#include <math.h>

#define INVALID(...) fail(RUSH_INVALID_ARGUMENT, __VA_ARGS__)
#define POOR_SNR 15.0 /* decibels: the error is then a sixth of the signal */

static const Scheme schemes[] = {
    {"int8", 8, NULL, "convolutions and linear layers"},
    {"int16x8", 16, NULL, "convolutions and linear layers"},
    {"dynamic", 0, quantize_dynamic, "linear layers and large embeddings"},
    {"int4", 0, quantize_int4, "linear layers and embeddings with rows of 32 or more"},
};

static Status find_scheme(const char *name, const Scheme **scheme) {
    for (*scheme = schemes; *scheme < schemes + COUNT_OF(schemes); ++*scheme)
        if (strcmp((*scheme)->name, name) == 0)
            return NULL;
    Status status = INVALID("there is no quantization scheme `%s`", name);
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        status = status_append(status, "%s %s", i ? "," : "; there are", schemes[i].name);
    return status;
}

Status quantize_check(const rush_compile_options *options) {
    if (!(options->min_snr >= 0 && isfinite(options->min_snr)))
        return INVALID("--min-snr must be a positive number");
    if (!options->quantize) {
        const char *idle = options->calibration               ? "--calibration"
                           : list_length(options->keep_float) ? "--keep-float"
                           : options->min_snr > 0             ? "--min-snr"
                                                              : NULL;
        return idle ? INVALID("%s needs --quantize", idle) : NULL;
    }
    const Scheme *scheme;
    TRY(find_scheme(options->quantize, &scheme));
    if (!options->calibration && scheme->activation_bits)
        return INVALID("--quantize %s needs --calibration: some real inputs", scheme->name);
    if (!options->calibration && options->min_snr > 0)
        return INVALID("--min-snr needs --calibration: the inputs to measure on");
    return NULL;
}

static Status widen_graph(void *arena, Graph *graph) {
    return widen_halves(arena, graph);
}

Status quantize_prepare(const rush_compile_options *options, Module *module) {
    const Scheme *scheme = NULL;
    if (options->quantize)
        TRY(find_scheme(options->quantize, &scheme));
    return scheme && scheme->activation_bits
               ? module_each_graph(module, widen_graph, &module->arena)
               : NULL;
}

bool is_raised(const Recipe *recipe, const Node *node) {
    for (const char *const *layer = recipe->raised; layer && *layer; layer++)
        if (strcmp(*layer, layer_of(node)) == 0)
            return true;
    return false;
}

bool keeps_float(const Recipe *recipe, const Node *node) {
    for (const char *const *glob = recipe->keep_float; glob && *glob; glob++)
        if (glob_matches(*glob, node))
            return true;
    return is_raised(recipe, node) && !integers_only(recipe);
}

typedef struct Application {
    const Scheme *scheme;
    Recipe recipe;
} Application;

static Status apply_to_graph(void *user, Graph *graph) {
    const Application *application = user;
    return application->scheme->quantize(&application->recipe, graph);
}

Status session_apply(const Session *session, Module *module) {
    Application application = {session->scheme, session->recipe};
    application.recipe.arena = &module->arena;
    return session->scheme->activation_bits
               ? quantize_static(&application.recipe, module)
               : module_each_graph(module, apply_to_graph, &application);
}

/* ---- What the user is told ---- */

Status session_warn(Session *session, const char *message) {
    const rush_compile_options *options = session->request->options;
    if (message)
        options->warn(options->user, message);
    return message ? NULL : out_of_memory();
}

static Status tell(Session *session, const char *message) {
    return message ? report_progress(session->request->options, message, 0, 0) : out_of_memory();
}

typedef struct Census {
    const char *glob; /* NULL counts the nodes that have to do with quantization */
    size_t count;
} Census;

static Status count_nodes(void *user, Graph *graph) {
    Census *census = user;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        bool quantized = node_has(node, TRAIT_DEQUANTIZES);
        for (size_t k = 0; k < node->input_count; k++)
            quantized = quantized || (node->inputs[k] && node->inputs[k]->quant);
        census->count += census->glob ? glob_matches(census->glob, node) : quantized;
    }
    return NULL;
}

static size_t count_in(const Module *module, const char *glob) {
    Census census = {glob, 0};
    module_each_graph(module, count_nodes, &census);
    return census.count;
}

const bool *quantize_match_globs(const rush_compile_options *options, Module *module) {
    size_t count = list_length(options->keep_float);
    bool *matched = ARENA_NEW(&module->arena, bool, count);
    for (size_t i = 0; matched && i < count; i++)
        matched[i] = count_in(module, options->keep_float[i]);
    return matched;
}

static Status warn_of_idle_globs(Session *session) {
    const char *const *globs = session->recipe.keep_float;
    for (size_t i = 0; i < list_length(globs); i++) {
        const char *why =
            session->request->matched_at_import[i]
                ? "what it names was folded into another layer, or had no effect\nhelp: for a "
                  "batch norm, name the convolution or linear layer before it"
                : "it matches no operator, module or node";
        if (!count_in(session->module, globs[i]))
            TRY(session_warn(
                session,
                arena_format(&session->arena, "`%s` keeps nothing in float: %s", globs[i], why)));
    }
    return NULL;
}

static Status report_figure(Session *session, Figure figure, size_t calls) {
    Arena *arena = &session->arena;
    const char *precision = integers_only(&session->recipe) ? "16 bits" : "float";
    for (const char *const *layer = session->recipe.raised; layer && *layer; layer++)
        TRY(tell(session, arena_format(arena, "kept in %s: %s", precision, *layer)));
    const char *backend = session->recipe.placement->backends[0]->name;
    bool elsewhere = strcmp(backend, "cpu") != 0 && strcmp(backend, "reference") != 0;
    if (!figure.output)
        return tell(session, "the noise was not measured: no output holds a finite float but 0");
    TRY(tell(session,
             arena_format(arena,
                          "signal-to-noise ratio: %.1f dB, of `%s`, on %zu of %zu "
                          "calibration calls%s",
                          figure.snr, figure.output, calls, session->samples.call_count,
                          elsewhere
                              ? "; measured on `cpu`, so check the result with `compare --float`"
                              : "")));
    if (figure.snr >= POOR_SNR || session->request->options->min_snr > 0)
        return NULL;
    return session_warn(session,
                        arena_format(arena,
                                     "%.1f dB is poor\nhelp: `compare --float` shows where the "
                                     "accuracy goes, and --min-snr keeps those layers precise",
                                     figure.snr));
}

static Status report_growing_states(Session *session) {
    for (size_t i = 0; session->recipe.growing && i < session->module->state_count; i++)
        if (session->recipe.growing[i])
            TRY(tell(session,
                     arena_format(&session->arena, "the state `%s` stays float: it keeps growing",
                                  session->module->states[i].info.name)));
    return NULL;
}

/* ---- The stages ---- */

static Status find_ranges(Session *session) {
    Module *module = session->module;
    const Recipe *recipe = &session->recipe;
    for (size_t i = 0; integers_only(recipe) && i < module->method_count; i++)
        TRY(spell_out_for_npu(recipe, module->methods[i].graph));
    TRY(smooth_outliers(session));
    return calibrate(session, "calibrating", 0);
}

static Status study_samples(Session *session) {
    const rush_compile_options *options = session->request->options;
    TRY(samples_open(options, session->module, &session->arena, &session->samples));
    TRY(survey_samples(session));
    TRY(rush_pool_create(options->threads, &session->pool));
    if (session->scheme->activation_bits)
        TRY(find_ranges(session));
    TRY(runner_copy(&session->reference, session->module));
    TRY(runner_open(&session->reference, session->request, session->pool));

    Figure figure;
    size_t calls = session->samples.call_count;
    if (options->min_snr > 0) {
        TRY(reach_figure(session, &figure));
    } else {
        calls = calls < GLANCE ? calls : GLANCE;
        TRY(measure(session, "measuring", calls, &figure));
    }
    runner_close(&session->reference);
    return report_figure(session, figure, calls);
}

static Status run_session(Session *session) {
    const rush_compile_options *options = session->request->options;
    TRY(find_scheme(options->quantize, &session->scheme));
    if (count_in(session->module, NULL))
        return INVALID("the model is already quantized; leave out --quantize, or give the float "
                       "model");
    session->recipe = (Recipe){.arena = &session->module->arena,
                               .placement = session->request->placement,
                               .keep_float = options->keep_float,
                               .bits = session->scheme->activation_bits};
    TRY(warn_of_idle_globs(session));
    if (options->calibration)
        TRY(study_samples(session));
    TRY(session_apply(session, session->module));
    TRY(report_growing_states(session));
    if (count_in(session->module, NULL))
        return NULL;
    return INVALID("nothing was quantized: `%s` changes %s, in floats of 16 or 32 bits, and the "
                   "model has none%s",
                   options->quantize, session->scheme->changes,
                   list_length(options->keep_float) ? " outside --keep-float" : "");
}

Status quantize_module(const Request *request) {
    if (!request->options->quantize)
        return NULL;
    Session session = {.request = request, .module = request->placement->module};
    Status status = run_session(&session);
    runner_close(&session.reference);
    rush_pool_destroy(session.pool);
    arena_release(&session.arena);
    return status;
}
