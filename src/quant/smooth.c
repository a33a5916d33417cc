/* A few of a transformer's channels are far larger than the rest, and one scale for them all leaves
 * the rest a handful of steps. So a linear layer's input is first multiplied by a gain for each
 * channel, and its weights are divided by it. That moves some of the difficulty to the weights; how
 * much is chosen by a model of both errors. A normalization's own weights take the gains where they
 * can. Elsewhere a CPU multiplies as it converts, at no cost; an NPU would have had to round first.
 */
#include "quant/plan.h"
#include "quant/session.h"
#include "quant/weights.h"

#include <math.h>

#define WORTH_SMOOTHING 0.7 /* the error must fall by 1.5 dB */
enum { STRENGTHS = 4 };

/* One activation, and the linear layers that read it. */
typedef struct Group {
    const Statistics *seen;
    const Node **readers;
    size_t reader_count;
    float *gains, *inverses; /* by channel */
    Node *norm;              /* the producer, if it can take the gains */
    Value *smoothed;
} Group;

static float magnitude(const Statistics *s, int64_t channel) {
    return fmaxf(fabsf(s->lows[channel]), fabsf(s->highs[channel]));
}

/* Only larger channels than the mean shrink: one that was quiet in calibration may not stay so. */
static void set_gains(const Group *g, int strength) {
    const Statistics *s = g->seen;
    double mean = 0;
    for (int64_t k = 0; k < s->channels; k++)
        mean += (double)magnitude(s, k) / (double)s->channels;
    for (int64_t k = 0; k < s->channels; k++) {
        double excess = magnitude(s, k) > mean ? magnitude(s, k) / mean : 1;
        g->inverses[k] = (float)pow(excess, (double)strength / STRENGTHS);
        g->gains[k] = 1 / g->inverses[k];
    }
}

/* The squared error of the layers' outputs, up to a factor, if every rounding were independent. */
static double expected_error(const Group *g, int bits) {
    const Statistics *s = g->seen;
    Range range = {0};
    double variance = 0, weight_squares = 0, weight_steps = 0;
    for (int64_t k = 0; k < s->channels; k++) {
        double gain = g->gains[k], mean = s->sums[k] / (double)s->rows;
        range = range_union(range, (Range){s->lows[k] * g->gains[k], s->highs[k] * g->gains[k]});
        variance += (s->squares[k] / (double)s->rows - mean * mean) * gain * gain;
    }
    for (size_t i = 0; i < g->reader_count; i++) {
        const Value *weights = g->readers[i]->inputs[1];
        const float *row = weights->data;
        for (int64_t n = 0; n < weights->shape[0]; n++, row += s->channels) {
            float peak = 0, squares = 0;
            for (int64_t k = 0; k < s->channels; k++) {
                float square = row[k] * g->inverses[k] * row[k] * g->inverses[k];
                peak = square > peak ? square : peak;
                squares += square;
            }
            weight_squares += squares;
            weight_steps += peak / (INT8_MAX * INT8_MAX);
        }
    }
    double step = ldexp((double)range.high - range.low, -bits);
    return step * step * weight_squares + weight_steps * variance;
}

/* Leaves the group without gains if it is as well off. */
static Status choose_gains(Arena *arena, Group *g, int bits) {
    g->gains = ARENA_NEW(arena, float, (size_t)g->seen->channels);
    g->inverses = ARENA_NEW(arena, float, (size_t)g->seen->channels);
    if (!g->gains || !g->inverses)
        return out_of_memory();
    set_gains(g, 0);
    double least = WORTH_SMOOTHING * expected_error(g, bits);
    int best = 0;
    for (int strength = 1; strength <= STRENGTHS; strength++) {
        set_gains(g, strength);
        double error = expected_error(g, bits);
        best = error < least ? strength : best;
        least = fmin(error, least);
    }
    set_gains(g, best);
    g->gains = best ? g->gains : NULL;
    return NULL;
}

/* Multiplies a constant, or its absence, along its last axis. */
static void scale_operand(Builder *b, Value **slot, const float *factors) {
    const Value *old = *slot;
    if (!old)
        return;
    const float *from = old->data;
    float *to = arena_data(b->arena, BYTES(old));
    int64_t channels = old->shape[old->rank - 1];
    for (int64_t at = 0, count = to ? ELEMENTS(old) : 0; at < count; at += channels)
        for (int64_t k = 0; k < channels; k++)
            to[at + k] = from[at + k] * factors[k];
    set_operand(slot, build_constant(b, RUSH_F32, old->shape, old->rank, to));
}

static Value *apply_gains(Builder *b, const Group *g, Value *x) {
    if (g->norm) {
        scale_operand(b, &g->norm->inputs[1], g->gains);
        scale_operand(b, &g->norm->inputs[2], g->gains);
        return x;
    }
    int64_t channels = g->seen->channels;
    const float *gains = arena_copy(b->arena, g->gains, (size_t)channels * sizeof *gains);
    return build_binary(b, "mul", x, build_constant(b, RUSH_F32, &channels, 1, gains));
}

static bool smooth_layer(Rewriter *r, Node *node) {
    Group *g = ((Group **)r->user)[node->index];
    if (!g || !g->gains)
        return true;
    if (!g->smoothed)
        g->smoothed = apply_gains(&r->builder, g, node->inputs[0]);
    set_operand(&node->inputs[0], g->smoothed);
    scale_operand(&r->builder, &node->inputs[1], g->inverses);
    return true;
}

/* ---- Finding the groups ---- */

/* By value id, and for each reader by its index. */
typedef struct Groups {
    Group *by_value, **by_node;
} Groups;

static Node *norm_to_scale(const Group *g, const Value *x) {
    Node *norm = produced_by(x, &op_layer_norm);
    return norm && x->use_count == g->reader_count && is_finite_f32(norm->inputs[1]) &&
                   (!norm->inputs[2] || is_finite_f32(norm->inputs[2]))
               ? norm
               : NULL;
}

/* Leaves a group empty where there is no way to apply gains. */
static Status find_groups(Session *session, size_t method, Groups *groups, bool *any) {
    Arena *arena = &session->arena;
    Plan plan;
    TRY(plan_method(&session->recipe, session->module, method, arena, &plan));
    const Graph *graph = plan.graph;
    *groups = (Groups){ARENA_NEW(arena, Group, graph->value_count),
                       ARENA_NEW(arena, Group *, graph->node_count)};
    if (!groups->by_value || !groups->by_node)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (!plan.nodes[i].weighted || node->op != &op_matmul)
            continue;
        Group *g = groups->by_node[i] = &groups->by_value[node->inputs[0]->id];
        if (!ARENA_PUSH(arena, g->readers, g->reader_count, node))
            return out_of_memory();
    }
    for (size_t id = 0; id < graph->value_count; id++) {
        Group *g = &groups->by_value[id];
        g->norm = norm_to_scale(g, graph->values[id]);
        if (!g->norm && (integers_only(&session->recipe) || plan.values[id].bits))
            g->reader_count = 0;
        *any = *any || g->reader_count;
    }
    return NULL;
}

static Status smooth_method(Session *session, size_t method, const Groups *groups) {
    Graph *graph = session->module->methods[method].graph;
    for (size_t id = 0; id < graph->value_count; id++) {
        Group *g = &groups->by_value[id];
        g->seen = session->recipe.statistics[method][id];
        if (g->reader_count && g->seen->rows && g->seen->channels &&
            g->seen->axis == channel_axis(g->readers[0]))
            TRY(choose_gains(&session->arena, g, session->recipe.bits));
    }
    return rewrite(&session->module->arena, graph, smooth_layer, groups->by_node);
}

Status smooth_outliers(Session *session) {
    size_t count = session->module->method_count;
    Groups *groups = ARENA_NEW(&session->arena, Groups, count);
    if (!groups)
        return out_of_memory();
    bool any = false;
    for (size_t i = 0; i < count; i++)
        TRY(find_groups(session, i, &groups[i], &any));
    if (any)
        TRY(calibrate(session, "looking for outliers", GLANCE));
    for (size_t i = 0; any && i < count; i++)
        TRY(smooth_method(session, i, &groups[i]));
    return NULL;
}
