/* Chooses among a step's ways by timing them, once for each kind of GPU. */
#include "plan.h"

#include "device/cache.h"

#include <math.h>

/* Launches in a row, so that a way is timed as it runs in a graph. */
enum { REPEATS = 8, TRIALS = 3 };
/* Such bytes are small numbers in every float type. Zeros would run unnaturally fast. */
enum { FILLER = 0x2c };

void way_release(GpuPlan *plan, Way *way) {
    if (way->prepared)
        way->library->release(way->prepared);
    way->prepared = NULL;
    resource_release(plan->executable, &way->code);
}

static Digest step_digest(const GpuPlan *plan, const GpuStep *step) {
    Digest key = digest(plan->session->identity, &step->kernel->product, sizeof(GpuProduct));
    for (const Way *way = step->ways; way < step->ways + step->way_count; way++) {
        const char *texts[] = {way->launch.source, way->launch.library,
                               way->library ? way->library->name : NULL};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            key = digest(key, texts[i], texts[i] ? strlen(texts[i]) : 0);
    }
    return key;
}

/* A library may turn out to have no such algorithm. */
static Status prepare(GpuPlan *plan, Way *way, bool *possible) {
    if (way->library && !way->prepared) {
        TRY(region_reserve(&plan->session->workspace, WORKSPACE_BYTES));
        TRY(way->library->prepare(plan->session, &way->call, way->rank, &way->prepared));
    }
    *possible = !way->library || way->prepared;
    return NULL;
}

/* Leaves the step with that way alone, if it is possible. */
static Status choose(GpuPlan *plan, GpuStep *step, int choice) {
    bool possible;
    TRY(prepare(plan, &step->ways[choice], &possible));
    if (!possible)
        return NULL;
    for (int i = 0; i < step->way_count; i++)
        if (i != choice)
            way_release(plan, &step->ways[i]);
    step->ways += choice;
    step->way_count = 1;
    return NULL;
}

Status tune_recall(GpuPlan *plan) {
    for (GpuStep *step = plan->steps; step; step = step->next) {
        if (step->way_count == 1)
            continue;
        step->key = step_digest(plan, step);
        Text entry = cache_read(step->key);
        int choice = entry.length == 1 ? (uint8_t)entry.chars[0] : step->way_count;
        text_release(&entry);
        if (choice < step->way_count)
            TRY(choose(plan, step, choice));
    }
    return NULL;
}

typedef struct TimedWay {
    GpuSession *session;
    const Way *way;
} TimedWay;

static Status launch_repeatedly(void *user) {
    const TimedWay *trial = user;
    for (int i = 0; i < REPEATS; i++)
        TRY(way_launch(trial->session, trial->way, i > 0));
    return NULL;
}

/* Launches the graph, or without one the way itself. */
static Status time_launch(const TimedWay *trial, cudaGraphExec_t instance, double *seconds) {
    GpuSession *session = trial->session;
    CUDA(cudaEventRecord(session->begin, session->stream));
    TRY(instance ? cuda_status(cudaGraphLaunch(instance, session->stream))
                 : way_launch(session, trial->way, false));
    CUDA(cudaEventRecord(session->end, session->stream));
    return session_elapsed(session, seconds);
}

static Status time_way(GpuSession *session, const Way *way, double *best) {
    /* The first launch loads code, and the second shows whether one alone is long enough. */
    const double long_enough = 1e-3;
    TimedWay trial = {session, way};
    for (int i = 0; i < 2; i++)
        TRY(time_launch(&trial, NULL, best));
    if (*best > long_enough)
        return NULL;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t instance = NULL;
    Status status = capture(session, launch_repeatedly, &trial, &graph, &instance);
    for (int i = 0; i < TRIALS && !status; i++) {
        double seconds = 0;
        status = time_launch(&trial, instance, &seconds);
        *best = fmin(*best, seconds / REPEATS);
    }
    capture_destroy(&graph, &instance);
    return status;
}

/* A relu must pass a NaN on, which no library promises. Text of 0xff are one in every type. */
static Status passes_nan(GpuSession *session, const Way *way, bool *passes) {
    const GpuBuffer *input = way->call.places[CALL_INPUT].buffer;
    const GpuPlace *output = &way->call.places[CALL_OUTPUT];
    rush_value first = {.dtype = output->dtype, .data = &(float){0}};
    CUDA(cudaMemsetAsync(input->address, 0xff, input->bytes, session->stream));
    TRY(way_launch(session, way, false));
    CUDA(cudaMemcpyAsync((void *)first.data, place_address(output),
                         (size_t)dtype_bytes(first.dtype), cudaMemcpyDeviceToHost,
                         session->stream));
    CUDA(cudaMemsetAsync(input->address, FILLER, input->bytes, session->stream));
    CUDA(cudaStreamSynchronize(session->stream));
    *passes = isnan(real_at(&first, 0));
    return NULL;
}

static Status measure_step(GpuPlan *plan, GpuStep *step) {
    uint8_t choice = 0;
    double best = INFINITY;
    bool fused = false;
    for (int i = 0; i < step->way_count; i++) {
        Way *way = &step->ways[i];
        bool possible;
        double seconds = INFINITY;
        /* A library's call and then a kernel is no match for the call that does it all. */
        if (fused && way->launch.blocks)
            continue;
        TRY(prepare(plan, way, &possible));
        if (possible && way->call.relu)
            TRY(passes_nan(plan->session, way, &possible));
        if (possible)
            TRY(time_way(plan->session, way, &seconds));
        fused |= possible && !way->launch.blocks;
        if (seconds < best) {
            best = seconds;
            choice = (uint8_t)i;
        }
    }
    cache_write(step->key, &choice, sizeof choice);
    for (GpuStep *twin = step; twin; twin = twin->next)
        if (twin->way_count > 1 && same_digest(twin->key, step->key))
            TRY(choose(plan, twin, choice));
    return NULL;
}

Status tune_measure(GpuPlan *plan) {
    GpuSession *session = plan->session;
    GpuStep *step = plan->steps;
    while (step && step->way_count == 1)
        step = step->next;
    if (!step)
        return NULL;
    CUDA(cudaEventSynchronize(session->idle));
    TRY(bind_buffers(plan, NULL));
    CUDA(cudaMemsetAsync(session->arena.data, FILLER, session->arena.bytes, session->stream));
    CUDA(cudaMemsetAsync(session->staging.data, FILLER, session->staging.bytes, session->stream));
    Status status = NULL;
    for (; step && !status; step = step->next)
        if (step->way_count > 1)
            status = measure_step(plan, step);
    /* An epilogue may have taken them for indices. */
    return status_first(status, fault_clear(session, session->stream));
}
