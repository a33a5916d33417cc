/* The cuda backend. docs/cuda.md describes it. */
#include "operators.h"
#include "plan.h"

static rush_status load_partition(const rush_graph *graph, const rush_settings *settings,
                                  const void *cache, size_t cache_bytes, void **result) {
    (void)graph, (void)cache, (void)cache_bytes;
    Executable *executable = *result = host->allocate(sizeof *executable);
    if (!executable)
        return out_of_memory();
    *executable = (Executable){settings->precision, .lock = PTHREAD_MUTEX_INITIALIZER};
    return NULL;
}

static void unload_partition(void *executable) {
    host->release(executable);
}

static rush_status open_session(void **session) {
    if (!(*session = host->allocate(sizeof(Session))))
        return out_of_memory();
    *(Session *)*session = (Session){0};
    return NULL;
}

static void close_session(void *session) {
    session_close(session);
    host->release(session);
}

static rush_status make_plan(void *executable, void *session, const rush_graph *graph, int threads,
                             void **result, size_t *scratch_bytes) {
    (void)threads;
    int previous;
    Plan *plan = NULL;
    rush_status status = session_enter(session, &previous);
    if (!status)
        status = plan_create(executable, session, graph, &plan);
    *result = plan;
    *scratch_bytes = 0;
    return session_leave(session, previous, status);
}

static void discard_plan(void *plan) {
    int previous;
    Session *session = ((Plan *)plan)->session;
    host->dismiss(session_enter(session, &previous));
    plan_destroy(plan);
    session_leave(session, previous, NULL);
}

static rush_status run_plan(void *plan, rush_call *call) {
    int previous;
    Session *session = ((Plan *)plan)->session;
    rush_status status = session_enter(session, &previous);
    return session_leave(session, previous, status ? status : plan_run(plan, call));
}

static rush_status allocate_memory(void *session, size_t bytes, void **memory) {
    int previous;
    rush_status status = session_enter(session, &previous);
    return session_leave(session, previous, status ? status : device_allocate(bytes, memory));
}

static void release_memory(void *session, void *memory) {
    int previous;
    host->dismiss(session_enter(session, &previous));
    cudaFree(memory);
    session_leave(session, previous, NULL);
}

static rush_status claim_memory(void *session, const void *memory) {
    bool on_device;
    return session_claim(session, memory, &on_device);
}

static rush_status copy_in_turn(Session *session, cudaStream_t stream, void *to, const void *from,
                                size_t bytes) {
    CUDA(cudaStreamWaitEvent(stream, session->idle, 0));
    CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    return cuda_status(cudaEventRecord(session->idle, stream));
}

static rush_status copy_memory(void *session, void *stream, void *to, const void *from,
                               size_t bytes) {
    int previous;
    bool to_device, from_device;
    TRY(session_claim(session, to, &to_device));
    TRY(session_claim(session, from, &from_device));
    rush_status status = session_enter(session, &previous);
    if (!status)
        status = copy_in_turn(session, stream, to, from, bytes);
    if (!status && !(to_device && from_device))
        status = cuda_status(cudaStreamSynchronize(stream));
    return session_leave(session, previous, status);
}

static const rush_backend backend = {
    .size = sizeof backend,
    .name = "cuda",
    .flags = RUSH_UPDATES_IN_PLACE | RUSH_COSTLY_BOUNDARY,
    .ops = operator_names,
    .accept = accept_node,
    .load = load_partition,
    .unload = unload_partition,
    .open = open_session,
    .close = close_session,
    .plan = make_plan,
    .discard = discard_plan,
    .run = run_plan,
    .device = RUSH_CUDA,
    .device_allocate = allocate_memory,
    .device_release = release_memory,
    .device_copy = copy_memory,
    .device_claim = claim_memory,
};

const rush_plugin *rush_plugin_open(const rush_host *given) {
    static const rush_backend *const backends[] = {&backend, NULL};
    static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};
    __atomic_store_n(&host, given, __ATOMIC_RELAXED);
    return &plugin;
}
