/* resize of uint8. PyTorch rounds after each axis, from the last, so each has a step of its own. */
#include "backends/cpu/lower/image/resizing.h"

/* The operand is `lines` of `length`, which are pixels of `channels` along the axis. */
typedef struct ByteResize {
    const BlendKernels *kernels;
    Ref from, to;
    Blend blend;
    int64_t lines, length, channels;
} ByteResize;

static void pixel_task(const void *args, const Worker *w) {
    const ByteResize *r = args;
    for (int64_t unit = w->first; unit < w->end;) {
        int64_t line = unit / r->blend.outputs, first = unit % r->blend.outputs;
        Blend some = r->blend;
        some.starts += first;
        some.outputs = min_int(some.outputs - first, w->end - unit);
        r->kernels->byte_pixels(element_at(w, r->to, RUSH_U8, unit * r->channels),
                                element_at(w, r->from, RUSH_U8, line * r->length), r->channels,
                                &some);
        unit += some.outputs;
    }
}

static void bundle_task(const void *args, const Worker *w) {
    const ByteResize *r = args;
    int64_t lanes = r->kernels->lanes;
    for (int64_t first = w->first * lanes; first < w->end * lanes; first += lanes) {
        Bundle bundle = {.count = min_int(lanes, r->lines - first),
                         .length = r->length,
                         .to = element_at(w, r->to, RUSH_U8, first * r->blend.outputs),
                         .scratch = w->scratch};
        for (int64_t i = 0; i < lanes; i++)
            bundle.lines[i] =
                element_at(w, r->from, RUSH_U8, min_int(first + i, r->lines - 1) * r->length);
        r->kernels->byte_bundle(&bundle, &r->blend);
    }
}

static void lower_resize_bytes(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    Storage order = resizing_order(p, node);
    ByteResize r = {.kernels = ISA_SELECT(blend_kernels, plan_isa(p)),
                    .to = plan_input(p, x, order).at,
                    .channels = order == CHANNELS_LAST ? x->shape[1] : 1};
    r.lines = ELEMENTS(x) / r.channels;
    plan_join_steps(p, "resize");
    for (int axis = x->rank - 1; axis >= 2; r.channels *= y->shape[axis--]) {
        r.lines /= x->shape[axis];
        r.length = x->shape[axis] * r.channels;
        int64_t bytes = shape_elements((int64_t[]){r.lines, y->shape[axis], r.channels}, 3);
        if (bytes > MAX_ELEMENTS) {
            plan_fail(p, out_of_memory());
            return;
        }
        r.from = r.to;
        r.to = axis == 2 ? plan_output(p, y, order).at : plan_buffer(p, (uint64_t)bytes);
        bool bundled = bundles_pay(node, axis, r.lines, r.channels);
        r.blend = plan_blend(p, node, axis, r.channels, bundled);
        Step step = {
            .task = pixel_task, r.lines * y->shape[axis], r.blend.most * (r.channels / 8 + 8) + 8};
        if (bundled)
            step = (Step){.task = bundle_task,
                          divide_up(r.lines, r.kernels->lanes),
                          2 * r.length + (r.blend.most + 4) * r.blend.outputs,
                          .scratch_bytes = bundle_scratch_bytes(r.length)};
        plan_step(p, step, &r, sizeof r);
    }
}

static bool accept_resize_bytes(const Node *node, Reason *reason) {
    return node->inputs[0]->dtype == RUSH_U8 || decline(reason, "it is not of uint8");
}

const Lowering lowering_resize_bytes = {.accept = accept_resize_bytes, .lower = lower_resize_bytes};
