/* Three checks, of which the first to fail names the culprits:
 *  1. Each float fits float16, if that is what the backend computes in.
 *  2. Each node is within its tolerance, in a copy of the partition that shows every value.
 *  3. The partition as it ships, fused, is not much further from the reference than it would be if
 *     each node erred at random within that tolerance. */
#include "compiler/audit/inspect.h"

#include "base/table.h"
#include "compiler/difference.h"
#include "ops/element.h"

#include <math.h>

enum { NOISY_RUNS = 4, NOISE_MARGIN = 2 };
/* A vendor's errors lean one way, and so add up faster than noise. This share of a quantized range
 * is allowed for that. */
#define DRIFT 0x1p-11

typedef struct Check {
    Inspector *inspector;
    const rush_backend *backend;
    const Graph *graph;
    const void *const *expected;
    Arena arena;
    double *noise; /* by output: the furthest that a noisy run has been */
    uint64_t noisy_runs;
} Check;

static Status veto(Inspector *inspector, const Node *node, const char *reason) {
    Vetoes *vetoes = inspector->vetoes;
    Arena *arena = &vetoes->arena;
    const Origin *from = node->origin;
    Origin origin = {arena_format(arena, "%s", from->node), arena_format(arena, "%s", from->op),
                     arena_format(arena, "%s", from->module), ""};
    Refusal refusal = {arena_copy(arena, &origin, sizeof origin), inspector->shipped.backend->name,
                       reason ? arena_format(arena, "%s", reason) : NULL, false};
    inspector->faulted = true;
    return origin.node && origin.op && origin.module && refusal.origin && refusal.reason &&
                   ARENA_PUSH(arena, vetoes->items, vetoes->count, refusal)
               ? NULL
               : out_of_memory();
}

Status inspector_veto_all(Inspector *inspector, const char *reason) {
    const Graph *graph = inspector->shipped.graph;
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(veto(inspector, graph->nodes[i], reason));
    return NULL;
}

static Status replay_from(const Graph *graph, size_t first, Arena *arena, const void **data) {
    for (size_t i = first; i < graph->node_count; i++)
        TRY(replay_node(graph->nodes[i], NULL, arena, data));
    return NULL;
}

Status inspector_expect(const Inspector *inspector, Arena *arena, const void **data) {
    return replay_from(inspector->shipped.graph, 0, arena, data);
}

static const void **copy_of(const Check *c, Arena *arena, const void *const *data) {
    return arena_copy(arena, (const void *)data, c->graph->value_count * sizeof *data);
}

/* ---- Distances: in steps for integers, and for floats as a share of an element's size ---- */

static double limit_of(const Check *c, const Value *value) {
    return value->quant
               ? steps_tolerated(c->backend, c->inspector->shipped.settings, value->producer)
           : dtype_is_float(value->dtype) ? HALF_TOLERANCE
                                          : 0;
}

static Status measure(const Value *value, const void *data, const void *expected, Difference *d) {
    Arena arena = {0};
    Tensor got = value_tensor(value, levelled(&arena, value, data));
    Tensor wanted = value_tensor(value, levelled(&arena, value, expected));
    /* A float32 that is too small for float16 is lost, which PyTorch's would not be. */
    Tolerance tolerance = {HALF_TOLERANCE, value->dtype == RUSH_F16 ? HALF_UNDERFLOW : 0,
                           .modest = MODEST};
    Status status = got.data && wanted.data ? NULL : out_of_memory();
    if (!status && dtype_is_float(value->dtype))
        status = share_of_difference(&got, &wanted, &tolerance, d);
    else if (!status)
        *d = difference_of(&got, &wanted);
    arena_release(&arena);
    return status;
}

/* NULL if memory ran out. */
static const char *describe(Check *c, const char *what, const Value *value, Difference d) {
    if (value->quant)
        return arena_format(&c->arena, "in a trial run %s was %.0f steps off", what, d.error);
    return arena_format(&c->arena, "in a trial run %s had %.6g for %.6g", what, d.got, d.expected);
}

/* ---- 1 ---- */

bool inspector_holds(const Inspector *inspector, const Value *value, const void *data) {
    bool is_half = value->dtype == RUSH_F16 ||
                   (value->dtype == RUSH_F32 && inspector->shipped.settings->precision == RUSH_F16);
    for (int64_t i = 0, count = is_half ? ELEMENTS(value) : 0; i < count; i++) {
        double x = load_real(data, value->dtype, i);
        if (!(fabs(x) <= HALF_MAX) && !(value->is_mask && x < 0))
            return false;
    }
    return true;
}

static Status check_ranges(const Check *c) {
    for (size_t i = 0; i < c->graph->node_count; i++) {
        const Node *node = c->graph->nodes[i];
        for (size_t k = 0; k < node->input_count + node->output_count; k++) {
            const Value *value =
                k < node->input_count ? node->inputs[k] : node->outputs[k - node->input_count];
            if (value && !value->data &&
                !inspector_holds(c->inspector, value, c->expected[value->id]))
                TRY(veto(c->inspector, node, "in a trial run its values went beyond float16"));
        }
    }
    return NULL;
}

/* ---- 2 ---- */

/* A failure that the inputs or the vendor's compiler caused, and not the machine. */
static bool is_refusal(Status status) {
    rush_code code = rush_status_code(status);
    return code == RUSH_INVALID_ARGUMENT || code == RUSH_UNSUPPORTED;
}

static Status check_node(Check *c, const Node *node, const void **data, Arena *arena) {
    if (!node->output_count)
        return NULL;
    const Value *value = node->outputs[0];
    const void **replayed = copy_of(c, arena, data);
    if (!replayed)
        return out_of_memory();
    Difference d = {0};
    TRY(replay_node(node, NULL, arena, replayed));
    TRY(measure(value, data[value->id], replayed[value->id], &d));
    /* The reference's own values have no NaN. One here is 0 / 0 of an operand that has underflowed.
     */
    return d.error <= limit_of(c, value) || isnan(d.expected)
               ? NULL
               : veto(c->inspector, node, describe(c, "its result", value, d));
}

/* Where the copy does not compile or run, the last check has to do. */
static Status check_nodes(Check *c) {
    Inspector *inspector = c->inspector;
    Copy *exposed = &inspector->exposed;
    const void **data = copy_of(c, &c->arena, c->expected);
    Status status = data ? NULL : out_of_memory();
    if (!status && !inspector->tried_to_expose) {
        inspector->tried_to_expose = true;
        *exposed = (Copy){c->backend, inspector->shipped.settings, .graph = c->graph};
        status = copy_open_exposed(exposed);
    }
    if (!status && exposed->planned)
        status = copy_run(exposed, &c->arena, data);
    for (size_t i = 0; !status && exposed->planned && i < c->graph->node_count; i++) {
        Arena arena = {0};
        status = check_node(c, c->graph->nodes[i], data, &arena);
        arena_release(&arena);
    }
    if (!is_refusal(status))
        return status;
    rush_status_free(status);
    return NULL;
}

/* ---- 3 ---- */

/* From -0.5 to 0.5. */
static double draw(uint64_t seed, int64_t index) {
    return (double)(int64_t)hash_bytes(seed, &index, sizeof index) * 0x1p-64;
}

static const void *with_noise(const Check *c, Arena *arena, const Value *value, void *data) {
    uint64_t seed = c->noisy_runs << 32 | value->id;
    double limit = limit_of(c, value);
    Tensor tensor = value_tensor(value, data);
    for (int64_t i = 0, count = value->quant ? ELEMENTS(value) : 0; i < count; i++) {
        double steps =
            load_real(data, value->dtype, i) + rint(limit * draw(seed, i) + draw(~seed, i));
        store_real(data, value->dtype, i, fmin(fmax(steps, value->quant->min), value->quant->max));
    }
    return jittered(arena, &tensor, (Jitter){limit / 2, seed});
}

static Status run_noisily(Check *c, Arena *arena) {
    const void **data = copy_of(c, arena, c->expected);
    for (size_t i = 0; data && i < c->graph->node_count; i++) {
        const Node *node = c->graph->nodes[i];
        TRY(replay_node(node, NULL, arena, data));
        if (node->op->view || !node->output_count)
            continue;
        const void **result = &data[node->outputs[0]->id];
        if (!(*result = with_noise(c, arena, node->outputs[0], (void *)*result)))
            return out_of_memory();
    }
    for (size_t i = 0; data && i < c->graph->output_count; i++) {
        const Value *output = c->graph->outputs[i];
        Difference d = {0};
        TRY(measure(output, data[output->id], c->expected[output->id], &d));
        c->noise[i] = isfinite(d.error) ? fmax(c->noise[i], d.error) : c->noise[i];
    }
    return data ? NULL : out_of_memory();
}

/* Noisy runs are slow, so each is made only if those before it do not explain the error. */
static Status is_explained(Check *c, size_t index, double error, bool *explained) {
    const Value *output = c->graph->outputs[index];
    double range = output->quant ? (double)output->quant->max - output->quant->min : 0;
    double limit = fmax(limit_of(c, output), DRIFT * range);
    while (!(*explained = error <= limit + NOISE_MARGIN * c->noise[index]) &&
           c->noisy_runs < NOISY_RUNS) {
        Arena arena = {0};
        c->noisy_runs++;
        Status status = run_noisily(c, &arena);
        arena_release(&arena);
        if (!is_refusal(status))
            TRY(status);
        rush_status_free(status);
    }
    return NULL;
}

static Status find_fault(Check *c, Copy *copy, Arena *arena, const char **fault) {
    const void **data = copy_of(c, arena, c->expected);
    if (!data)
        return out_of_memory();
    TRY(copy_run(copy, arena, data));
    TRY(replay_from(c->graph, copy->extract.graph.node_count, arena, data));
    for (size_t i = 0; i < c->graph->output_count; i++) {
        const Value *output = c->graph->outputs[i];
        Difference d = {0};
        bool explained = false;
        TRY(measure(output, data[output->id], c->expected[output->id], &d));
        TRY(is_explained(c, i, d.error, &explained));
        if (!explained)
            return (*fault = describe(c, "the result of its partition", output, d))
                       ? NULL
                       : out_of_memory();
    }
    return NULL;
}

/* Runs the first nodes as `copy` has them, and the rest on the reference kernels. Leaves `*fault`
 * NULL if the partition's outputs are then right. */
static Status try_nodes(Check *c, Copy *copy, size_t count, Bytes cache, const char **fault) {
    Arena arena = {0};
    *fault = NULL;
    Status status = copy->planned ? NULL : copy_open(copy, count, cache);
    if (!status)
        status = find_fault(c, copy, &arena, fault);
    arena_release(&arena);
    if (!is_refusal(status))
        return status;
    const char *message = rush_status_message(status);
    *fault =
        arena_format(&c->arena, "a trial run failed: %.*s", (int)strcspn(message, "\n"), message);
    rush_status_free(status);
    return *fault ? NULL : out_of_memory();
}

/* The node to blame is one that spoils the outputs when it joins those before it. */
static Status check_whole(Check *c) {
    Inspector *inspector = c->inspector;
    size_t right = 0, wrong = c->graph->node_count;
    const char *reason;
    TRY(try_nodes(c, &inspector->shipped, wrong, inspector->cache, &reason));
    while (reason && wrong - right > 1) {
        size_t middle = (right + wrong) / 2;
        const char *fault;
        Copy copy = {c->backend, inspector->shipped.settings, .graph = c->graph};
        Status status = try_nodes(c, &copy, middle, (Bytes){0}, &fault);
        copy_close(&copy);
        TRY(status);
        *(fault ? &wrong : &right) = middle;
        reason = fault ? fault : reason;
    }
    return reason ? veto(inspector, c->graph->nodes[wrong - 1], reason) : NULL;
}

Status inspector_check(Inspector *inspector, const void *const *expected) {
    Check c = {inspector, inspector->shipped.backend, inspector->shipped.graph,
               .expected = expected};
    c.noise = ARENA_NEW(&c.arena, double, c.graph->output_count);
    Status status = c.noise ? check_ranges(&c) : out_of_memory();
    if (!status && !inspector->faulted)
        status = check_nodes(&c);
    if (!status && !inspector->faulted)
        status = check_whole(&c);
    arena_release(&c.arena);
    return status;
}

void inspector_close(Inspector *inspector) {
    copy_close(&inspector->shipped);
    copy_close(&inspector->exposed);
}
