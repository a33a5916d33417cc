/* Squeeze-and-excitation ends by scaling each channel of an image, and a pointwise convolution
 * follows. Scaling that convolution's weights instead saves a pass over the image. */
#include "backends/cpu/lower/float/conv.h"

typedef struct Gate {
    const float *panels;
    Ref factors, to;
    int64_t inputs, panel_count, batch;
    size_t tasks;
} Gate;

static void scale_row(float *restrict to, const float *restrict from, float factor) {
    for (int i = 0; i < PANEL; i++)
        to[i] = from[i] * factor;
}

static void gate_task(const void *args, const Worker *w, size_t index) {
    const Gate *g = args;
    int64_t count = g->batch * g->panel_count, end = share(count, g->tasks, index + 1);
    for (int64_t i = share(count, g->tasks, index); i < end; i++) {
        const float *factors = ref_data(w, ref_plus(g->factors, i / g->panel_count * g->inputs));
        const float *from = g->panels + i % g->panel_count * g->inputs * PANEL;
        float *to = ref_data(w, ref_plus(g->to, i * g->inputs * PANEL));
        for (int64_t c = 0; c < g->inputs; c++)
            scale_row(to + c * PANEL, from + c * PANEL, factors[c]);
    }
}

/* True if it has one element for each channel of each image. */
static bool is_gate(const Value *gate, const Value *x) {
    return gate->rank == x->rank && gate->shape[0] == x->shape[0] &&
           gate->shape[1] == x->shape[1] && ELEMENTS(gate) == x->shape[0] * x->shape[1];
}

bool plan_gated_conv(Planner *p, const Node *gating) {
    ConvPlan plan;
    const Conv *conv = &plan.conv;
    if (!node_is_kind(gating, &op_binary, "mul") || !conv_reading(p, gating->outputs[0], &plan))
        return false;
    int side = is_gate(gating->inputs[1], plan.x);
    const Value *gate = gating->inputs[side], *x = gating->inputs[!side];
    int64_t pixels = volume(conv->out), panels = divide_up(conv->outputs, PANEL);
    if (!is_pointwise(conv) || !is_gate(gate, plan.x) || !SAME_SHAPE(x, plan.x) ||
        pixels < 2 * panels * PANEL)
        return false;

    Gate g = {.panels = plan.weights.prepared,
              .factors = plan_input(p, gate, ROW_MAJOR).at,
              .to = plan_floats(p, (int64_t[]){conv->batch, panels, conv->inputs, PANEL}, 4),
              .inputs = conv->inputs,
              .panel_count = panels,
              .batch = conv->batch,
              .tasks = plan_tasks(p, conv->batch * panels, 4 * conv->inputs)};
    plan_step(p, (Step){.name = "gate_weights", .task = gate_task, .tasks = g.tasks}, &g, sizeof g);

    Product product = {
        .shape = {.rows = {1, {pixels}, {conv->inputs}}, .format = F32_PANELS},
        .rows = pixels,
        .columns = conv->outputs,
        .a = plan_input(p, x, CHANNELS_LAST).at,
        .b = {.at = g.to},
        .a_batch = {1, {conv->batch}, {pixels * conv->inputs}},
        .b_batch = {1, {conv->batch}, {panels * conv->inputs * PANEL}},
    };
    gemm_set_depth(&product.shape, conv->inputs);
    plan_absorb(p, plan.node);
    Epilogue epilogue = fuse_epilogue(p, plan.node, 1);
    product.output = plan_pixel_output(p, &epilogue, &product.shape.c_stride);
    product.c_step = pixels * product.shape.c_stride;
    plan_product(p, "conv", &product);
    return true;
}
