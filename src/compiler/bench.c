/* `bench`: how long a run takes, and with --profile, each of its layers. */
#include "backends/cpu/peak.h"
#include "base/os/clock.h"
#include "compiler/report.h"
#include "ir/layout.h"
#include "ops/ops.h"
#include "runtime/runtime.h"

#include <math.h>
#include <stdlib.h>

enum { MIN_RUNS = 3, MAX_RUNS = 100000, MAX_PROFILED_RUNS = 200, SECONDS_TO_MEASURE = 1 };

/* What a layer must do, however it is computed. */
typedef struct Work {
    double float_multiplies, byte_multiplies;
    double constant_bytes, other_bytes;
} Work;

/* A kernel's calls for the same nodes. In a loop, there are several in a run. */
typedef struct TimedLayer {
    const Node *node; /* the first; compared and never read, since its plan may be gone */
    const char *kernel;
    json_t *row;
    double *seconds; /* for each run */
    Work work;       /* in all the runs */
    bool on_cpu;
} TimedLayer;

typedef struct Profile {
    Arena *arena;
    TimedLayer *layers;
    size_t layer_count, next, run;
    Peaks peaks;
    double constant_bytes; /* that one run reads */
    const char *backend;
    bool stepped;  /* whether the partition's backend has reported a kernel */
    Status status; /* of an observer's call, which cannot return it */
} Profile;

static bool holds_bytes(const Value *value) {
    if (value->producer && value->producer->op == &op_dequantize)
        value = value->producer->inputs[0];
    return rush_dtype_size(value->dtype) == 1;
}

static void add_multiplies(Work *work, const Node *node) {
    if (!node->op->multiplies)
        return;
    double count = node->op->multiplies(node);
    if (node_has(node, TRAIT_ROUNDS_TO_BYTES) ||
        (holds_bytes(node->inputs[0]) && holds_bytes(node->inputs[1])))
        work->byte_multiplies += count;
    else
        work->float_multiplies += count;
}

/* The least that a kernel must move: the operands that it does not compute, and its last result.
 * A look-up does not read its whole table, and an update leaves most of its target alone.
 * A concat may have nothing to move, since its parts can be computed in their places. */
static void add_bytes(Work *work, const Node *const *nodes, size_t count) {
    const Node *last = nodes[count - 1];
    if (count == 1 && node_has(last, TRAIT_JOINS))
        return;
    if (last->output_count && !(last->op->flags & OP_OVERWRITES))
        work->other_bytes += (double)BYTES(last->outputs[0]);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = nodes[i]->op->flags & OP_OVERWRITES ? 1 : 0; j < nodes[i]->input_count;
             j++) {
            const Value *input = nodes[i]->inputs[j];
            bool outside = input && !input_has(nodes[i], j, TRAIT_LOOKS_UP);
            for (size_t k = 0; outside && k < count; k++)
                outside = input->producer != nodes[k];
            if (outside)
                *(input->data ? &work->constant_bytes : &work->other_bytes) +=
                    (double)layout_bytes(input->layout, input);
        }
    }
}

static Status describe_layer(json_t **row, const char *backend, const char *kernel,
                             const Node *const *nodes, size_t count) {
    static const Origin nowhere = {"", "", "", ""};
    const Origin *origin = count ? nodes[0]->origin : &nowhere;
    for (size_t i = count; i-- > 0;)
        if (nodes[i]->op->flags & OP_HEAVY)
            origin = nodes[i]->origin;
    const Node *last = count && nodes[count - 1]->output_count ? nodes[count - 1] : NULL;
    *row = with_origin(json_pack("{ss ss s[] ss}", "backend", backend, "kernel", kernel, "core",
                                 "shape", last ? SHAPE_TEXT(last->outputs[0]) : ""),
                       origin);
    for (size_t i = 0; i < count; i++)
        TRY(report_append(json_object_get(*row, "core"), json_string(nodes[i]->op_name)));
    return NULL;
}

/* Runs repeat themselves, so the search starts after the layer that was found last. */
static Status find_layer(Profile *p, const char *kernel, const Node *const *nodes, size_t count,
                         size_t *index) {
    const Node *node = count ? nodes[0] : NULL;
    for (size_t i = 0; i < p->layer_count; i++) {
        *index = (p->next + i) % p->layer_count;
        if (p->layers[*index].node == node && strcmp(p->layers[*index].kernel, kernel) == 0)
            return NULL;
    }
    TimedLayer layer = {.node = node,
                        .kernel = arena_format(p->arena, "%s", kernel),
                        .seconds = ARENA_NEW(p->arena, double, MAX_PROFILED_RUNS),
                        .on_cpu = !strcmp(p->backend, "cpu") || !strcmp(p->backend, "reference")};
    *index = p->layer_count;
    if (!layer.kernel || !layer.seconds || !ARENA_PUSH(p->arena, p->layers, p->layer_count, layer))
        return out_of_memory();
    return describe_layer(&p->layers[*index].row, p->backend, kernel, nodes, count);
}

static void on_step(void *user, const char *kernel, const Node *const *nodes, size_t count,
                    double seconds) {
    Profile *p = user;
    size_t index = 0;
    p->stepped = true;
    if (!p->status)
        p->status = find_layer(p, kernel, nodes, count, &index);
    if (p->status)
        return;
    TimedLayer *layer = &p->layers[index];
    p->next = index + 1;
    layer->seconds[p->run] += seconds;
    if (count)
        add_bytes(&layer->work, nodes, count);
    for (size_t i = 0; i < count; i++)
        add_multiplies(&layer->work, nodes[i]);
}

static Status on_enter(void *user, const char *backend, const Graph *graph,
                       const Tensor *const *inputs) {
    (void)graph, (void)inputs;
    Profile *p = user;
    p->backend = backend;
    p->stepped = false;
    return NULL;
}

/* A backend that cannot time its kernels has one layer for each partition. */
static Status on_leave(void *user, const Graph *graph, const Tensor *const *outputs,
                       double seconds) {
    (void)outputs;
    Profile *p = user;
    if (!p->stepped)
        on_step(p, "partition", (const Node *const *)graph->nodes, graph->node_count, seconds);
    Status status = p->status;
    p->status = NULL;
    return status;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Leaves them sorted. */
static double median(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, compare_doubles);
    return samples[count / 2];
}

/* Every run starts from the same state, or a cache would fill up. */
static Status timed_run(const Trial *trial, double *seconds) {
    TRY(rush_state_reset(trial->context));
    double start = clock_seconds();
    Status status = trial_run(trial);
    *seconds = clock_seconds() - start;
    return status;
}

static bool run_again(size_t done, size_t most, double deadline) {
    return done < MIN_RUNS || (done < most && clock_seconds() < deadline);
}

static Status measure_runs(const Trial *trial, Arena *arena, json_t **findings) {
    double first = 0, *samples = ARENA_NEW(arena, double, MAX_RUNS);
    if (!samples)
        return out_of_memory();
    TRY(timed_run(trial, &first));
    size_t count = 0;
    for (double deadline = clock_seconds() + SECONDS_TO_MEASURE;
         run_again(count, MAX_RUNS, deadline); count++)
        TRY(timed_run(trial, &samples[count]));
    double middle = median(samples, count);
    *findings = json_pack("{sI sf sf sf sf}", "runs", (json_int_t)count, "median_ms", 1e3 * middle,
                          "min_ms", 1e3 * samples[0], "p90_ms", 1e3 * samples[count * 9 / 10],
                          "first_ms", 1e3 * first);
    return NULL;
}

static Status trace_runs(const Trial *trial, Profile *p) {
    Tracer tracer = {{.user = p, .step = on_step}, on_enter, on_leave};
    context_set_tracer(trial->context, &tracer);
    Status status = NULL;
    double seconds, deadline = clock_seconds() + SECONDS_TO_MEASURE;
    for (; !status && run_again(p->run, MAX_PROFILED_RUNS, deadline); p->run++)
        status = timed_run(trial, &seconds);
    context_set_tracer(trial->context, NULL);
    return status;
}

/* Sums the layers' rows for each kernel of each backend. */
static Status add_to_kernel(json_t *kernels, const json_t *layer) {
    json_t *backend = json_object_get(layer, "backend"), *name = json_object_get(layer, "kernel");
    json_t *row;
    for (size_t i = 0; (row = json_array_get(kernels, i)); i++)
        if (json_equal(json_object_get(row, "backend"), backend) &&
            json_equal(json_object_get(row, "kernel"), name))
            break;
    if (!row) {
        row = json_pack("{sO sO}", "backend", backend, "kernel", name);
        TRY(report_append(kernels, row));
    }
    TRY(report_set(row, "layers", json_integer((json_int_t)get_number(row, "layers") + 1)));
    double ms = get_number(row, "ms") + get_number(layer, "ms");
    double weighted = get_number(row, "ms") * get_number(row, "peak_percent") +
                      get_number(layer, "ms") * get_number(layer, "peak_percent");
    TRY(report_set(row, "ms", json_real(ms)));
    TRY(report_set(row, "peak_percent", weighted > 0 ? json_figure(weighted / ms) : json_null()));
    return report_set(row, "percent",
                      json_figure(get_number(row, "percent") + get_number(layer, "percent")));
}

static json_t *layer_name(const json_t *layer) {
    return json_object_get(layer, *get_text(layer, "module") ? "module" : "node");
}

static json_t *rate(double amount, double seconds) {
    return amount > 0 ? json_figure(1e-9 * amount / seconds) : json_null();
}

/* The layers end to end, in Chrome's trace format, so that Perfetto opens the report as it is. */
static Status add_trace(json_t *findings) {
    json_t *events = json_array(), *layer;
    TRY(report_set(findings, "traceEvents", events));
    double start = 0;
    for (size_t i = 0; (layer = json_array_get(json_object_get(findings, "layers"), i)); i++) {
        /* Whole microseconds, or rounding in the JSON could make neighbours overlap. */
        double end = start + 1e3 * get_number(layer, "ms");
        TRY(report_append(events,
                          json_pack("{ss si si sO sO sI sI sO}", "ph", "X", "pid", 1, "tid", 1,
                                    "name", layer_name(layer), "cat",
                                    json_object_get(layer, "kernel"), "ts", (json_int_t)start,
                                    "dur", (json_int_t)end - (json_int_t)start, "args", layer)));
        start = end;
    }
    return NULL;
}

/* The time that the layer's work takes at the peak of whichever resource it needs most. Between
 * two readings of a constant come all the others; the other operands may still be in a cache. */
static double least_seconds(const Profile *p, const Work *work, const char **resource) {
    double runs = (double)p->run;
    double floats = work->float_multiplies / p->peaks.float_multiplies;
    double bytes = work->byte_multiplies / p->peaks.byte_multiplies;
    double memory = fmax(work->constant_bytes / peaks_bandwidth(&p->peaks, p->constant_bytes),
                         work->other_bytes / peaks_bandwidth(&p->peaks, work->other_bytes / runs));
    *resource = memory > floats + bytes ? "memory" : bytes > floats ? "int8" : "f32";
    return fmax(memory, floats + bytes) / runs;
}

static Status add_rates(const Profile *p, const TimedLayer *layer, double seconds) {
    const Work *work = &layer->work;
    const char *resource;
    double least = least_seconds(p, work, &resource), in_all = seconds * (double)p->run;
    bool bounded = layer->on_cpu && least > 0;
    TRY(report_set(layer->row, "gmac_per_s",
                   rate(work->float_multiplies + work->byte_multiplies, in_all)));
    TRY(report_set(layer->row, "gb_per_s", rate(work->constant_bytes + work->other_bytes, in_all)));
    TRY(report_set(layer->row, "bound", bounded ? json_string(resource) : json_null()));
    return report_set(layer->row, "peak_percent",
                      bounded ? json_figure(100 * least / seconds) : json_null());
}

static Status add_peaks(json_t *findings, Profile *p, Pool *pool) {
    double most_bytes = 0;
    for (size_t i = 0; i < p->layer_count; i++) {
        p->constant_bytes += p->layers[i].work.constant_bytes / (double)p->run;
        most_bytes = fmax(most_bytes, p->layers[i].work.other_bytes / (double)p->run);
    }
    most_bytes = fmax(most_bytes, p->constant_bytes);
    TRY(peaks_measure(&p->peaks, pool, most_bytes));
    return report_set(findings, "peak",
                      json_pack("{sf sf sf sf}", "f32_gmac_per_s", 1e-9 * p->peaks.float_multiplies,
                                "int8_gmac_per_s", 1e-9 * p->peaks.byte_multiplies,
                                "nearest_gb_per_s", 1e-9 * peaks_bandwidth(&p->peaks, 0),
                                "farthest_gb_per_s",
                                1e-9 * peaks_bandwidth(&p->peaks, most_bytes)));
}

static Status add_profile(json_t *findings, const Profile *p) {
    TRY(report_set(findings, "layers", json_array()));
    TRY(report_set(findings, "kernels", json_array()));
    double total = 0;
    for (size_t i = 0; i < p->layer_count; i++)
        total += median(p->layers[i].seconds, p->run);
    for (size_t i = 0; i < p->layer_count; i++) {
        const TimedLayer *layer = &p->layers[i];
        double seconds = median(layer->seconds, p->run);
        TRY(report_set(layer->row, "ms", json_real(1e3 * seconds)));
        TRY(report_set(layer->row, "percent", json_figure(100 * seconds / total)));
        TRY(add_rates(p, layer, seconds));
        TRY(report_append(json_object_get(findings, "layers"), json_incref(layer->row)));
        TRY(add_to_kernel(json_object_get(findings, "kernels"), layer->row));
    }
    return add_trace(findings);
}

static Status measure_layers(const Trial *trial, Arena *arena, json_t *findings) {
    Profile profile = {.arena = arena};
    Status status = trace_runs(trial, &profile);
    if (!status)
        status = add_peaks(findings, &profile, context_pool(trial->context));
    if (!status)
        status = add_profile(findings, &profile);
    for (size_t i = 0; i < profile.layer_count; i++)
        json_decref(profile.layers[i].row);
    rush_status_free(profile.status);
    return status;
}

static void print_layer_name(Text *text, const json_t *layer) {
    print_names(text, layer_name(layer));
}

static void print_timings(Text *text, const json_t *findings) {
    static const Column layers[] = {{"ms", .key = "ms", .number = "%.3f"},
                                    {"%", .key = "percent", .number = "%.1f"},
                                    {"GMAC/s", .key = "gmac_per_s", .number = "%.1f"},
                                    {"GB/s", .key = "gb_per_s", .number = "%.1f"},
                                    {"% peak", .key = "peak_percent", .number = "%.0f"},
                                    {"of", .key = "bound"},
                                    {"backend", .key = "backend"},
                                    {"kernel", .key = "kernel"},
                                    {"layer", .print = print_layer_name},
                                    {"output", .key = "shape"},
                                    {"operators", .key = "core"},
                                    {0}};
    static const Column kernels[] = {{"ms", .key = "ms", .number = "%.3f"},
                                     {"%", .key = "percent", .number = "%.1f"},
                                     {"% peak", .key = "peak_percent", .number = "%.0f"},
                                     {"layers", .key = "layers", .number = "%.0f"},
                                     {"backend", .key = "backend"},
                                     {"kernel", .key = "kernel"},
                                     {0}};
    const json_t *peak = json_object_get(findings, "peak");
    if (peak) {
        print_table(text, json_object_get(findings, "layers"), layers);
        text_add(text, "\n");
        print_table(text, json_object_get(findings, "kernels"), kernels);
        text_add(text, "\npeak: f32 %.0f GMAC/s, int8 %.0f GMAC/s, memory %.0f down to %.0f GB/s\n",
                 get_number(peak, "f32_gmac_per_s"), get_number(peak, "int8_gmac_per_s"),
                 get_number(peak, "nearest_gb_per_s"), get_number(peak, "farthest_gb_per_s"));
    }
    text_add(text,
             "median %.3f ms over %.0f runs (fastest %.3f, 90th percentile %.3f, first %.3f)\n",
             get_number(findings, "median_ms"), get_number(findings, "runs"),
             get_number(findings, "min_ms"), get_number(findings, "p90_ms"),
             get_number(findings, "first_ms"));
}

Status rush_bench(rush_context *context, const rush_trial *given, rush_format format,
                  char **report) {
    Arena arena = {0};
    Trial trial;
    json_t *findings = NULL;
    Status status = trial_open(context, given, &arena, &trial);
    if (!status)
        status = measure_runs(&trial, &arena, &findings);
    if (!status && trial.given.profile)
        status = measure_layers(&trial, &arena, findings);
    arena_release(&arena);
    return report_finish(status, findings, format, print_timings, report);
}
