/* Channels-last: the moments of each channel in each block of pixels, then those of each group,
 * then the result. */
#include "backends/cpu/kernels/float/rows.h"
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/plan/lowering.h"

#include <math.h>

enum { BLOCK_PIXELS = 64 };

typedef struct GroupNorm {
    const RowKernels *kernels;
    Ref x, out, weight, bias;
    Ref moments; /* [batch, blocks, mean and spread, channels] */
    Ref terms;   /* [batch, 3, channels]: see RowKernels.standardize */
    int64_t batch, blocks, pixels, channels, groups;
    double epsilon;
    void (*activation)(float *to, const float *from, int64_t count);
} GroupNorm;

static int64_t block_pixels(const GroupNorm *g, int64_t block) {
    return min_int(BLOCK_PIXELS, g->pixels - block % g->blocks * BLOCK_PIXELS);
}

static int64_t block_offset(const GroupNorm *g, int64_t block) {
    return (block / g->blocks * g->pixels + block % g->blocks * BLOCK_PIXELS) * g->channels;
}

static void moments_task(const void *args, const Worker *w) {
    const GroupNorm *g = args;
    for (int64_t block = w->first; block < w->end; block++) {
        const float *x = (const float *)ref_data(w, g->x) + block_offset(g, block);
        float *mean = (float *)ref_data(w, g->moments) + block * 2 * g->channels;
        g->kernels->moments(mean, x, block_pixels(g, block), g->channels);
    }
}

static void terms_task(const void *args, const Worker *w) {
    const GroupNorm *g = args;
    const float *weight = ref_data(w, g->weight), *bias = ref_data(w, g->bias);
    const float *moments =
        (const float *)ref_data(w, g->moments) + w->first * g->blocks * 2 * g->channels;
    float *terms = (float *)ref_data(w, g->terms) + w->first * 3 * g->channels;
    int64_t width = g->channels / g->groups;
    for (int64_t first = 0; first < g->channels; first += width) {
        /* Measured from one of the means, so that a large offset does not cancel. */
        double origin = moments[first], sum = 0, squares = 0, count = (double)(g->pixels * width);
        for (int64_t block = 0; block < g->blocks; block++) {
            const float *mean = moments + block * 2 * g->channels;
            double pixels = (double)min_int(BLOCK_PIXELS, g->pixels - block * BLOCK_PIXELS);
            for (int64_t c = first; c < first + width; c++) {
                double distance = mean[c] - origin;
                sum += pixels * distance;
                squares += pixels * distance * distance + mean[g->channels + c];
            }
        }
        double scale = 1 / sqrt((squares - sum * sum / count) / count + g->epsilon);
        for (int64_t c = first; c < first + width; c++) {
            terms[c] = (float)(origin + sum / count);
            terms[g->channels + c] = (float)(weight ? scale * weight[c] : scale);
            terms[2 * g->channels + c] = bias ? bias[c] : 0;
        }
    }
}

static void standardize_task(const void *args, const Worker *w) {
    const GroupNorm *g = args;
    for (int64_t block = w->first; block < w->end; block++) {
        int64_t offset = block_offset(g, block), pixels = block_pixels(g, block);
        float *out = (float *)ref_data(w, g->out) + offset;
        g->kernels->standardize(out, (const float *)ref_data(w, g->x) + offset, pixels, g->channels,
                                (const float *)ref_data(w, g->terms) +
                                    block / g->blocks * 3 * g->channels);
        if (g->activation)
            g->activation(out, out, pixels * g->channels);
    }
}

static void lower_group_norm(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *result = node->outputs[0];
    GroupNorm g = {
        .kernels = ISA_SELECT(row_kernels, plan_isa(p)),
        .batch = x->shape[0],
        .channels = x->shape[1],
        .pixels = shape_elements(x->shape + 2, x->rank - 2),
        .groups = rush_attr_int(node, "groups"),
        .epsilon = rush_attr_real(node, "epsilon"),
    };
    Stage stage;
    if (epilogue_next(p, result, 1, &stage) && stage.kind == STAGE_UNARY && !stage.result->quant) {
        plan_absorb(p, stage.node);
        g.activation = stage.function;
        result = stage.result;
    }
    g.blocks = divide_up(g.pixels, BLOCK_PIXELS);
    g.x = plan_input(p, x, CHANNELS_LAST).at;
    g.weight = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    g.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
    g.moments = plan_buffer(p, (size_t)(g.batch * g.blocks * 2 * g.channels) * sizeof(float));
    g.terms = plan_buffer(p, (size_t)(g.batch * 3 * g.channels) * sizeof(float));
    g.out = plan_output(p, result, CHANNELS_LAST).at;
    int64_t units = g.batch * g.blocks, cycles = BLOCK_PIXELS * g.channels / 2;
    plan_join_steps(p, "group_norm");
    plan_step(p, (Step){.task = moments_task, units, cycles}, &g, sizeof g);
    plan_step(p, (Step){.task = terms_task, g.batch, .tasks = (size_t)g.batch}, &g, sizeof g);
    plan_step(p, (Step){.task = standardize_task, units, cycles}, &g, sizeof g);
}

const Lowering lowering_group_norm = {.accept = accept_f32, .lower = lower_group_norm};
