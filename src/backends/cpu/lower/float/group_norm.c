/* A row-major operand is normalized a group at a time. Any other is read channels-last: the moments
 * of each channel in each block of pixels, then those of each group, then the result. */
#include "backends/cpu/kernels/float/rows.h"
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/plan/lowering.h"

#include <math.h>

/* Pixels of few channels are taken several at a time, as one of about FULL_PIXEL. */
enum { BLOCK_PIXELS = 64, FULL_PIXEL = 64 };

typedef struct GroupNorm {
    const RowKernels *kernels;
    Ref x, out, weight, bias;
    Ref moments; /* [batch, blocks, mean and spread, channels] */
    Ref terms;   /* [batch, 3, channels]: see RowKernels.standardize */
    int64_t batch, blocks, pixels, channels, groups;
    int64_t own_channels; /* of the operand, which `channels` may repeat */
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
    int64_t width = g->own_channels / g->groups, repeats = g->channels / g->own_channels;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t image = unit / g->groups, first = unit % g->groups * width;
        const float *moments =
            element_at(w, g->moments, RUSH_F32, image * g->blocks * 2 * g->channels);
        /* Measured from one of the means, so that a large offset does not cancel. */
        double origin = moments[first], sum = 0, squares = 0;
        for (int64_t block = 0; block < g->blocks; block++) {
            const float *mean = moments + block * 2 * g->channels;
            double pixels = (double)min_int(BLOCK_PIXELS, g->pixels - block * BLOCK_PIXELS);
            for (int64_t start = first; start < g->channels; start += g->own_channels) {
                for (int64_t c = start; c < start + width; c++) {
                    double distance = mean[c] - origin;
                    sum += pixels * distance;
                    squares += pixels * distance * distance + mean[g->channels + c];
                }
            }
        }
        double count = (double)(g->pixels * repeats * width);
        double scale = 1 / sqrt((squares - sum * sum / count) / count + g->epsilon);
        float *terms = element_at(w, g->terms, RUSH_F32, image * 3 * g->channels);
        for (int64_t i = 0; i < repeats; i++, terms += g->own_channels) {
            for (int64_t c = first; c < first + width; c++) {
                terms[c] = (float)(origin + sum / count);
                terms[g->channels + c] = (float)(weight ? scale * weight[c] : scale);
                terms[2 * g->channels + c] = bias ? bias[c] : 0;
            }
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

static void groups_task(const void *args, const Worker *w) {
    const GroupNorm *g = args;
    const float *weight = ref_data(w, g->weight), *bias = ref_data(w, g->bias);
    int64_t width = g->channels / g->groups, count = width * g->pixels;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        const float *x = element_at(w, g->x, RUSH_F32, unit * count);
        float *out = element_at(w, g->out, RUSH_F32, unit * count);
        double mean, spread;
        g->kernels->row_moments(x, count, &mean, &spread);
        double scale = 1 / sqrt(spread / (double)count + g->epsilon);
        for (int64_t i = 0, c = unit % g->groups * width; i < count; i += g->pixels, c++) {
            g->kernels->standardize_row(out + i, x + i, g->pixels, (float)mean,
                                        (float)(weight ? scale * weight[c] : scale),
                                        bias ? bias[c] : 0);
            if (g->activation)
                g->activation(out + i, out + i, g->pixels);
        }
    }
}

static void plan_channels_last(Planner *p, GroupNorm g, const Value *x, const Value *result) {
    g.own_channels = g.channels;
    for (; g.channels < FULL_PIXEL && g.pixels % 2 == 0; g.pixels /= 2)
        g.channels *= 2;
    g.blocks = divide_up(g.pixels, BLOCK_PIXELS);
    g.x = plan_input(p, x, CHANNELS_LAST).at;
    g.moments = plan_buffer(p, (uint64_t)(g.batch * g.blocks * 2 * g.channels) * sizeof(float));
    g.terms = plan_buffer(p, (uint64_t)(g.batch * 3 * g.channels) * sizeof(float));
    g.out = plan_output(p, result, CHANNELS_LAST).at;
    int64_t units = g.batch * g.blocks, cycles = BLOCK_PIXELS * g.channels / 2;
    Step terms = {.task = terms_task, g.batch * g.groups, 4 * g.blocks * g.channels / g.groups};
    plan_join_steps(p, "group_norm");
    plan_step(p, (Step){.task = moments_task, units, cycles}, &g, sizeof g);
    plan_step(p, terms, &g, sizeof g);
    plan_step(p, (Step){.task = standardize_task, units, cycles}, &g, sizeof g);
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
    g.weight = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    g.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
    Strided in = plan_input(p, x, ANY_STRIDES);
    if (!strided_is(&in, x, ROW_MAJOR) || strided_is(&in, x, CHANNELS_LAST)) {
        plan_channels_last(p, g, x, result);
        return;
    }
    g.x = in.at;
    g.out = plan_output_as(p, result, strided_dense((Ref){0}, result, ROW_MAJOR)).at;
    Step step = {"group_norm", groups_task, g.batch * g.groups,
                 .cycles = g.pixels * g.channels / g.groups};
    plan_step(p, step, &g, sizeof g);
}

const Lowering lowering_group_norm = {.accept = accept_f32, .lower = lower_group_norm};
