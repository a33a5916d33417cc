/* Runs the float model on its fast kernels, and looks at each value where the kernel left it. */
#include "quant/probes.h"
#include "quant/quantizer.h"
#include "quant/storage.h"
#include "quant/weights.h"
#include "runtime/runtime.h"

/* Over twice the calls, a counter's range grows by 2, and that of a state that has settled by 1. */
#define STILL_GROWING 1.5F

typedef struct Calibration {
    const Quantizer *quantizer;
    Runner runner;
    Statistics ***statistics;
    size_t method; /* that is running */
    size_t calls;
    float *midway; /* by state: its growth after half of the calls */
    ProbeRows rows;
} Calibration;

static void observe(void *user, const Value *value, Dtype dtype, const void *data,
                    const View *view) {
    Calibration *c = user;
    size_t id;
    if (!is_probe(value, &id))
        return;
    Statistics *s = c->statistics[c->method][id];
    const float *rows = probe_rows(&c->rows, value, dtype, data, view, s->axis);
    if (rows)
        statistics_add(s, rows, ELEMENTS(value) / value->shape[s->axis], value->shape[s->axis]);
}

static Range first_range(const State *state) {
    Tensor initial = state_initial(state);
    return initial.dtype == RUSH_F32 ? range_of(initial.data, ELEMENTS(&initial)) : (Range){0};
}

/* How much wider the state's range has become than its first value's. */
static float growth_of(const Calibration *c, size_t state) {
    const Module *module = c->quantizer->module;
    Range first = first_range(&module->states[state]), range = first;
    for (size_t i = 0; i < module->method_count; i++) {
        const Method *m = &module->methods[i];
        for (size_t k = 0; k < m->update_count; k++) {
            const Statistics *s = c->statistics[i][m->graph->outputs[m->output_count + k]->id];
            if (s && m->updates[k] >= m->input_count &&
                m->states[m->updates[k] - m->input_count] == state)
                range = range_union(range, s->range);
        }
    }
    return (range.high - first.high) + (first.low - range.low);
}

static Status run_call(void *user, size_t method, const Tensor *inputs) {
    Calibration *c = user;
    c->method = method;
    TRY(runner_call(&c->runner, method, inputs));
    if (++c->calls == (c->quantizer->samples.call_count + 1) / 2)
        for (size_t i = 0; i < c->quantizer->module->state_count; i++)
            c->midway[i] = growth_of(c, i);
    return c->rows.out_of_memory ? out_of_memory() : NULL;
}

/* The value that a softmax's scores are first stored in, or NULL if others read them too. */
static const Value *scores_of(const Node *softmax, int *axis) {
    const Value *x = softmax->inputs[0];
    *axis = (int)rush_attr_int(softmax, "axis");
    while (x->use_count == 1 && produced_by(x, &op_reshape) && *axis == x->rank - 1) {
        const Value *source = x->producer->inputs[0];
        if (!source->rank || source->shape[source->rank - 1] != x->shape[*axis])
            break;
        x = source;
        *axis = x->rank - 1;
    }
    return x->use_count == 1 && x->rank && !rush_attr_int(softmax, "log") ? x : NULL;
}

/* Products need to know their input's channels, and a softmax its rows. */
static Status watch_operand(Arena *arena, const StorageChoice *storage, const Node *node,
                            Statistics **statistics) {
    bool weighted = storage->nodes[node->index].weighted;
    int axis = weighted ? channel_axis(node) : 0;
    const Value *x = weighted                  ? node->inputs[0]
                     : node->op == &op_softmax ? scores_of(node, &axis)
                                               : NULL;
    if (!x || !storage->values[x->id].watched || statistics[x->id])
        return NULL;
    int64_t channels = weighted && x->shape[axis] != UNKNOWN ? x->shape[axis] : 0;
    if (!(statistics[x->id] = statistics_create(arena, axis, channels)))
        return out_of_memory();
    statistics[x->id]->scores = !weighted;
    return NULL;
}

static Status watch(Arena *arena, const StorageChoice *storage, Statistics **statistics) {
    const Graph *graph = storage->graph;
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(watch_operand(arena, storage, graph->nodes[i], statistics));
    for (size_t id = 0; id < graph->value_count; id++) {
        const Value *value = graph->values[id];
        /* Any axis will do, and the one that is likely to be innermost is quickest. */
        int axis = value->rank > 3 ? 1 : value->rank - (value->rank > 0);
        if (storage->values[id].watched && !statistics[id] &&
            !(statistics[id] = statistics_create(arena, axis, 0)))
            return out_of_memory();
    }
    return NULL;
}

static Status run(Quantizer *quantizer, Calibration *c, const char *stage, size_t limit) {
    Arena *arena = &quantizer->arena;
    Module *module = &c->runner.module;
    quantizer->recipe.statistics = NULL;
    quantizer->recipe.growing = NULL;
    TRY(runner_copy(&c->runner, quantizer->module));
    bool *growing = ARENA_NEW(arena, bool, module->state_count);
    c->midway = ARENA_NEW(arena, float, module->state_count);
    c->statistics = ARENA_NEW(arena, Statistics **, module->method_count);
    if (!growing || !c->midway || !c->statistics)
        return out_of_memory();
    for (size_t i = 0; i < module->method_count; i++) {
        StorageChoice storage;
        TRY(choose_storage(&quantizer->recipe, module, i, arena, &storage));
        if (!(c->statistics[i] = ARENA_NEW(arena, Statistics *, storage.graph->value_count)))
            return out_of_memory();
        TRY(watch(arena, &storage, c->statistics[i]));
        TRY(add_probes(&module->arena, &module->methods[i], (const void *const *)c->statistics[i]));
    }
    TRY(runner_open(&c->runner, quantizer->request, quantizer->pool));
    context_set_tracer(c->runner.context, &(Tracer){.observer = {.user = c, .value = observe}});
    TRY(samples_visit(&quantizer->samples, stage, limit, run_call, c));
    for (size_t i = 0; !limit && i < quantizer->module->state_count; i++)
        growing[i] = growth_of(c, i) > STILL_GROWING * c->midway[i];
    quantizer->recipe.statistics = c->statistics;
    quantizer->recipe.growing = growing;
    return NULL;
}

Status calibrate(Quantizer *quantizer, const char *stage, size_t limit) {
    Calibration c = {.quantizer = quantizer};
    Status status = run(quantizer, &c, stage, limit);
    runner_close(&c.runner);
    memory_release(c.rows.data);
    return status;
}
