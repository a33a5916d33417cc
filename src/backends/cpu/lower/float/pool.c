#include "backends/cpu/lower/pooling.h"

typedef struct FloatPooling {
    Pooling pooling;
    void (*kernel)(float *, const float *, int64_t, const PixelWindow *, float);
} FloatPooling;

static void float_pixel(const void *args, const Worker *w, int64_t to, int64_t from,
                        const PixelWindow *window, float divisor) {
    const FloatPooling *s = args;
    s->kernel((float *)ref_data(w, s->pooling.out) + to,
              (const float *)ref_data(w, s->pooling.x) + from, s->pooling.channels, window,
              divisor);
}

static void lower_pool(Planner *p, const Node *node) {
    bool max = node_is_kind(node, node->op, "max");
    FloatPooling s = {plan_pooling(p, node, plan_input_rows(p, node->inputs[0], 1U << 1)),
                      ISA_SELECT(row_kernels, plan_isa(p))->fold_window[max ? FOLD_MAX : FOLD_SUM]};
    s.pooling.pixel = float_pixel;
    s.pooling.out = plan_output(p, node->outputs[0], CHANNELS_LAST).at;
    plan_step(p, pooling_step(max ? "max_pool" : "average_pool", &s.pooling), &s, sizeof s);
}

static bool accept_pool(const Node *node, Reason *reason) {
    return accept_pooling(node, reason) && accept_f32(node, reason);
}

const Lowering lowering_pool = {.accept = accept_pool, .lower = lower_pool};
