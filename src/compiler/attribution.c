/* The float model runs first, and its values are kept. The quantized one then runs twice: as it is,
 * for the noise that has accumulated at each layer; and with each result overwritten by the float
 * model's once it has been measured, so that a layer's noise is all its own. */
#include "compiler/attribution.h"

#include "base/table.h"
#include "ops/element.h"
#include "ops/ops.h"
#include "quant/noise.h"
#include "quant/runner.h"
#include "runtime/context.h"

#include <math.h>
#include <stdlib.h>

/* A value of the float model. */
typedef struct Truth {
    const Node *node;
    Tensor tensor;
} Truth;

/* A value that the quantized model stores, and that the float one has too. */
typedef struct NoisyLayer {
    const Value *value;
    const Origin *origin;
    size_t truth, order;
    double accumulated, own; /* decibels */
    bool has_product;
} NoisyLayer;

typedef struct Attribution {
    Arena arena, scratch;
    Runner exact, model, shown; /* the last is `model` on backends that show every value */
    Truth *truths;
    NoisyLayer *layers;
    size_t truth_count, layer_count;
    Table sources;      /* what each layer's value is a conversion of */
    Arena partition;    /* lasts while one is running */
    bool *intermediate; /* of each of its nodes */
    size_t next;        /* the layer that the second run will come to */
    bool out_of_memory;
} Attribution;

/* A kernel may store only the conversion of what it computes. */
static const Value *unconverted(const Value *value) {
    while (produced_by(value, &op_convert))
        value = value->producer->inputs[0];
    return value;
}

static bool is_result(const Value *value) {
    const Value *source = unconverted(value);
    const Node *node = source->producer;
    return node && !node->op->view && node->outputs[0] == source &&
           dtype_is_float(real_dtype(value)) && ELEMENTS(value) > 0;
}

/* Its real numbers, row-major; without data if memory ran out. */
static Tensor reals_of(Arena *arena, const Value *value, Dtype dtype, const void *data,
                       const View *view) {
    Tensor stored = value_tensor(value, NULL), reals = stored;
    stored.dtype = dtype;
    reals.dtype = RUSH_F32;
    View dense = view_row_major(value->shape, value->rank);
    if ((stored.data = arena_data(arena, BYTES(&stored))))
        view_copy(stored.data, &dense, data, view ? view : &dense, value->shape, value->rank,
                  rush_dtype_size(dtype));
    if (!value->quant || !stored.data)
        return stored;
    if ((reals.data = arena_data(arena, BYTES(&reals))))
        dequantize_elements(&reals, &stored, value->quant);
    return reals;
}

static double decibels_between(const Tensor *got, const Tensor *expected) {
    return noise_decibels(noise_of(got, expected, (Part){0}));
}

static void keep_truth(void *user, const Value *value, Dtype dtype, const void *data,
                       const View *view) {
    Attribution *a = user;
    if (!is_result(value))
        return;
    Truth truth = {unconverted(value)->producer, reals_of(&a->arena, value, dtype, data, view)};
    a->out_of_memory |=
        !truth.tensor.data || !ARENA_PUSH(&a->arena, a->truths, a->truth_count, truth);
}

/* PT2E may write `relu` for `relu_`. */
static bool same_but_for_underscores(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "_");
        b += strspn(b, "_");
        if (*a != *b || !*a)
            return *a == *b;
    }
}

/* A normalization that smooths its result no longer gives the float model's. */
static bool is_rescaled(const Node *node, const Node *exact) {
    if (node->op != &op_layer_norm || exact->op != &op_layer_norm)
        return false;
    const Value *weight = node->inputs[1], *old = exact->inputs[1];
    return weight && old && weight->data && old->data && BYTES(weight) == BYTES(old) &&
           memcmp(weight->data, old->data, BYTES(old)) != 0;
}

/* An export after PT2E numbers its nodes anew, so their own names say nothing. */
static bool same_layer(const Node *node, const Node *exact) {
    return strcmp(node->origin->module, exact->origin->module) == 0 &&
           same_but_for_underscores(node->origin->op, exact->origin->op) &&
           !is_rescaled(node, exact);
}

static bool same_text(const void *a, const void *b) {
    return strcmp(a, b) == 0;
}

/* The two models may take one of PyTorch's operators apart differently, so only its end counts.
 * And what goes on to a clamp may be cut to that range already, by its own rounding. */
static Status mark_intermediates(void *user, const char *backend, const Graph *graph,
                                 const Tensor *const *inputs) {
    (void)backend, (void)inputs;
    Attribution *a = user;
    arena_release(&a->partition);
    if (!(a->intermediate = ARENA_NEW(&a->partition, bool, graph->node_count)))
        return out_of_memory();
    Table later = {.equal = same_text};
    for (size_t i = graph->node_count; i-- > 0;) {
        const Node *node = graph->nodes[i];
        const Value *clamped = node->op == &op_clamp ? unconverted(node->inputs[0]) : NULL;
        if (clamped && clamped->producer)
            a->intermediate[clamped->producer->index] = true;
        if (node->op == &op_convert || node->op->view)
            continue;
        char *name = (char *)node->origin->node;
        size_t known = later.count;
        if (!table_intern(&later, &a->partition, hash_bytes(0, name, strlen(name)), name))
            return out_of_memory();
        a->intermediate[i] |= later.count == known;
    }
    return NULL;
}

static bool same_value(const void *a, const void *b) {
    return a == b;
}

static bool is_layer(const Attribution *a, const Value *value) {
    const Value *source = unconverted(value);
    return table_find(&a->sources, source->id, source) != NULL;
}

/* The last product that the value comes from with no other layer between; NULL if there is none. */
static const Node *product_behind(const Attribution *a, const Value *value, int depth) {
    const Node *node = value->producer, *last = NULL;
    if (!node || node->op->flags & OP_HEAVY)
        return node;
    for (size_t i = 0; depth > 0 && i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        const Node *found =
            input && !is_layer(a, input) ? product_behind(a, input, depth - 1) : NULL;
        last = found && (!last || found->index > last->index) ? found : last;
    }
    return last;
}

/* Where a module has several such values, the nearest is the one. */
static void find_accumulated(void *user, const Value *value, Dtype dtype, const void *data,
                             const View *view) {
    enum { MOST_FUSED = 6 };
    Attribution *a = user;
    if (!is_result(value) || is_layer(a, value) || a->out_of_memory)
        return;
    const Node *node = unconverted(value)->producer;
    if (a->intermediate[node->index])
        return;
    arena_release(&a->scratch);
    Tensor got = reals_of(&a->scratch, value, dtype, data, view);
    a->out_of_memory = !got.data;
    NoisyLayer layer = {value, .truth = NONE, .order = a->layer_count, .own = NAN};
    for (size_t i = 0; got.data && i < a->truth_count; i++) {
        const Truth *truth = &a->truths[i];
        if (!SAME_SHAPE(&got, &truth->tensor) || !same_layer(node, truth->node))
            continue;
        double decibels = decibels_between(&got, &truth->tensor);
        if (layer.truth == NONE || decibels > layer.accumulated) {
            layer.truth = i;
            layer.accumulated = decibels;
        }
    }
    if (layer.truth == NONE)
        return;
    const Node *product = product_behind(a, node->outputs[0], MOST_FUSED);
    layer.origin = (product ? product : node)->origin;
    layer.has_product = product != NULL;
    Value *source = node->outputs[0];
    a->out_of_memory = !ARENA_PUSH(&a->arena, a->layers, a->layer_count, layer) ||
                       !table_intern(&a->sources, &a->arena, source->id, source);
}

/* The built-in backends show a value in the memory that later kernels read it from. */
static bool overwrite(Attribution *a, const Value *value, void *data, const View *view,
                      const Tensor *truth) {
    Tensor stored = *truth;
    if (truth->dtype != real_dtype(value))
        return true;
    if (value->quant) {
        stored = value_tensor(value, arena_data(&a->scratch, BYTES(value)));
        if (!stored.data)
            return false;
        Status unroundable = quantize_elements(&stored, truth, value->quant);
        rush_status_free(unroundable);
        if (unroundable)
            return true;
    }
    View dense = view_row_major(value->shape, value->rank);
    view_copy(data, view ? view : &dense, stored.data, &dense, value->shape, value->rank,
              rush_dtype_size(value->dtype));
    return true;
}

static void find_own(void *user, const Value *value, Dtype dtype, const void *data,
                     const View *view) {
    Attribution *a = user;
    size_t index = a->next;
    while (index < a->layer_count && a->layers[index].value != value)
        index++;
    if (index == a->layer_count)
        return;
    a->next = index + 1;
    const Tensor *truth = &a->truths[a->layers[index].truth].tensor;
    arena_release(&a->scratch);
    Tensor got = reals_of(&a->scratch, value, dtype, data, view);
    if (got.data)
        a->layers[index].own = decibels_between(&got, truth);
    a->out_of_memory |= !got.data || !overwrite(a, value, (void *)data, view, truth);
}

static Status run(Attribution *a, Runner *runner, const Trial *trial, rush_observer observer) {
    const Module *module = program_module(runner->program);
    const Method *method;
    TRY(trial_method(trial, runner->program, &method));
    if (method->input_count != trial->given.input_count ||
        method->output_count != trial->method->output_count)
        return fail(RUSH_INVALID_ARGUMENT, "it has %zu inputs and %zu outputs, not %zu and %zu",
                    method->input_count, method->output_count, trial->given.input_count,
                    trial->method->output_count);
    rush_context_options options = {sizeof options, .pool = trial->context->pool};
    if (!runner->context)
        TRY(rush_context_create(runner->program, &options, &runner->context));
    TRY(rush_state_reset(runner->context));
    context_set_tracer(runner->context,
                       observer.value ? &(Tracer){observer, mark_intermediates, NULL} : NULL);
    TRY(runner_call(runner, (size_t)(method - module->methods), trial->given.inputs));
    return a->out_of_memory ? out_of_memory() : NULL;
}

static int worst_first(const void *a, const void *b) {
    const NoisyLayer *x = a, *y = b;
    double first = isnan(x->own) ? INFINITY : x->own, second = isnan(y->own) ? INFINITY : y->own;
    if (first != second)
        return first < second ? -1 : 1;
    return (x->order > y->order) - (x->order < y->order);
}

/* With other weights, a product's error is as large as its result. Rounding seldom does that to one
 * layer, and to most of them only if the ranges are all wrong. */
static bool is_related(const Attribution *a) {
    enum { CHANCE_DB = 3 };
    size_t products = 0, lost = 0;
    for (size_t i = 0; i < a->layer_count; i++) {
        products += a->layers[i].has_product;
        lost += a->layers[i].has_product && a->layers[i].own < CHANCE_DB;
    }
    return (a->layer_count || !a->truth_count) && 2 * lost <= products;
}

static Status check_outputs(const Attribution *a, const Trial *trial) {
    for (size_t i = 0; i < trial->method->output_count; i++) {
        const Tensor *got = &a->model.outputs[i], *expected = &a->exact.outputs[i];
        if (!SAME_SHAPE(got, expected))
            return fail(RUSH_INVALID_ARGUMENT,
                        "the float model: its output `%s` has the shape %s, not %s",
                        trial->method->outputs[i]->name, SHAPE_TEXT(expected), SHAPE_TEXT(got));
    }
    return NULL;
}

/* An output's figure is that of its worst part. */
static json_t *describe_output(Attribution *a, const Method *exact, size_t index,
                               const char *name) {
    const Tensor *got = &a->model.outputs[index], *expected = &a->exact.outputs[index];
    Parts parts = parts_of(exact->graph->outputs[index]);
    Part worst = {0};
    double least = decibels_between(got, expected);
    for (size_t i = 1; i < parts.count; i++) {
        Noise noise = noise_of(got, expected, parts.items[i]);
        if (noise.signal > 0 && noise_decibels(noise) < least) {
            least = noise_decibels(noise);
            worst = parts.items[i];
        }
    }
    return json_pack("{ss ss so}", "name", name, "part", part_name(&a->arena, name, worst),
                     "snr_db", json_figure(least));
}

static Status describe(Attribution *a, const Trial *trial, json_t *findings) {
    json_t *found = json_pack("{sb s[] s[]}", "agrees", is_related(a), "outputs", "layers");
    TRY(report_set(findings, "float", found));
    TRY(report_set(findings, "agrees", json_incref(json_object_get(found, "agrees"))));
    const Method *exact;
    TRY(trial_method(trial, a->exact.program, &exact));
    for (size_t i = 0; i < trial->method->output_count; i++) {
        const Tensor *got = &a->model.outputs[i], *expected = &a->exact.outputs[i];
        if (dtype_is_float(got->dtype) && dtype_is_float(expected->dtype))
            TRY(report_append(json_object_get(found, "outputs"),
                              describe_output(a, exact, i, trial->method->outputs[i]->name)));
    }
    if (a->layer_count)
        qsort(a->layers, a->layer_count, sizeof *a->layers, worst_first);
    for (size_t i = 0; i < a->layer_count; i++) {
        const NoisyLayer *layer = &a->layers[i];
        json_t *row = json_pack("{so so}", "own_snr_db", json_figure(layer->own),
                                "accumulated_snr_db", json_figure(layer->accumulated));
        TRY(report_append(json_object_get(found, "layers"), with_origin(row, layer->origin)));
    }
    return NULL;
}

static Status attribute(Attribution *a, const Trial *trial, json_t *findings) {
    TRY(run(a, &a->model, trial, (rush_observer){0}));
    TRY(program_open_transparent(trial->given.float_program, SHOWS_EVERY_VALUE, &a->exact.program));
    TRY(status_prefix(run(a, &a->exact, trial, (rush_observer){a, .value = keep_truth}),
                      "the float model"));
    TRY(check_outputs(a, trial));
    TRY(program_open_transparent(a->model.program, SHOWS_LAYERS, &a->shown.program));
    TRY(run(a, &a->shown, trial, (rush_observer){a, .value = find_accumulated}));
    TRY(run(a, &a->shown, trial, (rush_observer){a, .value = find_own}));
    return describe(a, trial, findings);
}

Status attribute_noise(const Trial *trial, json_t *findings) {
    Attribution a = {.model.program = (rush_program *)context_program(trial->context),
                     .sources.equal = same_value};
    Status status = attribute(&a, trial, findings);
    a.model.program = NULL; /* it is the caller's */
    runner_close(&a.model);
    runner_close(&a.exact);
    runner_close(&a.shown);
    arena_release(&a.partition);
    arena_release(&a.scratch);
    arena_release(&a.arena);
    return status;
}

void print_attribution(Text *text, const json_t *attribution) {
    static const Column outputs[] = {
        {"output", .key = "part"}, {"SNR (dB)", .key = "snr_db", .number = "%.1f"}, {0}};
    static const Column layers[] = {{"own", .key = "own_snr_db", .number = "%.1f"},
                                    {"accumulated", .key = "accumulated_snr_db", .number = "%.1f"},
                                    {"layer", .print = print_place},
                                    {"operator", .key = "op"},
                                    {0}};
    text_add(text, "against the float model; a blank is no noise at all:\n");
    print_table(text, json_object_get(attribution, "outputs"), outputs);
    text_add(text, "\neach layer's SNR in dB, worst first:\n");
    print_table(text, json_object_get(attribution, "layers"), layers);
    if (json_is_true(json_object_get(attribution, "agrees")))
        return;
    text_add(text, "\nDIFFERS: %s\n",
             json_array_size(json_object_get(attribution, "layers"))
                 ? "most layers give only noise, so the float model has other weights, or the "
                   "calibration data is unlike this input"
                 : "the two models have no layer in common");
}
