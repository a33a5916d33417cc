/* A partition's inputs come from running the program on the calibration data, or else on the
 * export's examples. One that neither reaches with anything to tell is given made-up inputs. */
#include "compiler/audit/audit.h"

#include "base/table.h"
#include "import/archive/examples.h"
#include "ops/element.h"
#include "ops/ops.h"
#include "quant/runner.h"
#include "quant/samples.h"
#include "runtime/program.h"

#include <math.h>

enum { CALLS = 2, MOST_ROUNDS = 8 };

/* Takes an audited partition's place while the program runs. */
typedef struct Subject {
    Inspector inspector;
    Unit *unit;
    Unit original;
    size_t checks; /* on inputs that vary */
} Subject;

static bool needs_checks(const Subject *s, size_t count) {
    return s->checks < count && !s->inspector.faulted;
}

static bool varies(const Value *value, const void *data) {
    size_t width = rush_dtype_size(value->dtype);
    return BYTES(value) <= width ||
           memcmp(data, (const char *)data + width, BYTES(value) - width) != 0;
}

static bool has_nan(const Value *value, const void *data) {
    for (int64_t i = 0, count = dtype_is_float(value->dtype) ? ELEMENTS(value) : 0; i < count; i++)
        if (isnan(load_real(data, value->dtype, i)))
            return true;
    return false;
}

/* With float16's digits, or a comparison or a rounding would seem wrong at each near tie. */
static const void *shortened(Arena *arena, const Tensor *input) {
    uint32_t *bits = arena_copy(arena, input->data, BYTES(input));
    for (int64_t i = 0; bits && input->dtype == RUSH_F32 && i < ELEMENTS(input); i++)
        bits[i] &= ~(uint32_t)0x1fff;
    return bits;
}

static Status check_call(Subject *s, const rush_call *call, Arena *arena) {
    const Graph *graph = s->inspector.shipped.graph;
    const void **data = ARENA_NEW(arena, const void *, graph->value_count);
    if (!data)
        return out_of_memory();
    bool telling = false, sound = true;
    for (size_t i = 0; i < graph->input_count; i++) {
        const Value *input = graph->inputs[i];
        if (!(data[input->id] = shortened(arena, call->inputs[i])))
            return out_of_memory();
        telling |= !input->is_mask && varies(input, data[input->id]);
        sound &= !has_nan(input, data[input->id]);
    }
    TRY(inspector_expect(&s->inspector, arena, data));
    for (size_t i = 0; i < graph->output_count; i++)
        memcpy(call->outputs[i]->data, data[graph->outputs[i]->id], BYTES(graph->outputs[i]));
    if (!telling || !sound || !needs_checks(s, CALLS))
        return NULL;
    s->checks++;
    return inspector_check(&s->inspector, data);
}

static Status stand_in_plan(void *subject, void *session, const Graph *graph, int threads,
                            void **plan, size_t *scratch_bytes) {
    (void)session, (void)graph, (void)threads;
    *plan = subject;
    *scratch_bytes = 0;
    return NULL;
}

static void stand_in_discard(void *subject) {
    (void)subject;
}

static Status stand_in_run(void *subject, rush_call *call) {
    Arena arena = {0};
    Status status = check_call(subject, call, &arena);
    arena_release(&arena);
    return status;
}

/* It gives the reference's results, so that one partition's fault does not spoil the next's inputs.
 */
static const rush_backend stand_in = {
    .name = "audit", .plan = stand_in_plan, .discard = stand_in_discard, .run = stand_in_run};

/* ---- Inputs ---- */

typedef struct Round {
    Audit *audit;
    Arena arena;
    Runner runner;
    Subject *subjects;
    size_t count;
} Round;

/* Inputs that the model itself rejects say nothing of a backend. */
static Status unless_rejected(Status status) {
    rush_code code = rush_status_code(status);
    if (code != RUSH_INVALID_ARGUMENT && code != RUSH_INVALID_FILE && code != RUSH_UNSUPPORTED)
        return status;
    rush_status_free(status);
    return NULL;
}

static Status run_call(void *round, size_t method, const Tensor *inputs) {
    return unless_rejected(runner_call(&((Round *)round)->runner, method, inputs));
}

static bool has_unchecked(const Round *r) {
    for (size_t i = 0; i < r->count; i++)
        if (needs_checks(&r->subjects[i], 1))
            return true;
    return false;
}

/* Exporting never runs a loop on its example, so that may never end. */
static bool has_loop(const rush_program *program) {
    for (size_t i = 0; i < program->schedule_count; i++) {
        const Graph *graph = program->schedules[i]->graph;
        for (size_t k = 0; k < graph->node_count; k++)
            if (graph->nodes[k]->op == &op_while)
                return true;
    }
    return false;
}

static Status run_example(Round *r, size_t method) {
    const Module *module = &r->runner.program->module;
    Tensor *inputs;
    TRY(examples_read(r->audit->archive, &module->methods[method], &r->arena, &inputs));
    for (size_t call = 0; call < (module->state_count ? CALLS : 1); call++)
        TRY(run_call(r, method, inputs));
    return NULL;
}

static Status run_real_inputs(Round *r) {
    const rush_compile_options *options = r->audit->options;
    const rush_program *program = r->runner.program;
    rush_context_options threads = {sizeof threads, .threads = options->threads};
    TRY(rush_context_create(program, &threads, &r->runner.context));
    if (options->calibration) {
        Samples samples;
        TRY(samples_open(options, &program->module, &r->arena, &samples));
        TRY(samples_visit(&samples, NULL, CALLS, run_call, r));
    }
    for (size_t i = 0; i < program->module.method_count && has_unchecked(r) && !has_loop(program);
         i++)
        TRY(unless_rejected(run_example(r, i)));
    return NULL;
}

/* `tame` ones suit more operators: floats are positive, and plain integers zero. */
static const void *made_up(Arena *arena, const Value *input, bool tame) {
    void *data = arena_data(arena, BYTES(input));
    const Quant *quant = input->quant;
    for (int64_t i = 0; data && i < ELEMENTS(input); i++) {
        double share = (double)(hash_bytes(input->id, &i, sizeof i) >> 54) / 1024;
        double number = tame ? 0 : floor(2 * share);
        if (quant) {
            double low = tame ? fmin(quant->zero_points[0] + 1, quant->max) : quant->min;
            number = floor(low + share * (quant->max - low));
        } else if (dtype_is_float(input->dtype)) {
            number = tame ? 0.5 + share / 2 : 4 * share - 2;
        }
        store_real(data, input->dtype, i, number);
    }
    return data;
}

static Status check_made_up(Subject *s, bool tame, Arena *arena) {
    const Graph *graph = s->inspector.shipped.graph;
    const void **data = ARENA_NEW(arena, const void *, graph->value_count);
    if (!data)
        return out_of_memory();
    for (size_t i = 0; i < graph->input_count; i++)
        if (!(data[graph->inputs[i]->id] = made_up(arena, graph->inputs[i], tame)))
            return out_of_memory();
    TRY(inspector_expect(&s->inspector, arena, data));
    for (size_t id = 0; !tame && id < graph->value_count; id++)
        if (data[id] && !inspector_holds(&s->inspector, graph->values[id], data[id]))
            return NULL;
    s->checks++;
    return inspector_check(&s->inspector, data);
}

static Status finish_subject(const Round *r, Subject *s) {
    for (int tame = 0; tame < 2 && needs_checks(s, 1); tame++) {
        Arena arena = {0};
        Status status = unless_rejected(check_made_up(s, tame, &arena));
        arena_release(&arena);
        TRY(status);
    }
    if (needs_checks(s, 1))
        return inspector_veto_all(&s->inspector, "no inputs were found to try its partition on");
    if (s->inspector.faulted && r->audit->rounds >= MOST_ROUNDS)
        return inspector_veto_all(&s->inspector, "trial runs kept finding its partition wrong");
    return NULL;
}

static bool is_audited(const Unit *unit) {
    const Graph *graph = &unit->extract.graph;
    bool audited = unit->backend->flags & RUSH_AUDITED;
    for (size_t id = 0; audited && id < graph->value_count; id++)
        audited = SHAPE_KNOWN(graph->values[id]);
    return audited;
}

Status audit_program(Audit *audit, rush_program *program) {
    const Module *module = &program->module;
    Round r = {audit, .runner = {.program = program}};
    audit->rounds++;
    if (!(r.subjects = ARENA_NEW(&r.arena, Subject, module->partition_count)))
        return out_of_memory();
    for (Unit *unit = program->units; unit < program->units + module->partition_count; unit++) {
        if (!is_audited(unit))
            continue;
        Subject *s = &r.subjects[r.count++];
        s->inspector =
            (Inspector){{unit->backend, &module->settings, .graph = &unit->extract.graph},
                        .cache = unit->partition->cache,
                        .vetoes = &audit->vetoes};
        s->unit = unit;
        s->original = *unit;
        unit->backend = &stand_in;
        unit->executable = s;
    }
    Status status = r.count ? run_real_inputs(&r) : NULL;
    r.runner.program = NULL; /* it is the caller's */
    runner_close(&r.runner);
    for (Subject *s = r.subjects; s < r.subjects + r.count; s++) {
        if (!status)
            status = finish_subject(&r, s);
        inspector_close(&s->inspector);
        *s->unit = s->original;
    }
    arena_release(&r.arena);
    return status;
}
