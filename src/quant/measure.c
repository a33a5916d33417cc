#include "quant/noise.h"
#include "quant/quantizer.h"

#include <math.h>

/* The mean squares of one part of an output, for each call. */
typedef struct Series {
    size_t method, output;
    Part part;
    Noise *calls;
    size_t count;
} Series;

typedef struct Measurement {
    Runner *reference, trial;
    Arena arena;
    Series *series;
    size_t count;
} Measurement;

static Status compare_call(void *user, size_t method, const Tensor *inputs) {
    Measurement *m = user;
    TRY(runner_call(m->reference, method, inputs));
    TRY(runner_call(&m->trial, method, inputs));
    for (size_t i = 0; i < m->count; i++) {
        Series *s = &m->series[i];
        const Tensor *expected = s->method == method ? &m->reference->outputs[s->output] : NULL;
        double elements = expected ? (double)ELEMENTS(expected) : 0;
        if (elements == 0)
            continue;
        Noise sum = noise_of(&m->trial.outputs[s->output], expected, s->part);
        Noise mean = {sum.signal / elements, sum.noise / elements};
        if (!ARENA_PUSH(&m->arena, s->calls, s->count, mean))
            return out_of_memory();
    }
    return NULL;
}

static Status list_parts(Measurement *m, const Module *module) {
    for (size_t i = 0; i < module->method_count; i++)
        for (size_t k = 0; k < module->methods[i].output_count; k++) {
            const Value *output = module->methods[i].graph->outputs[k];
            Parts parts = dtype_is_float(output->dtype) ? parts_of(output) : (Parts){0};
            for (size_t p = 0; p < parts.count; p++)
                if (!ARENA_PUSH(&m->arena, m->series, m->count,
                                (Series){i, k, .part = parts.items[p]}))
                    return out_of_memory();
        }
    return NULL;
}

static Status run(Quantizer *quantizer, Measurement *m, const char *stage, size_t limit,
                  Figure *figure) {
    const Module *module = quantizer->module;
    TRY(list_parts(m, module));
    TRY(runner_copy(&m->trial, module));
    TRY(quantizer_apply(quantizer, &m->trial.module));
    TRY(runner_open(&m->trial, quantizer->request, quantizer->pool));
    TRY(rush_state_reset(m->reference->context));
    TRY(samples_visit(&quantizer->samples, stage, limit, compare_call, m));

    *figure = (Figure){INFINITY, NULL};
    for (size_t i = 0; i < m->count; i++) {
        const Series *s = &m->series[i];
        Noise noise = noise_of_calls(s->calls, s->count);
        if (noise.signal == 0 || (figure->output && noise_decibels(noise) >= figure->snr))
            continue;
        const char *name = module->methods[s->method].outputs[s->output].name;
        *figure = (Figure){noise_decibels(noise), part_name(&quantizer->arena, name, s->part)};
        if (!figure->output)
            return out_of_memory();
    }
    return NULL;
}

Status measure(Quantizer *quantizer, const char *stage, size_t limit, Figure *figure) {
    Measurement m = {.reference = &quantizer->reference};
    Status status = run(quantizer, &m, stage, limit, figure);
    runner_close(&m.trial);
    arena_release(&m.arena);
    return status;
}
