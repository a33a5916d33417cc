/* A unit of work is some channels of a block of pixels. */
#include "backends/cpu/kernels/float/clipped.h"

#include "backends/cpu/lower/float/conv.h"

enum { UNIT_COLUMNS = 2 * PANEL, LEAST_INPUTS = 32 };

/* The share of the windows' taps that fall inside the image. */
static double share_inside(const Conv *conv) {
    double share = 1;
    for (int i = 0; i < SPATIAL; i++) {
        int64_t inside = 0, stride = conv->stride[i];
        for (int64_t k = 0; k < conv->kernel[i]; k++) {
            int64_t start = k * conv->dilation[i] - conv->before[i];
            int64_t first = divide_up(max_int(-start, 0), stride);
            int64_t end = min_int(divide_up(max_int(conv->in[i] - start, 0), stride), conv->out[i]);
            inside += max_int(end - first, 0);
        }
        share *= (double)inside / (double)conv->kernel[i] / (double)conv->out[i];
    }
    return share;
}

/* After a ReLU, its rival is a product that skips zeros too. */
bool clipping_pays(const Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    return conv->groups == 1 && conv->inputs >= LEAST_INPUTS && !bf16_product(p) &&
           share_inside(conv) < (is_rectified(plan->x) ? 0.55 : 0.75);
}

typedef struct Clipped {
    Conv conv;
    const ClippedKernels *kernels;
    Ref x;
    Weights weights;
    WeightFormat format;
    Output output;
    int64_t y_stride, block_pixels, column_parts;
} Clipped;

static void clipped_task(const void *args, const Worker *w) {
    const Clipped *s = args;
    int64_t pixels = s->conv.batch * volume(s->conv.out), parts = s->column_parts;
    for (int64_t block = w->first / parts; block * parts < w->end; block++)
        s->kernels->block(&(ClippedBlock){
            .conv = &s->conv,
            .first_pixel = block * s->block_pixels,
            .pixels = min_int(s->block_pixels, pixels - block * s->block_pixels),
            .first_column = max_int(w->first - block * parts, 0) * UNIT_COLUMNS,
            .end_column = min_int((w->end - block * parts) * UNIT_COLUMNS, s->conv.outputs),
            .x = ref_data(w, s->x),
            .panels = weights_data(&s->weights, w),
            .format = s->format,
            .y = ref_data(w, s->output.at),
            .y_stride = s->y_stride,
            .finish = output_finish(&s->output, w),
            .scratch = w->scratch,
        });
}

void plan_clipped(Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    int64_t pixels = conv->batch * volume(conv->out);
    int64_t l2_pixels = (int64_t)(plan_processor(p)->l2_bytes / sizeof(float)) / conv->inputs;
    Clipped s = {
        .conv = *conv,
        .kernels = ISA_SELECT(clipped_kernels, plan_isa(p)),
        .x = plan_input(p, plan->x, CHANNELS_LAST).at,
        .weights = plan->weights,
        .format = plan->format,
        .block_pixels = even_block(pixels, min_int(max_int(l2_pixels * 3 / 4, 96), MAX_BLOCK_ROWS)),
        .column_parts = divide_up(conv->outputs, UNIT_COLUMNS),
    };
    s.output = plan_pixel_output(p, &plan->epilogue, &s.y_stride);
    Step step = {"conv_clipped", clipped_task, divide_up(pixels, s.block_pixels) * s.column_parts,
                 s.block_pixels * volume(conv->kernel) * conv->inputs / 2,
                 .scratch_bytes = clipped_scratch_bytes(conv)};
    plan_step(p, step, &s, sizeof s);
}
