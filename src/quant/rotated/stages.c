/* Makes the quantizer's plan. With samples, a quickly rounded draft of the model runs on them,
 * since it takes a quarter of the float model's memory, and shows what each family is multiplied
 * by. */
#include "quant/probes.h"
#include "quant/quantizer.h"
#include "quant/rotated/covariance.h"
#include "runtime/runtime.h"

enum { DRAFT_BITS = 6 };
/* Families take turns, so that their covariances fit in this. A deeper one goes without. */
#define MOST_COVARIANCE_BYTES ((size_t)9 << 29)

typedef struct DraftModel {
    Runner runner;
    Family ***families; /* by method and value id */
    size_t method;      /* that is running */
    ProbeRows rows;
} DraftModel;

/* All of a batch or a sequence, where the layer takes only some of it. */
static const Value *before_selection(const Value *x) {
    for (const Node *node = x->producer; node; node = x->producer) {
        const Value *source = node->input_count ? node->inputs[0] : NULL;
        bool selects =
            (node->op == &op_slice || (node->op == &op_index && node->input_count == 2)) &&
            rush_attr_int(node, "axis") < source->rank - 1;
        if (!(selects || node->op == &op_reshape) || source->data || !source->rank ||
            source->shape[source->rank - 1] != x->shape[x->rank - 1])
            break;
        x = source;
    }
    return x;
}

static Status watch_inputs(Quantizer *quantizer, DraftModel *d, size_t index) {
    Method *method = &d->runner.module.methods[index];
    const Graph *graph = method->graph;
    Family **families = d->families[index] =
        ARENA_NEW(&quantizer->arena, Family *, graph->value_count);
    if (!families)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++) {
        Layer layer;
        const PlannedMatrix *matrix = planned_matrix(&quantizer->plan, graph->nodes[i], &layer);
        if (!matrix || !layer.x || layer.x->data || matrix->stacked)
            continue;
        Family **whole = &families[before_selection(layer.x)->id];
        *(!*whole || *whole == matrix->family ? whole : &families[layer.x->id]) = matrix->family;
    }
    return add_probes(&d->runner.module.arena, method, (const void *const *)families);
}

static void observe(void *user, const Value *value, Dtype dtype, const void *data,
                    const View *view) {
    DraftModel *d = user;
    size_t id;
    if (!is_probe(value, &id) || !d->families[d->method][id]->covariance)
        return;
    const float *rows = probe_rows(&d->rows, value, dtype, data, view, value->rank - 1);
    Covariance *c = d->families[d->method][id]->covariance;
    if (rows)
        covariance_add(c, rows, ELEMENTS(value) / c->depth);
}

static Status run_call(void *user, size_t method, const Tensor *inputs) {
    DraftModel *d = user;
    d->method = method;
    TRY(runner_call(&d->runner, method, inputs));
    return d->rows.out_of_memory ? out_of_memory() : NULL;
}

static Status open_draft(Quantizer *quantizer, DraftModel *d) {
    const WeightPlan *plan = &quantizer->plan;
    Module *module = &d->runner.module;
    TRY(runner_copy(&d->runner, quantizer->module));
    if (!(d->families = ARENA_NEW(&quantizer->arena, Family **, module->method_count)))
        return out_of_memory();
    for (size_t i = 0; i < module->method_count; i++)
        TRY(watch_inputs(quantizer, d, i));
    for (size_t i = 0; i < plan->matrix_count; i++)
        plan->matrices[i]->bits = DRAFT_BITS;
    for (size_t i = 0; i < plan->family_count; i++) {
        TRY(fit_family(plan, plan->families[i], &module->arena));
        TRY(report_progress(quantizer->request->options, "drafting", i + 1, plan->family_count));
    }
    TRY(quantizer_apply(quantizer, module));
    module->cache_storage = 0; /* or the probes would be simplified away */
    TRY(runner_open(&d->runner, quantizer->request, quantizer->pool));
    context_set_tracer(d->runner.context, &(Tracer){.observer = {.user = d, .value = observe}});
    return NULL;
}

static Status fit_families(Quantizer *quantizer, size_t first, size_t end, bool calibrated) {
    const WeightPlan *plan = &quantizer->plan;
    TRY(share_bits(plan, plan->families + first, end - first, calibrated));
    for (size_t i = first; i < end; i++) {
        TRY(fit_family(plan, plan->families[i], &quantizer->module->arena));
        TRY(report_progress(quantizer->request->options, "rounding weights", i + 1,
                            plan->family_count));
    }
    return NULL;
}

static size_t bytes_to_watch(const Family *family) {
    const PlannedMatrix *m = family->matrices[0];
    size_t bytes = covariance_bytes(family->depth);
    return m->multiplied && !m->stacked && bytes <= MOST_COVARIANCE_BYTES ? bytes : 0;
}

/* Of the families from `first` on that fit, which end at `end`. */
static Status take_turn(Quantizer *quantizer, DraftModel *d, Arena *arena, size_t first,
                        size_t *end) {
    const WeightPlan *plan = &quantizer->plan;
    for (size_t bytes = 0; *end < plan->family_count; ++*end) {
        Family *family = plan->families[*end];
        if ((bytes += bytes_to_watch(family)) > MOST_COVARIANCE_BYTES)
            break;
        if (bytes_to_watch(family) &&
            !(family->covariance = covariance_create(plan, arena, family->depth)))
            return out_of_memory();
    }
    TRY(rush_state_reset(d->runner.context));
    TRY(samples_visit(&quantizer->samples, "calibrating", 0, run_call, d));
    for (size_t i = first; i < *end; i++) {
        TRY(plan->families[i]->covariance ? covariance_factor(plan->families[i]) : NULL);
        TRY(report_progress(quantizer->request->options, "solving", i + 1, plan->family_count));
    }
    return fit_families(quantizer, first, *end, true);
}

static Status fit_by_samples(Quantizer *quantizer) {
    const WeightPlan *plan = &quantizer->plan;
    DraftModel draft = {0};
    Status status = open_draft(quantizer, &draft);
    for (size_t first = 0, end = 0; !status && end < plan->family_count;) {
        Arena arena = {0};
        status = take_turn(quantizer, &draft, &arena, first, &end);
        for (; first < end; first++)
            plan->families[first]->covariance = NULL;
        arena_release(&arena);
    }
    runner_close(&draft.runner);
    memory_release(draft.rows.data);
    return status;
}

Status rotate_weights(Quantizer *quantizer) {
    Processor processor;
    TRY(processor_detect(&processor));
    WeightPlan *plan = &quantizer->plan;
    int bits = quantizer->scheme->weight_bits;
    *plan = (WeightPlan){&quantizer->arena,
                         quantizer->module,
                         quantizer->pool,
                         processor.isa,
                         bits,
                         .whole = bits < 8,
                         .lacks_6_bits = takes_only_blocks(quantizer->recipe.placement)};
    TRY(plan_weights(plan, &quantizer->recipe));
    quantizer->recipe.plan = plan;
    for (size_t i = 0; i < plan->family_count; i++) {
        Family *family = plan->families[i];
        if (!(family->gains = ARENA_NEW(&quantizer->module->arena, float, (size_t)family->depth)))
            return out_of_memory();
        TRY(guess_gains(family));
    }
    return plan->whole && plan->family_count && quantizer->samples.call_count
               ? fit_by_samples(quantizer)
               : fit_families(quantizer, 0, plan->family_count, false);
}
