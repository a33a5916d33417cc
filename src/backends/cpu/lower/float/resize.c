/* resize over one or two axes, channels-last: each output line blends some input lines, and each of
 * its pixels then blends some pixels of that. */
#include "backends/cpu/kernels/float/rows.h"
#include "backends/cpu/lower/int8/int8.h"
#include "ops/sample.h"

/* For each output position, `count` offsets and as many weights. */
typedef struct AxisTaps {
    int count;
    const int64_t *offsets;
    const float *weights;
} AxisTaps;

typedef struct Resize {
    const RowKernels *kernels;
    const Int8ElementwiseKernels *casts;
    Ref x, out;
    Coding from, to;
    AxisTaps down, across;
    int64_t height, width, channels;       /* of the output */
    int64_t line_elements, image_elements; /* of the operand */
} Resize;

/* `tap` is the line's first, and `scratch` has room for a line of the operand. */
static void blend_line(const Resize *r, float *to, const float *x, const int64_t *offsets,
                       int64_t tap, float *scratch) {
    if (r->down.count > 1)
        r->kernels->blend(scratch, x, 1, r->line_elements, offsets, r->down.weights + tap,
                          r->down.count);
    r->kernels->blend(to, r->down.count > 1 ? scratch : x + *offsets, r->width, r->channels,
                      r->across.offsets, r->across.weights, r->across.count);
}

/* The scratch holds a blend, the lines that it is made of, and the result. */
static void blend_coded_line(const Resize *r, const Worker *w, void *to, int64_t image,
                             int64_t tap) {
    float *lines = (float *)w->scratch + r->line_elements;
    float *result = lines + r->down.count * r->line_elements;
    int64_t offsets[4] = {0};
    for (int i = 0; i < r->down.count; i++) {
        offsets[i] = i * r->line_elements;
        r->casts->map(&(Map){.a = r->from, .y = FLOAT_CODING}, lines + offsets[i],
                      element_at(w, r->x, r->from.dtype, image + r->down.offsets[tap + i]), NULL,
                      r->line_elements);
    }
    blend_line(r, result, lines, offsets, tap, w->scratch);
    r->casts->map(&(Map){.a = FLOAT_CODING, .y = r->to}, to, result, NULL, r->width * r->channels);
}

static void resize_task(const void *args, const Worker *w) {
    const Resize *r = args;
    for (int64_t line = w->first; line < w->end; line++) {
        int64_t image = line / r->height * r->image_elements;
        int64_t tap = line % r->height * r->down.count;
        void *to = element_at(w, r->out, r->to.dtype, line * r->width * r->channels);
        if (r->casts)
            blend_coded_line(r, w, to, image, tap);
        else
            blend_line(r, to, element_at(w, r->x, RUSH_F32, image), r->down.offsets + tap, tap,
                       w->scratch);
    }
}

static AxisTaps plan_taps(Planner *p, const Node *node, int axis, int64_t stride) {
    int count = node_is_kind(node, &op_resize, "cubic")    ? 4
                : node_is_kind(node, &op_resize, "linear") ? 2
                                                           : 1;
    size_t total = (size_t)(node->outputs[0]->shape[axis] * count);
    Tap *taps = plan_allocate(p, total * sizeof *taps);
    int64_t *offsets = plan_allocate(p, total * sizeof *offsets);
    float *weights = plan_allocate(p, total * sizeof *weights);
    if (!taps || !offsets || !weights)
        return (AxisTaps){0};
    resize_axis_taps(node, axis, count, taps);
    for (size_t i = 0; i < total; i++) {
        offsets[i] = taps[i].at * stride;
        weights[i] = (float)taps[i].weight;
    }
    return (AxisTaps){count, offsets, weights};
}

static void lower_resize(Planner *p, const Node *node) {
    static const int64_t only_line = 0;
    const Value *x = node->inputs[0], *result = node->outputs[0];
    int last = x->rank - 1;
    Resize r = {
        .kernels = ISA_SELECT(row_kernels, plan_isa(p)),
        .casts =
            x->quant || result->quant ? ISA_SELECT(int8_elementwise_kernels, plan_isa(p)) : NULL,
        .from = coding_of(x),
        .to = coding_of(result),
        .height = last == 3 ? result->shape[2] : 1,
        .width = result->shape[last],
        .channels = x->shape[1],
        .line_elements = x->shape[last] * x->shape[1],
        .image_elements = shape_elements(x->shape + 1, last),
    };
    r.x = plan_input(p, x, CHANNELS_LAST).at;
    r.out = plan_output(p, result, CHANNELS_LAST).at;
    r.down = last == 3 ? plan_taps(p, node, 2, r.line_elements) : (AxisTaps){1, &only_line, NULL};
    r.across = plan_taps(p, node, last, r.channels);
    int64_t staged = r.casts ? r.down.count * r.line_elements + r.width * r.channels : 0;
    Step step = {.name = r.casts ? "int8 resize" : "resize",
                 .task = resize_task,
                 .units = x->shape[0] * r.height,
                 .cycles = r.width * (r.channels / 2 + 8),
                 .scratch_bytes = (size_t)(r.line_elements + staged) * sizeof(float)};
    plan_step(p, step, &r, sizeof r);
}

static bool accept_resize(const Node *node, Reason *reason) {
    if (rush_attr_int(node, "antialias"))
        return decline(reason, "no kernel antialiases");
    if (node->inputs[0]->rank > 4)
        return decline(reason, "no kernel resizes three axes");
    return node->inputs[0]->quant || node->outputs[0]->quant ? accept_coded_input(node, reason)
                                                             : accept_f32(node, reason);
}

const Lowering lowering_resize = {.accept = accept_resize, .lower = lower_resize};
