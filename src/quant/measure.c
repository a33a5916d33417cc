#include "quant/noise.h"
#include "quant/session.h"

#include <math.h>

/* An output's mean squares, for each call. */
typedef struct Series {
    Noise *calls;
    size_t count;
} Series;

typedef struct Measurement {
    Runner *reference, trial;
    Arena arena;
    Series **noises; /* by method and output */
} Measurement;

static Status compare_call(void *user, size_t method, const Tensor *inputs) {
    Measurement *m = user;
    TRY(runner_call(m->reference, method, inputs));
    TRY(runner_call(&m->trial, method, inputs));
    for (size_t i = 0; i < rush_program_method(m->trial.program, method)->output_count; i++) {
        const Tensor *expected = &m->reference->outputs[i];
        double elements = (double)ELEMENTS(expected);
        if (!dtype_is_float(expected->dtype) || elements == 0)
            continue;
        Noise sum = {0};
        noise_add(&sum, &m->trial.outputs[i], expected);
        Noise mean = {sum.signal / elements, sum.noise / elements};
        Series *series = &m->noises[method][i];
        if (!ARENA_PUSH(&m->arena, series->calls, series->count, mean))
            return out_of_memory();
    }
    return NULL;
}

static Status run(Session *session, Measurement *m, Sweep sweep, Figure *figure) {
    const Module *module = session->module;
    if (!(m->noises = ARENA_NEW(&m->arena, Series *, module->method_count)))
        return out_of_memory();
    for (size_t i = 0; i < module->method_count; i++)
        if (!(m->noises[i] = ARENA_NEW(&m->arena, Series, module->methods[i].output_count)))
            return out_of_memory();
    TRY(runner_copy(&m->trial, module));
    TRY(session_apply(session, &m->trial.module));
    TRY(runner_open(&m->trial, session->request, session->pool));
    TRY(rush_state_reset(m->reference->context));
    TRY(samples_sweep(&session->samples, sweep));

    *figure = (Figure){INFINITY, NULL};
    for (size_t i = 0; i < module->method_count; i++)
        for (size_t k = 0; k < module->methods[i].output_count; k++) {
            Noise noise = noise_of_calls(m->noises[i][k].calls, m->noises[i][k].count);
            if (noise.signal > 0 && (!figure->output || noise_decibels(noise) < figure->snr))
                *figure = (Figure){noise_decibels(noise), module->methods[i].outputs[k].name};
        }
    return NULL;
}

Status measure(Session *session, const char *stage, size_t limit, Figure *figure) {
    Measurement m = {.reference = &session->reference};
    Status status = run(session, &m, (Sweep){stage, limit, compare_call, &m}, figure);
    runner_close(&m.trial);
    arena_release(&m.arena);
    return status;
}
