#include "backends/cpu/cpu.h"

#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/float/product.h"
#include "backends/cpu/plan/planner.h"

#define FUSION(name, first) {&lowering_##first, fusion_##name},
static const Fusion fusions[] = {FUSIONS(FUSION)};

static bool cpu_accept(const Node *node, const rush_settings *settings, char *reason,
                       size_t capacity) {
    (void)settings;
    return lowering_find(node, &(Reason){reason, capacity}) != NULL;
}

static bool cpu_layout(const Node *node, size_t input, const rush_settings *settings,
                       Layout *layout) {
    (void)settings;
    const Lowering *lowering = lowering_find(node, &(Reason){0});
    return lowering && lowering->layout && lowering->layout(node, input, layout);
}

static Status record_derived_forms(Recording *r, const Graph *graph, const char *target) {
    Loader loader = {.recording = r};
    TRY(processor_of_target(target, &loader.processor));
    loader.foreign = isa_best(loader.processor.isa) != loader.processor.isa;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        const Lowering *lowering = lowering_find(node, &(Reason){0});
        if (!lowering || !lowering->derives)
            continue;
        Arena arena = {0};
        const void *prepared;
        loader.arena = &arena;
        Status status = lowering->prepare(&loader, node, &prepared);
        arena_release(&arena);
        TRY(node_blame(status, node));
    }
    return NULL;
}

static Status cpu_compile(const Graph *graph, const rush_settings *settings, void **cache,
                          size_t *cache_bytes) {
    Recording r = {0};
    Status status = record_derived_forms(&r, graph, settings->target);
    if (!status)
        status = cache_write(&r, weights_are_finite(graph), cache, cache_bytes);
    arena_release(&r.arena);
    return status;
}

static Status prepare_nodes(Executable *executable, const Graph *graph, Bytes cache) {
    Loader loader = {.arena = &executable->arena, .processor = executable->processor};
    executable->finite_weights = cache_open(&loader, cache) || weights_are_finite(graph);
    executable->nodes = ARENA_NEW(&executable->arena, LoadedNode, graph->node_count);
    if (!executable->nodes)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        LoadedNode *loaded = &executable->nodes[i];
        char reason[200];
        loaded->lowering = lowering_find(node, &(Reason){reason, sizeof reason});
        if (!loaded->lowering)
            return node_blame(fail(RUSH_UNSUPPORTED, "cpu: %s", reason), node);
        if (loaded->lowering->prepare)
            TRY(node_blame(loaded->lowering->prepare(&loader, node, &loaded->prepared), node));
    }
    return NULL;
}

static void cpu_unload(void *executable) {
    arena_release(&((Executable *)executable)->arena);
    memory_release(executable);
}

static Status cpu_load(const Graph *graph, const rush_settings *settings, const void *cache,
                       size_t cache_bytes, void **result) {
    Executable *executable = memory_allocate(sizeof *executable);
    if (!executable)
        return out_of_memory();
    *executable = (Executable){
        .precision = settings->precision, .fusions = fusions, .fusion_count = COUNT_OF(fusions)};
    Status status = processor_detect(&executable->processor);
    if (!status)
        status = prepare_nodes(executable, graph, (Bytes){cache, cache_bytes});
    if (status)
        cpu_unload(executable);
    else
        *result = executable;
    return status;
}

static void cpu_discard(void *plan) {
    arena_release(&((StepPlan *)plan)->arena);
    memory_release(plan);
}

static Status cpu_plan(void *executable, void *session, const Graph *graph, int threads,
                       void **result, size_t *scratch_bytes) {
    (void)session;
    StepPlan *plan = memory_allocate(sizeof *plan);
    if (!plan)
        return out_of_memory();
    Status status = plan_make(executable, graph, threads, plan);
    *scratch_bytes = plan->scratch_bytes;
    if (status)
        cpu_discard(plan);
    else
        *result = plan;
    return status;
}

static Status cpu_run(void *plan, rush_call *call) {
    return plan_run(plan, call);
}

const rush_backend backend_cpu = {
    .size = sizeof(rush_backend),
    .name = "cpu",
    .flags = RUSH_UPDATES_IN_PLACE | RUSH_WIDENS_WEIGHTS,
    .ops = lowered_ops,
    .patterns = (const rush_pattern[]){RUSH_PATTERN_REINTERPRET, RUSH_PATTERNS_END},
    .accept = cpu_accept,
    .layout = cpu_layout,
    .compile = cpu_compile,
    .load = cpu_load,
    .unload = cpu_unload,
    .plan = cpu_plan,
    .discard = cpu_discard,
    .run = cpu_run,
};
