/* A convolution that filters each of a few channels by itself, as a blur does. Channels would leave
 * a vector empty, so images are row-major. A unit of work is a piece of a line of the output. */
#include "backends/cpu/kernels/image/filter.h"

#include "backends/cpu/lower/float/conv.h"

enum { MOST_CHANNELS = 4, LEAST_WIDTH = 24, PIECE = 16 * FILTER_STRIP };

bool is_filter(const Conv *conv) {
    return conv->groups == conv->inputs && conv->outputs == conv->inputs &&
           conv->inputs <= MOST_CHANNELS && conv->stride[WIDTH] == 1 &&
           conv->out[WIDTH] >= LEAST_WIDTH;
}

typedef struct Filtering {
    Conv conv;
    const FilterKernels *kernels;
    Ref x;
    Weights weights;
    Output output;
    int64_t pieces, reach; /* in a line; how much longer a piece's input is than it */
} Filtering;

/* `count` elements from `first` on, of a line that has zeros on both sides. */
static void copy_padded(float *to, const float *line, int64_t width, int64_t first, int64_t count) {
    int64_t before = min_int(max_int(-first, 0), count);
    int64_t inside = max_int(min_int(first + count, width) - (first + before), 0);
    memset(to, 0, sizeof(float) * before);
    if (inside)
        memcpy(to + before, line + first + before, sizeof(float) * inside);
    memset(to + before + inside, 0, sizeof(float) * (count - before - inside));
}

static void filter_piece(const Filtering *f, const Worker *w, int64_t line, int64_t first) {
    const Conv *conv = &f->conv;
    int64_t plane = line / conv->out[HEIGHT], image = plane / conv->out[DEPTH];
    int64_t front = plane % conv->out[DEPTH] * conv->stride[DEPTH] - conv->before[DEPTH];
    int64_t top = line % conv->out[HEIGHT] * conv->stride[HEIGHT] - conv->before[HEIGHT];
    int64_t channel = image % conv->inputs, taps = conv->kernel[WIDTH];
    int64_t count = min_int(PIECE, conv->out[WIDTH] - first);
    int64_t length = round_up(count, FILTER_STRIP);
    const float *x = ref_data(w, ref_plus(f->x, image * volume(conv->in)));
    const float *weights = (const float *)weights_data(&f->weights, w) + channel;
    float *sums = w->scratch, *padded = sums + PIECE;
    memset(sums, 0, sizeof(float) * length);
    for (int64_t i = 0; i < conv->kernel[DEPTH]; i++)
        for (int64_t j = 0; j < conv->kernel[HEIGHT]; j++) {
            int64_t z = front + i * conv->dilation[DEPTH], y = top + j * conv->dilation[HEIGHT];
            if (z < 0 || z >= conv->in[DEPTH] || y < 0 || y >= conv->in[HEIGHT])
                continue;
            copy_padded(padded, x + (z * conv->in[HEIGHT] + y) * conv->in[WIDTH], conv->in[WIDTH],
                        first - conv->before[WIDTH], length + f->reach);
            f->kernels->add_taps(sums, padded, length,
                                 weights + (i * conv->kernel[HEIGHT] + j) * taps * PANEL, taps,
                                 conv->dilation[WIDTH]);
        }
    int64_t offset = line * conv->out[WIDTH] + first;
    Finish finish = finish_from(output_finish(&f->output, w), offset, channel);
    f->kernels->store(ref_data(w, ref_plus(f->output.at, offset)), sums, count, &finish);
}

static void filter_task(const void *args, const Worker *w) {
    const Filtering *f = args;
    for (int64_t unit = w->first; unit < w->end; unit++)
        filter_piece(f, w, unit / f->pieces, unit % f->pieces * PIECE);
}

void plan_filter(Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    Filtering f = {.conv = *conv,
                   .kernels = ISA_SELECT(filter_kernels, plan_isa(p)),
                   .x = plan_input(p, plan->x, ROW_MAJOR).at,
                   .weights = plan->weights,
                   .pieces = divide_up(conv->out[WIDTH], PIECE),
                   .reach = (conv->kernel[WIDTH] - 1) * conv->dilation[WIDTH]};
    f.output = plan_fused_output(p, &plan->epilogue, ROW_MAJOR);
    Step step = {"filter", filter_task, output_rows(conv) * conv->outputs * f.pieces,
                 min_int(conv->out[WIDTH], PIECE) * volume(conv->kernel) / 8 + 50,
                 .scratch_bytes = sizeof(float) * (2L * PIECE + f.reach)};
    plan_step(p, step, &f, sizeof f);
}
