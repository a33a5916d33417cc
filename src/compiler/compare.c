/* `compare`: checks each value that a backend stores against the reference kernels.
 *
 * A value is recomputed from the nearest stored values upstream, which are the real inputs of the
 * kernel that made it. So errors do not add up, and a wrong layer does not taint the later ones. */
#include "compiler/attribution.h"
#include "compiler/difference.h"
#include "compiler/opaque.h"
#include "compiler/report.h"
#include "ops/element.h"
#include "ops/ops.h"
#include "quant/runner.h"
#include "runtime/context.h"

#include <math.h>

/* PyTorch computes a quantized model in floats, so here and there it rounds a near tie the other
 * way, and each such step spreads through all the later layers. */
#define QUANTIZED_OUTPUT_TOLERANCE 0.1

typedef struct Comparison {
    const rush_program *program;
    Dtype precision;
    json_t *layers;
    Status status;  /* of an observer's call, which cannot return it */
    Dtype coarsest; /* the narrowest float that any step has used */
    bool quantized; /* whether any step has rounded to a scale */

    /* Of the partition that is running. */
    const rush_backend *backend;
    const Graph *graph;
    Arena arena;
    const void **stored; /* by value id: a dense copy, or NULL */
} Comparison;

/* What it takes to recompute one value. */
typedef struct Replay {
    const Comparison *comparison;
    const Value *value;
    bool *needed;     /* by node index */
    const Node *main; /* the node to name: the last heavy one, or else the last */
    bool repeatable, rounds;
    Dtype coarsest;
    double inner_step; /* the largest scale that the kernel rounds to without storing the result */
} Replay;

/* As a share of an element's size. */
static double tolerance_of(Dtype dtype) {
    return dtype == RUSH_BF16 ? 5e-2 : dtype == RUSH_F16 ? HALF_TOLERANCE : 1e-4;
}

static Dtype coarser(Dtype a, Dtype b) {
    return tolerance_of(b) > tolerance_of(a) ? b : a;
}

static bool is_exact(Dtype dtype) {
    return !dtype_is_float(dtype) && !dtype_is_complex(dtype);
}

static void find_needed(const Comparison *c, const Value *value, Replay *r) {
    r->main = value->producer;
    r->needed[r->main->index] = !c->stored[value->id];
    r->repeatable = value == r->main->outputs[0] || !node_has(r->main, TRAIT_CHOOSES_BASIS);
    bool before_product = false;
    for (size_t i = r->main->index + 1; i-- > 0;) {
        if (!r->needed[i])
            continue;
        const Node *node = c->graph->nodes[i];
        const Value *result = node->outputs[0];
        if (!before_product && result->quant && !quant_equal(result->quant, value->quant))
            r->inner_step = fmax(r->inner_step, result->quant->scales[0]);
        if (!before_product && node->op->flags & OP_HEAVY) {
            r->main = node;
            before_product = true;
        }
        r->rounds |= node_has(node, TRAIT_ROUNDS_TO_BYTES);
        r->repeatable &= !(node->op->flags & OP_IMPURE);
        r->coarsest = coarser(coarser(r->coarsest, result->dtype), node_rounds_to(node));
        if (node_has(node, TRAIT_COARSE))
            r->coarsest = coarser(r->coarsest, RUSH_F16);
        for (size_t j = 0; j < node->input_count; j++) {
            const Value *input = node->inputs[j];
            if (input && input->producer && !c->stored[input->id])
                r->needed[input->producer->index] = true;
        }
    }
}

/* Gives the node its stored operands, moved by the jitter. `made` has the rest, by value id. */
static Status lend_operands(const Comparison *c, const Node *node, Arena *arena, Jitter jitter,
                            const void **made) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *value = node->inputs[i];
        if (!value || !c->stored[value->id])
            continue;
        Tensor stored = value_tensor(value, c->stored[value->id]);
        Jitter own = {jitter.share, jitter.seed << 32 | value->id};
        if (!(made[value->id] = jittered(arena, &stored, own)))
            return out_of_memory();
    }
    return NULL;
}

static Status replay(void *user, Arena *arena, Jitter jitter, const void **data) {
    const Replay *r = user;
    const Comparison *c = r->comparison;
    const void **made = ARENA_NEW(arena, const void *, c->graph->value_count);
    if (!made)
        return out_of_memory();
    made[r->value->id] = c->stored[r->value->id];
    for (size_t i = 0; i <= r->value->producer->index; i++) {
        if (!r->needed[i])
            continue;
        TRY(lend_operands(c, c->graph->nodes[i], arena, jitter, made));
        TRY(replay_node(c->graph->nodes[i], program_custom_ops(c->program), arena, made));
    }
    *data = made[r->value->id];
    return NULL;
}

/* NULL if memory ran out. For integers, only `steps` counts; for floats, only `tolerance`. */
static json_t *describe_difference(const Tensor *got, const Tensor *expected, double steps,
                                   const Tolerance *tolerance) {
    bool exact = is_exact(got->dtype);
    double limit = exact ? steps : tolerance->share;
    Difference d = exact ? difference_of(got, expected) : (Difference){0};
    Status status = exact ? NULL : share_of_difference(got, expected, tolerance, &d);
    if (status) {
        rush_status_free(status);
        return NULL;
    }
    char worst[sizeof(ShapeText) + 80];
    snprintf(worst, sizeof worst, "element %s is %.9g, and should be %.9g",
             shape_text(d.at, got->rank).text, d.got, d.expected);
    return json_pack("{sb so so ss ss?}", "agrees", d.error <= limit, "error", json_figure(d.error),
                     "limit", json_figure(limit), "unit", exact ? "steps" : "of its size", "worst",
                     d.error > 0 ? worst : NULL);
}

/* Each rounding to a scale may land one step away. */
static double steps_allowed(const Comparison *c, const Value *value, const Replay *r) {
    if (value->quant && c->backend->flags & RUSH_OPAQUE)
        return steps_tolerated(c->backend, &program_module(c->program)->settings, value->producer);
    if (value->quant)
        return 1 + ceil(r->inner_step / value->quant->scales[0]);
    return value->producer->op == &op_quantize;
}

static Status add_layer(const Comparison *c, json_t *difference, const Node *node) {
    json_t *row = with_origin(difference, node->origin);
    TRY(report_append(c->layers, row));
    return report_set(row, "backend", json_string(c->backend->name));
}

static Status check_value(Comparison *c, const Value *value, const void *data, Arena *arena,
                          Replay *r) {
    if (!(r->needed = ARENA_NEW(arena, bool, c->graph->node_count)))
        return out_of_memory();
    find_needed(c, value, r);
    if (!r->repeatable)
        return NULL;
    const void *recomputed;
    TRY(replay(r, arena, (Jitter){0}, &recomputed));

    c->quantized |=
        value->quant || r->inner_step > 0 || r->rounds || value->producer->op == &op_quantize;
    c->coarsest = coarser(c->coarsest, r->coarsest);
    if (c->backend->flags & RUSH_OPAQUE && !((data = levelled(arena, value, data)) &&
                                             (recomputed = levelled(arena, value, recomputed))))
        return out_of_memory();
    Tensor got = value_tensor(value, data), expected = value_tensor(value, recomputed);
    /* Below its least normal number, float16 has steps of one size. */
    Tolerance tolerance = {.share = tolerance_of(r->coarsest),
                           .slack = r->inner_step + (r->coarsest == RUSH_F16 ? HALF_UNDERFLOW : 0),
                           .modest = rush_dtype_size(r->coarsest) == 2 ? MODEST : 0,
                           .recompute = replay,
                           .user = r};
    return add_layer(
        c, describe_difference(&got, &expected, steps_allowed(c, value, r), &tolerance), r->main);
}

/* Row-major and of the value's own dtype. A copy, since a backend reuses its memory. */
static const void *dense_copy(Arena *arena, const Value *value, Dtype dtype, const void *data,
                              const View *view) {
    int64_t count = ELEMENTS(value);
    void *dense = arena_data(arena, (size_t)count * rush_dtype_size(dtype));
    void *widened = dtype == value->dtype ? dense : arena_data(arena, BYTES(value));
    if (!dense || !widened)
        return NULL;
    View row_major = view_row_major(value->shape, value->rank);
    view_copy(dense, &row_major, data, view ? view : &row_major, value->shape, value->rank,
              rush_dtype_size(dtype));
    for (int64_t i = 0; widened != dense && i < count; i++)
        store_real(widened, value->dtype, i, load_real(dense, dtype, i));
    return widened;
}

/* A value that comes again, as a copy in another layout does, is checked against its first form. */
static Status record(Comparison *c, const Value *value, Dtype dtype, const void *data,
                     const View *view) {
    const void *copy = dense_copy(&c->arena, value, dtype, data, view);
    if (!copy)
        return out_of_memory();
    const void *earlier = c->stored[value->id];
    if (!value->producer || (earlier && memcmp(earlier, copy, BYTES(value)) == 0)) {
        c->stored[value->id] = earlier ? earlier : copy;
        return NULL;
    }
    Arena arena = {0};
    Replay r = {c, value, .coarsest = coarser(c->precision, dtype)};
    Status status = check_value(c, value, copy, &arena, &r);
    arena_release(&arena);
    c->stored[value->id] = copy;
    return status;
}

static void on_value(void *user, const Value *value, Dtype dtype, const void *data,
                     const View *view) {
    Comparison *c = user;
    if (!c->status)
        c->status = record(c, value, dtype, data, view);
}

/* Runs a copy of the partition in which every value is an output, and records each in order. */
static Status look_inside(Comparison *c) {
    Copy copy = {c->backend, &program_module(c->program)->settings, .graph = c->graph};
    const void **data = arena_copy(&c->arena, c->stored, c->graph->value_count * sizeof *data);
    Status status = data ? copy_open_exposed(&copy) : out_of_memory();
    if (!status)
        status = copy_run(&copy, &c->arena, data);
    copy_close(&copy);
    TRY(status_prefix(status, "cannot look inside the partition on `%s`", c->backend->name));
    for (size_t id = 0; id < c->graph->value_count; id++) {
        const Value *value = c->graph->values[id];
        if (value->producer && data[id])
            TRY(record(c, value, value->dtype, data[id], NULL));
    }
    return NULL;
}

static Status on_enter(void *user, const char *backend, const Graph *graph,
                       const Tensor *const *inputs) {
    Comparison *c = user;
    arena_release(&c->arena);
    c->backend = program_backend(c->program, backend);
    c->graph = graph;
    c->stored = ARENA_NEW(&c->arena, const void *, graph->value_count);
    if (!c->stored)
        return out_of_memory();
    for (size_t i = 0; i < graph->input_count; i++)
        TRY(record(c, graph->inputs[i], inputs[i]->dtype, inputs[i]->data, NULL));
    return c->backend->flags & RUSH_OPAQUE ? look_inside(c) : NULL;
}

typedef struct Rerun {
    const Trial *trial;
    size_t index;
} Rerun;

/* In a context of its own, so that the trial's outputs and state stay. */
static Status run_again(void *user, Arena *arena, Jitter jitter, const void **data) {
    const Rerun *output = user;
    const Trial *trial = output->trial;
    size_t count = trial->given.input_count;
    Tensor *inputs = arena_copy(arena, trial->given.inputs, count * sizeof *inputs);
    if (!inputs)
        return out_of_memory();
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].device != RUSH_HOST)
            return fail(RUSH_UNSUPPORTED, "an input is on a device");
        Jitter own = {jitter.share, jitter.seed << 32 | i};
        if (!(inputs[i].data = (void *)jittered(arena, &inputs[i], own)) && ELEMENTS(&inputs[i]))
            return out_of_memory();
    }
    Runner runner = {.program = (rush_program *)context_program(trial->context)};
    const Module *module = program_module(runner.program);
    const Method *method;
    TRY(trial_method(trial, runner.program, &method));
    rush_context_options options = {sizeof options, .pool = trial->context->pool};
    Status status = rush_context_create(runner.program, &options, &runner.context);
    if (!status)
        status = runner_call(&runner, (size_t)(method - module->methods), inputs);
    const Tensor *result = status ? NULL : &runner.outputs[output->index];
    if (result && !SAME_SHAPE(result, &trial->outputs[output->index]))
        status = fail(RUSH_INVALID_ARGUMENT, "the output's shape follows the inputs' values");
    else if (result && !(*data = arena_copy(arena, result->data, BYTES(result))))
        status = out_of_memory();
    runner.program = NULL; /* it is the caller's */
    runner_close(&runner);
    return status;
}

static json_t *describe_output(const Comparison *c, const Trial *trial, size_t index) {
    const Tensor *got = &trial->outputs[index], *expected = &trial->given.expected[index];
    if (!SAME_SHAPE(got, expected) ||
        dtype_is_complex(got->dtype) != dtype_is_complex(expected->dtype))
        return json_pack("{sb sn sn sn so}", "agrees", false, "error", "limit", "unit", "worst",
                         json_sprintf("it is %s %s, and should be %s %s",
                                      rush_dtype_name(got->dtype), SHAPE_TEXT(got),
                                      rush_dtype_name(expected->dtype), SHAPE_TEXT(expected)));
    Tolerance tolerance = {.share = c->quantized
                                        ? QUANTIZED_OUTPUT_TOLERANCE
                                        : tolerance_of(coarser(c->coarsest, expected->dtype)),
                           .modest = MODEST,
                           .recompute = run_again,
                           .user = &(Rerun){trial, index}};
    return describe_difference(got, expected, 0, &tolerance);
}

/* A vendor's compiler fuses less of an exposed partition, so the two may drift apart by as much as
 * two whole models do. */
static Status check_against_exposed(const Comparison *c, const Value *value, const Tensor *got) {
    Tensor exposed = value_tensor(value, c->stored[value->id]);
    if (memcmp(got->data, exposed.data, BYTES(value)) == 0)
        return NULL;
    double range = value->quant ? value->quant->max - value->quant->min : 0;
    json_t *row = describe_difference(got, &exposed, QUANTIZED_OUTPUT_TOLERANCE * range,
                                      &(Tolerance){QUANTIZED_OUTPUT_TOLERANCE, .modest = MODEST});
    return add_layer(c, row, value->producer);
}

static Status on_leave(void *user, const Graph *graph, const Tensor *const *outputs,
                       double seconds) {
    (void)seconds;
    Comparison *c = user;
    for (size_t i = 0; !c->status && i < graph->output_count; i++)
        c->status = c->backend->flags & RUSH_OPAQUE
                        ? check_against_exposed(c, graph->outputs[i], outputs[i])
                        : record(c, graph->outputs[i], outputs[i]->dtype, outputs[i]->data, NULL);
    Status status = c->status;
    c->status = NULL;
    return status;
}

/* NULL if they all agree. */
static json_t *first_difference(const json_t *rows) {
    json_t *row;
    for (size_t i = 0; (row = json_array_get(rows, i)); i++)
        if (json_is_false(json_object_get(row, "agrees")))
            break;
    return row;
}

static Status conclude(const Comparison *c, const Trial *trial, json_t *findings) {
    json_t *outputs = json_object_get(findings, "outputs");
    for (size_t i = 0; i < trial->given.expected_count; i++) {
        json_t *row = describe_output(c, trial, i);
        TRY(report_append(outputs, row));
        TRY(report_set(row, "name", json_string(trial->method->outputs[i]->name)));
    }
    json_t *first = first_difference(c->layers);
    TRY(report_set(findings, "first_difference", first ? json_incref(first) : json_null()));
    return first || first_difference(outputs) ? report_set(findings, "agrees", json_false()) : NULL;
}

static Status run_comparison(const Trial *trial, json_t *findings) {
    size_t expected_count = trial->given.expected_count;
    if (expected_count && expected_count != trial->method->output_count)
        return fail(RUSH_INVALID_ARGUMENT, "%zu outputs are expected, and the model has %zu",
                    expected_count, trial->method->output_count);
    const rush_program *program = context_program(trial->context);
    TRY(rush_program_verify(program));
    Dtype precision = program_module(program)->settings.precision;
    Comparison c = {.program = program,
                    .precision = precision,
                    .coarsest = precision,
                    .layers = json_object_get(findings, "layers")};
    Tracer tracer = {{.user = &c, .value = on_value}, on_enter, on_leave};
    context_set_tracer(trial->context, &tracer);
    Status status = trial_run(trial);
    context_set_tracer(trial->context, NULL);
    rush_status_free(c.status);
    arena_release(&c.arena);
    return status ? status : conclude(&c, trial, findings);
}

static void print_verdict(Text *text, const json_t *row) {
    if (json_is_true(json_object_get(row, "agrees")))
        text_add(text, "agrees");
    else
        text_add(text, "DIFFERS: %s", get_text(row, "worst"));
}

static void print_layer(Text *text, const char *title, const json_t *row) {
    text_add(text, "%s: ", title);
    print_names(text, json_object_get(row, "op"));
    text_add(text, " in ");
    print_place(text, row);
    text_add(text, ", on %s\n  %s\n", get_text(row, "backend"), get_text(row, "worst"));
    if (json_is_number(json_object_get(row, "error")))
        text_add(text, "  the error is %.2g %s, and the limit %.2g\n", get_number(row, "error"),
                 get_text(row, "unit"), get_number(row, "limit"));
}

static void print_comparison(Text *text, const json_t *findings) {
    static const Column outputs[] = {{"output", .key = "name"},
                                     {"error", .key = "error", .number = "%.2g"},
                                     {"limit", .key = "limit", .number = "%.2g"},
                                     {"", .key = "unit"},
                                     {"", .print = print_verdict},
                                     {0}};
    const json_t *layers = json_object_get(findings, "layers"), *row;
    const json_t *attribution = json_object_get(findings, "float");
    if (attribution) {
        print_attribution(text, attribution);
        if (!json_array_size(json_object_get(findings, "outputs")))
            return;
        text_add(text, "\n");
    }
    size_t differing = 0;
    for (size_t i = 0; (row = json_array_get(layers, i)); i++)
        differing += json_is_false(json_object_get(row, "agrees"));
    text_add(text, "steps checked against the reference kernels: %zu\nsteps that differ: %zu\n",
             json_array_size(layers), differing);
    if (differing)
        print_layer(text, "the first", first_difference(layers));
    if (json_array_size(json_object_get(findings, "outputs"))) {
        text_add(text, "\n");
        print_table(text, json_object_get(findings, "outputs"), outputs);
    }
}

Status rush_compare(rush_context *context, const rush_trial *given, rush_format format,
                    char **report, bool *agrees) {
    Arena arena = {0};
    Trial trial;
    json_t *findings =
        json_pack("{sb sn s[] s[]}", "agrees", true, "first_difference", "outputs", "layers");
    Status status = trial_open(context, given, &arena, &trial);
    if (!status && trial.given.float_program)
        status = attribute_noise(&trial, findings);
    if (!status && (!trial.given.float_program || trial.given.expected_count))
        status = run_comparison(&trial, findings);
    arena_release(&arena);
    *agrees = !status && json_is_true(json_object_get(findings, "agrees"));
    return report_finish(status, findings, format, print_comparison, report);
}
