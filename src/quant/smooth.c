/* A few of a transformer's channels are far larger than the rest, and one scale for them all leaves
 * the rest a handful of steps. So a linear layer's input is first multiplied by a gain for each
 * channel, and its weights are divided by it. That moves some of the difficulty to the weights; how
 * much is chosen by a model of both errors. A normalization's own weights take the gains where they
 * can. Elsewhere a CPU multiplies as it converts, at no cost; an NPU would have had to round first.
 */
#include "quant/quantizer.h"
#include "quant/storage.h"
#include "quant/weights.h"

#include <math.h>

#define WORTH_SMOOTHING 0.7 /* the error must fall by 1.5 dB */
enum { STRENGTHS = 4 };

/* One activation, and the linear layers that read it. */
typedef struct Smoothing {
    const Statistics *seen;
    const Node **readers;
    size_t reader_count;
    float *gains, *inverses; /* by channel */
    Node *norm;              /* the producer, if it can take the gains */
    Value *smoothed;
} Smoothing;

static float magnitude(const Statistics *s, int64_t channel) {
    return fmaxf(fabsf(s->lows[channel]), fabsf(s->highs[channel]));
}

/* Only larger channels than the mean shrink: one that was quiet in calibration may not stay so. */
static void set_gains(const Smoothing *m, int strength) {
    const Statistics *s = m->seen;
    double mean = 0;
    for (int64_t k = 0; k < s->channels; k++)
        mean += (double)magnitude(s, k) / (double)s->channels;
    for (int64_t k = 0; k < s->channels; k++) {
        double excess = magnitude(s, k) > mean ? magnitude(s, k) / mean : 1;
        m->inverses[k] = (float)pow(excess, (double)strength / STRENGTHS);
        m->gains[k] = 1 / m->inverses[k];
    }
}

/* The squared error of the layers' outputs, up to a factor, if every rounding were independent. */
static double expected_error(const Smoothing *m, int bits) {
    const Statistics *s = m->seen;
    Range range = {0};
    double variance = 0, weight_squares = 0, weight_steps = 0;
    for (int64_t k = 0; k < s->channels; k++) {
        double gain = m->gains[k], mean = s->sums[k] / (double)s->rows;
        range = range_union(range, (Range){s->lows[k] * m->gains[k], s->highs[k] * m->gains[k]});
        variance += (s->squares[k] / (double)s->rows - mean * mean) * gain * gain;
    }
    for (size_t i = 0; i < m->reader_count; i++) {
        const Value *weights = m->readers[i]->inputs[1];
        const float *row = weights->data;
        for (int64_t n = 0; n < weights->shape[0]; n++, row += s->channels) {
            float peak = 0, squares = 0;
            for (int64_t k = 0; k < s->channels; k++) {
                float square = row[k] * m->inverses[k] * row[k] * m->inverses[k];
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

/* Leaves the smoothing without gains if it is as well off. */
static Status choose_gains(Arena *arena, Smoothing *m, int bits) {
    m->gains = ARENA_NEW(arena, float, (size_t)m->seen->channels);
    m->inverses = ARENA_NEW(arena, float, (size_t)m->seen->channels);
    if (!m->gains || !m->inverses)
        return out_of_memory();
    set_gains(m, 0);
    double least = WORTH_SMOOTHING * expected_error(m, bits);
    int best = 0;
    for (int strength = 1; strength <= STRENGTHS; strength++) {
        set_gains(m, strength);
        double error = expected_error(m, bits);
        best = error < least ? strength : best;
        least = fmin(error, least);
    }
    set_gains(m, best);
    m->gains = best ? m->gains : NULL;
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

static Value *apply_gains(Builder *b, const Smoothing *m, Value *x) {
    if (m->norm) {
        scale_operand(b, &m->norm->inputs[1], m->gains);
        scale_operand(b, &m->norm->inputs[2], m->gains);
        return x;
    }
    int64_t channels = m->seen->channels;
    const float *gains = arena_copy(b->arena, m->gains, (size_t)channels * sizeof *gains);
    return build_binary(b, "mul", x, build_constant(b, RUSH_F32, &channels, 1, gains));
}

static bool smooth_layer(Rewriter *r, Node *node) {
    Smoothing *m = ((Smoothing **)r->user)[node->index];
    if (!m || !m->gains)
        return true;
    if (!m->smoothed)
        m->smoothed = apply_gains(&r->builder, m, node->inputs[0]);
    set_operand(&node->inputs[0], m->smoothed);
    scale_operand(&r->builder, &node->inputs[1], m->inverses);
    return true;
}

/* ---- Finding the smoothings ---- */

/* By value id, and for each reader by its index. */
typedef struct Smoothings {
    Smoothing *by_value, **by_node;
} Smoothings;

static Node *norm_to_scale(const Smoothing *m, const Value *x) {
    Node *norm = produced_by(x, &op_layer_norm);
    return norm && x->use_count == m->reader_count && is_finite_f32(norm->inputs[1]) &&
                   (!norm->inputs[2] || is_finite_f32(norm->inputs[2]))
               ? norm
               : NULL;
}

/* Leaves a smoothing empty where there is no way to apply gains. */
static Status find_smoothings(Quantizer *quantizer, size_t method, Smoothings *smoothings,
                              bool *any) {
    Arena *arena = &quantizer->arena;
    StorageChoice storage;
    TRY(choose_storage(&quantizer->recipe, quantizer->module, method, arena, &storage));
    const Graph *graph = storage.graph;
    *smoothings = (Smoothings){ARENA_NEW(arena, Smoothing, graph->value_count),
                               ARENA_NEW(arena, Smoothing *, graph->node_count)};
    if (!smoothings->by_value || !smoothings->by_node)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (!storage.nodes[i].weighted || node->op != &op_matmul)
            continue;
        Smoothing *m = smoothings->by_node[i] = &smoothings->by_value[node->inputs[0]->id];
        if (!ARENA_PUSH(arena, m->readers, m->reader_count, node))
            return out_of_memory();
    }
    for (size_t id = 0; id < graph->value_count; id++) {
        Smoothing *m = &smoothings->by_value[id];
        m->norm = norm_to_scale(m, graph->values[id]);
        if (!m->norm && (integers_only(&quantizer->recipe) || storage.values[id].bits))
            m->reader_count = 0;
        *any = *any || m->reader_count;
    }
    return NULL;
}

static Status smooth_method(Quantizer *quantizer, size_t method, const Smoothings *smoothings) {
    Graph *graph = quantizer->module->methods[method].graph;
    for (size_t id = 0; id < graph->value_count; id++) {
        Smoothing *m = &smoothings->by_value[id];
        m->seen = quantizer->recipe.statistics[method][id];
        if (m->reader_count && m->seen->rows && m->seen->channels &&
            m->seen->axis == channel_axis(m->readers[0]))
            TRY(choose_gains(&quantizer->arena, m, quantizer->recipe.bits));
    }
    return rewrite(&quantizer->module->arena, graph, smooth_layer, smoothings->by_node);
}

Status smooth_outliers(Quantizer *quantizer) {
    size_t count = quantizer->module->method_count;
    Smoothings *smoothings = ARENA_NEW(&quantizer->arena, Smoothings, count);
    if (!smoothings)
        return out_of_memory();
    bool any = false;
    for (size_t i = 0; i < count; i++)
        TRY(find_smoothings(quantizer, i, &smoothings[i], &any));
    if (any)
        TRY(calibrate(quantizer, "looking for outliers", GLANCE));
    for (size_t i = 0; any && i < count; i++)
        TRY(smooth_method(quantizer, i, &smoothings[i]));
    return NULL;
}
