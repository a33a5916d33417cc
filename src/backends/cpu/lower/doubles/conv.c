/* conv and conv_transpose in float64: a group's weights times panels of windows, which are gathered
 * as they are needed. A unit of work is a panel's worth of the pixels of one group of one image. */
#include "backends/cpu/lower/float/conv.h"

#include "backends/cpu/kernels/plain_product.h"

#include <math.h>

typedef struct DoubleConv {
    const PlainProductKernels *kernels;
    Conv conv;
    bool transposed;
    Ref x, weights, bias, y; /* row-major; the weights are [outputs][a group's inputs][taps] */
    int64_t width, blocks;   /* the pixels of a panel; the panels of an image */
} DoubleConv;

/* The position in a channel of the input that reaches an output pixel through a tap, or -1. */
static int64_t source_of(const DoubleConv *s, const int64_t *pixel, const int64_t *tap) {
    const Conv *conv = &s->conv;
    int64_t source = 0;
    for (int i = 0; i < SPATIAL; i++) {
        int64_t shift = tap[i] * conv->dilation[i] - conv->before[i], stride = conv->stride[i];
        int64_t at = !s->transposed                ? pixel[i] * stride + shift
                     : (pixel[i] - shift) % stride ? -1
                                                   : (pixel[i] - shift) / stride;
        if (at < 0 || at >= conv->in[i])
            return -1;
        source = source * conv->in[i] + at;
    }
    return source;
}

/* By tap, and then by pixel. */
static void find_sources(const DoubleConv *s, int64_t *sources, int64_t first, int64_t count) {
    const int64_t *out = s->conv.out, *kernel = s->conv.kernel;
    for (int64_t j = 0; j < s->width; j++) {
        int64_t at = first + j, *to = sources + j, tap[SPATIAL];
        int64_t pixel[] = {at / out[WIDTH] / out[HEIGHT], at / out[WIDTH] % out[HEIGHT],
                           at % out[WIDTH]};
        for (tap[DEPTH] = 0; tap[DEPTH] < kernel[DEPTH]; tap[DEPTH]++)
            for (tap[HEIGHT] = 0; tap[HEIGHT] < kernel[HEIGHT]; tap[HEIGHT]++)
                for (tap[WIDTH] = 0; tap[WIDTH] < kernel[WIDTH]; tap[WIDTH]++, to += s->width)
                    *to = j < count ? source_of(s, pixel, tap) : -1;
    }
}

static void convolve_block(const DoubleConv *s, const Worker *w, int64_t plane, int64_t first) {
    const Conv *conv = &s->conv;
    int64_t inputs = conv->inputs / conv->groups, outputs = conv->outputs / conv->groups;
    int64_t taps = volume(conv->kernel), area = volume(conv->in), pixels = volume(conv->out);
    int64_t depth = inputs * taps, channel = plane % conv->groups * outputs, width = s->width;
    double *panel = w->scratch,
           *y = element_at(w, s->y, RUSH_F64, plane * outputs * pixels + first);
    int64_t *sources = (int64_t *)(panel + PLAIN_DEPTH * width);
    const double *x = element_at(w, s->x, RUSH_F64, plane * inputs * area);
    const double *bias = element_at(w, s->bias, RUSH_F64, channel);
    PanelProduct p = {y, .panel = panel, pixels, depth, outputs, min_int(width, pixels - first)};
    find_sources(s, sources, first, p.columns);
    for (int64_t o = 0; o < outputs; o++)
        for (int64_t j = 0; j < p.columns; j++)
            y[o * pixels + j] = bias ? bias[o] : 0;
    for (int64_t k = 0, tap = 0, start = 0; k < depth; k += p.depth) {
        p.a = element_at(w, s->weights, RUSH_F64, channel * depth + k);
        p.depth = min_int(PLAIN_DEPTH, depth - k);
        for (int64_t i = 0; i < p.depth; i++) {
            for (int64_t j = 0; j < width; j++)
                panel[i * width + j] =
                    sources[tap * width + j] < 0 ? 0 : x[start + sources[tap * width + j]];
            if (++tap == taps)
                tap = 0, start += area;
        }
        s->kernels->f64.multiply(&p);
    }
}

static void conv_task(const void *args, const Worker *w) {
    const DoubleConv *s = args;
    for (int64_t unit = w->first; unit < w->end; unit++)
        convolve_block(s, w, unit / s->blocks, unit % s->blocks * s->width);
}

/* A transposed convolution has them as [inputs][a group's outputs][taps]. */
static Ref plan_swapped(Planner *p, const Conv *conv, Ref weights) {
    int64_t inputs = conv->inputs / conv->groups, outputs = conv->outputs / conv->groups;
    int64_t taps = volume(conv->kernel), group = outputs * inputs * taps;
    Strided to = {plan_buffer(p, sizeof(double) * conv->groups * group),
                  {group, inputs * taps, taps, 1}};
    plan_copy(p, to, (Strided){weights, {group, taps, outputs * taps, 1}},
              (int64_t[]){conv->groups, outputs, inputs, taps}, 4, sizeof(double));
    return to.at;
}

static void lower_conv(Planner *p, const Node *node) {
    DoubleConv s = {ISA_SELECT(plain_product_kernels, plan_isa(p)), conv_geometry(node),
                    .transposed = node->op == &op_conv_transpose};
    const Conv *conv = &s.conv;
    s.x = plan_input(p, node->inputs[0], ROW_MAJOR).at;
    s.weights = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    if (s.transposed)
        s.weights = plan_swapped(p, conv, s.weights);
    s.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
    s.y = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    s.width = s.kernels->panel_bytes / (int64_t)sizeof(double);
    s.blocks = divide_up(volume(conv->out), s.width);
    Step step = {"plain conv", conv_task, conv->batch * conv->groups * s.blocks,
                 .cycles = ELEMENTS(node->inputs[1]) / conv->groups + 200,
                 .scratch_bytes =
                     (uint64_t)((PLAIN_DEPTH + volume(conv->kernel)) * s.kernels->panel_bytes)};
    plan_step(p, step, &s, sizeof s);
}

static bool is_finite_f64_constant(const Value *value) {
    bool finite = value->data && !value->layout;
    for (int64_t i = 0, count = ELEMENTS(value); finite && i < count; i++)
        finite = isfinite(((const double *)value->data)[i]);
    return finite;
}

/* The product would multiply a transposed convolution's weights by zeros that are not there. */
static bool accept_double_conv(const Node *node, Reason *reason) {
    const Value *weight = node->inputs[1];
    return accept_f64(node, reason) && SHAPE_KNOWN(weight) && ELEMENTS(weight) > 0 &&
           (node->op == &op_conv || is_finite_f64_constant(weight));
}

const Lowering lowering_double_conv = {.accept = accept_double_conv, .lower = lower_conv};
