/* resize of floats, which may be quantized: each output line blends some input lines, and each of
 * its pixels then blends some pixels of that. */
#include "backends/cpu/lower/image/resizing.h"
#include "backends/cpu/lower/int8/int8.h"

typedef struct Resize {
    const BlendKernels *kernels;
    const Int8ElementwiseKernels *casts;
    Ref x, out;
    Coding from, to;
    Blend deep, down, across;
    int64_t lines, width, channels;        /* of the output */
    int64_t line_elements, image_elements; /* of the operand */
    /* Where the parts of the scratch begin, in bytes. It starts with blended lines. */
    size_t offsets_at, weights_at, work_at;
} Resize;

/* The input lines that make one output line. */
typedef struct LineTaps {
    int64_t count, *offsets;
    BlendWeight *weights;
} LineTaps;

static LineTaps find_lines(const Resize *r, const Worker *w, int64_t line) {
    LineTaps taps = {0, (int64_t *)((char *)w->scratch + r->offsets_at),
                     (BlendWeight *)((char *)w->scratch + r->weights_at)};
    int64_t plane = line / r->down.outputs, y = line % r->down.outputs;
    int64_t image = plane / r->deep.outputs * r->image_elements, z = plane % r->deep.outputs;
    for (int64_t i = r->deep.starts[z]; i < r->deep.starts[z + 1]; i++)
        for (int64_t j = r->down.starts[y]; j < r->down.starts[y + 1]; j++, taps.count++) {
            taps.offsets[taps.count] = image + r->deep.offsets[i] + r->down.offsets[j];
            taps.weights[taps.count].real = r->deep.weights[i].real * r->down.weights[j].real;
        }
    return taps;
}

/* The result is in `room`, unless it is one of the lines of `x`. */
static const float *blend_lines(const Resize *r, float *room, const float *x, LineTaps taps) {
    if (taps.count == 1 && taps.weights->real == 1)
        return x + *taps.offsets;
    const int64_t starts[] = {0, taps.count};
    r->kernels->pixels(room, x, r->line_elements,
                       &(Blend){1, starts, taps.offsets, taps.weights, taps.count, taps.count, 0});
    return room;
}

static void line_task(const void *args, const Worker *w) {
    const Resize *r = args;
    for (int64_t line = w->first; line < w->end; line++)
        r->kernels->pixels(element_at(w, r->out, RUSH_F32, line * r->width * r->channels),
                           blend_lines(r, w->scratch, ref_data(w, r->x), find_lines(r, w, line)),
                           r->channels, &r->across);
}

static void bundle_task(const void *args, const Worker *w) {
    const Resize *r = args;
    int64_t lanes = r->kernels->lanes;
    for (int64_t first = w->first * lanes; first < w->end * lanes; first += lanes) {
        Bundle bundle = {.count = min_int(lanes, r->lines - first),
                         .length = r->line_elements,
                         .to = element_at(w, r->out, RUSH_F32, first * r->across.outputs),
                         .scratch = (char *)w->scratch + r->work_at};
        for (int64_t i = 0; i < lanes; i++)
            bundle.lines[i] = i < bundle.count
                                  ? blend_lines(r, (float *)w->scratch + i * r->line_elements,
                                                ref_data(w, r->x), find_lines(r, w, first + i))
                                  : bundle.lines[0];
        r->kernels->bundle(&bundle, &r->across);
    }
}

/* The work area holds the result, and then the lines that it is made of, as floats. */
static void coded_line_task(const void *args, const Worker *w) {
    const Resize *r = args;
    int64_t length = r->width * r->channels;
    float *result = (float *)((char *)w->scratch + r->work_at), *lines = result + length;
    for (int64_t line = w->first; line < w->end; line++) {
        LineTaps taps = find_lines(r, w, line);
        for (int64_t i = 0; i < taps.count; i++) {
            r->casts->map(&(Map){.a = r->from, .y = FLOAT_CODING}, lines + i * r->line_elements,
                          element_at(w, r->x, r->from.dtype, taps.offsets[i]), NULL,
                          r->line_elements);
            taps.offsets[i] = i * r->line_elements;
        }
        r->kernels->pixels(result, blend_lines(r, w->scratch, lines, taps), r->channels,
                           &r->across);
        r->casts->map(&(Map){.a = FLOAT_CODING, .y = r->to},
                      element_at(w, r->out, r->to.dtype, line * length), result, NULL, length);
    }
}

/* An axis before the last, which the image may lack. */
static Blend plan_outer_blend(Planner *p, const Node *node, int axis, const Strided *in) {
    static const int64_t starts[] = {0, 1}, offset = 0;
    static const BlendWeight whole = {1};
    return axis < 2 ? (Blend){1, starts, &offset, &whole, 1, 1, 0}
                    : plan_blend(p, node, axis, in->strides[axis], false);
}

static void lower_resize(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    int last = x->rank - 1;
    bool coded = x->quant || y->quant;
    Storage order = coded ? CHANNELS_LAST : resizing_order(p, node);
    Strided in = plan_input(p, x, order);
    Resize r = {
        .kernels = ISA_SELECT(blend_kernels, plan_isa(p)),
        .casts = ISA_SELECT(int8_elementwise_kernels, plan_isa(p)),
        .x = in.at,
        .out = plan_output(p, y, order).at,
        .from = coding_of(x),
        .to = coding_of(y),
        .deep = plan_outer_blend(p, node, last - 2, &in),
        .down = plan_outer_blend(p, node, last - 1, &in),
        .width = y->shape[last],
        .channels = order == CHANNELS_LAST ? x->shape[1] : 1,
    };
    r.lines = ELEMENTS(y) / (r.width * r.channels);
    r.line_elements = x->shape[last] * r.channels;
    r.image_elements = shape_elements(x->shape + 2, x->rank - 2) * r.channels;
    bool bundled = !coded && bundles_pay(node, last, r.lines, r.channels);
    r.across = plan_blend(p, node, last, r.channels, bundled);

    int64_t together = bundled ? r.kernels->lanes : 1, taps = r.deep.most * r.down.most;
    size_t line_bytes = (size_t)r.line_elements * sizeof(float);
    r.offsets_at = align_up(together * line_bytes, MEMORY_ALIGNMENT);
    r.weights_at = r.offsets_at + taps * sizeof(int64_t);
    r.work_at = align_up(r.weights_at + taps * sizeof(BlendWeight), MEMORY_ALIGNMENT);
    Step step = {"resize", line_task, divide_up(r.lines, together),
                 together * (taps * r.line_elements + r.across.most * r.width * r.channels) / 8 +
                     4 * r.width,
                 .scratch_bytes = r.work_at};
    if (bundled) {
        step.task = bundle_task;
        step.scratch_bytes += bundle_scratch_bytes(r.line_elements);
    } else if (coded) {
        step.name = "int8 resize";
        step.task = coded_line_task;
        step.scratch_bytes += taps * line_bytes + r.width * r.channels * sizeof(float);
    }
    plan_step(p, step, &r, sizeof r);
}

static bool accept_resize(const Node *node, Reason *reason) {
    const Value *x = node->inputs[0];
    return x->quant || node->outputs[0]->quant ? accept_coded_input(node, reason)
                                               : accept_f32(node, reason);
}

const Lowering lowering_resize = {.accept = accept_resize, .lower = lower_resize};
