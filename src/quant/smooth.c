/* A few of a transformer's channels are far larger than the rest, and one scale for them all leaves
 * the rest a handful of steps. So a linear layer's input is first multiplied by a gain for each
 * channel, and its weights are divided by it. That moves some of the difficulty to the weights; how
 * much is chosen by a model of both errors. The product costs what the conversion would have. */
#include "quant/plan.h"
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

static bool smooth_layer(Rewriter *r, Node *node) {
    Group *g = ((Group **)r->user)[node->index];
    if (!g || !g->gains)
        return true;
    Builder *b = &r->builder;
    int64_t channels = g->seen->channels;
    if (!g->smoothed) {
        const float *gains = arena_copy(b->arena, g->gains, (size_t)channels * sizeof *gains);
        g->smoothed = build_binary(b, "mul", node->inputs[0],
                                   build_constant(b, RUSH_F32, &channels, 1, gains));
    }
    const Value *old = node->inputs[1];
    const float *from = old->data;
    float *to = arena_data(b->arena, BYTES(old));
    for (int64_t at = 0, count = to ? ELEMENTS(old) : 0; at < count; at += channels)
        for (int64_t k = 0; k < channels; k++)
            to[at + k] = from[at + k] * g->inverses[k];
    set_operand(&node->inputs[0], g->smoothed);
    set_operand(&node->inputs[1], build_constant(b, RUSH_F32, old->shape, 2, to));
    return true;
}

Status smooth_outliers(const Recipe *recipe, Module *module, size_t method, Arena *arena,
                       bool *changed) {
    Plan plan;
    TRY(plan_method(recipe, module, method, arena, &plan));
    Graph *graph = module->methods[method].graph;
    Group *groups = ARENA_NEW(arena, Group, graph->value_count);
    Group **group_of = ARENA_NEW(arena, Group *, graph->node_count);
    if (!groups || !group_of)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (!plan.nodes[i].weighted || node->op != &op_matmul)
            continue;
        const Value *x = node->inputs[0];
        const Statistics *seen = plan_seen(&plan, x);
        if (plan.values[x->id].bits || !seen->channels || seen->axis != channel_axis(node))
            continue;
        Group *g = group_of[i] = &groups[x->id];
        g->seen = seen;
        if (!ARENA_PUSH(arena, g->readers, g->reader_count, node))
            return out_of_memory();
    }
    for (Group *g = groups; g < groups + graph->value_count; g++) {
        if (g->seen)
            TRY(choose_gains(arena, g, recipe->bits));
        *changed = *changed || g->gains;
    }
    return rewrite(&module->arena, graph, smooth_layer, group_of);
}
