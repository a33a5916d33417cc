#include "backends/cpu/lower/float/depthwise.h"

static int64_t find_lines(const Depthwise *d, const float *x, int64_t row, InputLine *lines) {
    const Conv *conv = &d->conv;
    int64_t plane = row / conv->out[HEIGHT], image = plane / conv->out[DEPTH], count = 0;
    int64_t front = plane % conv->out[DEPTH] * conv->stride[DEPTH] - conv->before[DEPTH];
    int64_t top = row % conv->out[HEIGHT] * conv->stride[HEIGHT] - conv->before[HEIGHT];
    for (int64_t i = 0; i < conv->kernel[DEPTH]; i++)
        for (int64_t j = 0; j < conv->kernel[HEIGHT]; j++) {
            int64_t z = front + i * conv->dilation[DEPTH], y = top + j * conv->dilation[HEIGHT];
            if (z < 0 || z >= conv->in[DEPTH] || y < 0 || y >= conv->in[HEIGHT])
                continue;
            int64_t line = (image * conv->in[DEPTH] + z) * conv->in[HEIGHT] + y;
            lines[count++] = (InputLine){x + line % d->ring_rows * conv->in[WIDTH] * conv->outputs,
                                         (i * conv->kernel[HEIGHT] + j) * conv->kernel[WIDTH]};
        }
    return count;
}

size_t depthwise_scratch_bytes(const Conv *conv) {
    size_t for_tap = sizeof(InputLine) + DEPTHWISE_TILE * sizeof(float *);
    return align_up(volume(conv->kernel) * for_tap, MEMORY_ALIGNMENT);
}

void depthwise_rows(const Depthwise *d, const Worker *w, const float *x, int64_t first, int64_t end,
                    float *y) {
    const Conv *conv = &d->conv;
    int64_t row_floats = conv->out[WIDTH] * conv->outputs;
    InputLine *lines = w->scratch;
    DepthwiseRow r = {.conv = conv,
                      .lines = lines,
                      .prefetches = d->prefetches,
                      .group = conv->inputs / conv->groups,
                      .panels = weights_data(&d->weights, w),
                      .zeros = d->zeros,
                      .table = (const float **)(lines + volume(conv->kernel))};
    for (int64_t row = first; row < end; row++) {
        r.line_count = find_lines(d, x, row, lines);
        r.y = y + (row - first) * row_floats;
        r.finish = finish_from(output_finish(&d->output, w), row * row_floats, 0);
        d->kernels->row(&r);
    }
}

Depthwise depthwise_make(Planner *p, const ConvPlan *plan) {
    return (Depthwise){
        .conv = plan->conv,
        .kernels = ISA_SELECT(depthwise_kernels, plan_isa(p)),
        .weights = plan->weights,
        .zeros = plan_allocate(p, sizeof(float) * (plan->conv.outputs + PANEL)),
        .ring_rows = INT64_MAX,
    };
}

typedef struct DepthwiseStep {
    Depthwise depthwise;
    Ref x;
} DepthwiseStep;

static void depthwise_task(const void *args, const Worker *w) {
    const DepthwiseStep *step = args;
    const Depthwise *d = &step->depthwise;
    int64_t first = w->first;
    depthwise_rows(
        d, w, ref_data(w, step->x), first, w->end,
        ref_data(w, ref_plus(d->output.at, first * d->conv.out[WIDTH] * d->conv.outputs)));
}

/* A copy of the input that has each channel once for each output that reads it. */
static Ref plan_repeated_input(Planner *p, const Conv *conv, const Value *x) {
    int64_t pixels = conv->batch * volume(conv->in), multiplier = conv->outputs / conv->inputs;
    int64_t shape[] = {pixels * conv->inputs, multiplier};
    Strided from = {plan_input(p, x, CHANNELS_LAST).at, {1, 0}};
    Strided to = {plan_floats(p, shape, 2), {multiplier, 1}};
    plan_copy(p, to, from, shape, 2, sizeof(float));
    return to.at;
}

void plan_depthwise(Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    const Value *x = plan->x;
    int64_t cycles = conv->out[WIDTH] * conv->outputs * volume(conv->kernel) *
                         (conv->inputs / conv->groups) / 8 +
                     1;
    DepthwiseStep step = {.depthwise = depthwise_make(p, plan)};
    step.depthwise.prefetches = BYTES(x) > plan_processor(p)->l2_bytes;
    step.x = conv->outputs == conv->inputs
                 ? plan_input(p, x, CHANNELS_LAST | (conv->inputs % PANEL ? WITH_SLACK : 0)).at
                 : plan_repeated_input(p, conv, x);
    step.depthwise.output = plan_fused_output(p, &plan->epilogue, CHANNELS_LAST);
    plan_step(p,
              (Step){.name = conv->groups == conv->inputs ? "depthwise" : "conv_groups",
                     .task = depthwise_task,
                     .units = output_rows(conv),
                     .cycles = cycles,
                     .scratch_bytes = depthwise_scratch_bytes(conv)},
              &step, sizeof step);
}
