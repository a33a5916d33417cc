/* Backends that ask the host for all that it does for a delegate. They borrow the built-in
 * kernels, so a wrong result is the host's. They are linked into a copy of the command. */
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "ops/ops.h"
#include "runtime/registry.h"

#include <math.h>
#include <stdio.h>

/* `cpu` rescales in float32, so it may round a near tie either way. */
static int64_t rescale(int64_t sum, float input_scale, float weight_scale, float output_scale) {
    double steps = (double)sum * input_scale * weight_scale / output_scale;
    bool near_tie = fabs(steps) < 512 && fabs(steps - floor(steps) - 0.5) < 1e-4;
    return near_tie ? INT64_MAX : (int64_t)rint(fmax(fmin(steps, 1e6), -1e6));
}

static bool narrow_accept(const Node *node, const rush_settings *settings, char *reason,
                          size_t capacity) {
    (void)settings;
    snprintf(reason, capacity, "it has no 8-bit reductions");
    return node->op != &op_reduce || rush_dtype_size(node->inputs[0]->dtype) > 1;
}

static Status narrow_check(const rush_settings *settings) {
    return *settings->target ? fail(RUSH_INVALID_ARGUMENT, "narrow has no targets") : NULL;
}

static const rush_figure *narrow_describe(void *executable) {
    static const rush_figure figures[] = {{"cycles", 1200}, {"sram_bytes", 64}, {0}};
    (void)executable;
    return figures;
}

typedef struct Planned {
    const Graph *graph;
    void *plan;
} Planned;

static Status narrow_plan(void *executable, void *session, const Graph *graph, int threads,
                          void **plan, size_t *scratch_bytes) {
    Planned planned = {.graph = graph};
    TRY(backend_reference.plan(executable, session, graph, threads, &planned.plan, scratch_bytes));
    if (!(*plan = memory_allocate(sizeof planned)))
        return out_of_memory();
    *(Planned *)*plan = planned;
    return NULL;
}

static void narrow_discard(void *plan) {
    backend_reference.discard(((Planned *)plan)->plan);
    memory_release(plan);
}

/* It hides its inner values, and has a planted fault: it takes sin for sinh. */
static Status narrow_run(void *plan, rush_call *call) {
    const Graph *graph = ((Planned *)plan)->graph;
    rush_call unobserved = *call;
    unobserved.observer = NULL;
    const char **kind = NULL;
    for (size_t i = 0; i < graph->node_count; i++)
        if (node_is_kind(graph->nodes[i], &op_unary, "sinh"))
            *(kind = &graph->nodes[i]->attrs[0].text) = "sin";
    Status status = backend_reference.run(((Planned *)plan)->plan, &unobserved);
    if (kind)
        *kind = "sinh";
    return status;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
Status __real_registry_open(Registry *registry, Arena *arena, const rush_load_options *options);
Status __wrap_registry_open(Registry *registry, Arena *arena, const rush_load_options *options);

Status __wrap_registry_open(Registry *registry, Arena *arena, const rush_load_options *options) {
    static const rush_pattern rewrites[] = {RUSH_PATTERN_REINTERPRET, RUSH_PATTERN_DEPTHWISE, 0};
    static const rush_pattern casts[] = {RUSH_PATTERN_NATIVE, RUSH_PATTERN_WIDER, 0};
    static rush_backend backends[4];
    rush_backend *backend = backends;
    *backend = backend_cpu;
    backend->patterns = rewrites;
    backend->rescale = rescale;

    *++backend = backend_reference;
    backend->patterns = rewrites;

    *++backend = backend_reference;
    backend->name = "narrow";
    backend->flags = RUSH_OPAQUE | RUSH_NARROWS_INT64;
    backend->notice = "narrow runs on the host";
    backend->check = narrow_check;
    backend->patterns = casts;
    backend->accept = narrow_accept;
    backend->describe = narrow_describe;
    backend->plan = narrow_plan;
    backend->discard = narrow_discard;
    backend->run = narrow_run;

    *++backend = backend_reference;
    backend->name = "integers";
    backend->flags = RUSH_INTEGERS_ONLY | RUSH_SIGNED_INTEGERS;

    TRY(__real_registry_open(registry, arena, options));
    /* The first two keep their names, so that any build runs the files that they make. */
    registry->backends[0] = &backends[0];
    registry->backends[1] = &backends[1];
    for (rush_backend *added = &backends[2]; added <= backend; added++)
        if (!ARENA_PUSH(arena, registry->backends, registry->backend_count, added))
            return out_of_memory();
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */
