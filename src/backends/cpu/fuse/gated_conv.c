/* Squeeze-and-excitation ends by scaling each channel of an image, and a pointwise convolution
 * follows. Scaling that convolution's weights instead saves a pass over the image. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/float/conv.h"

typedef struct Gate {
    Weights weights;
    Ref factors, to;
    int64_t inputs, panel_count;
} Gate;

static void scale_row(float *restrict to, const float *restrict from, float factor) {
    for (int i = 0; i < PANEL; i++)
        to[i] = from[i] * factor;
}

static void gate_task(const void *args, const Worker *w) {
    const Gate *g = args;
    for (int64_t i = w->first; i < w->end; i++) {
        const float *factors = ref_data(w, ref_plus(g->factors, i / g->panel_count * g->inputs));
        const float *from =
            (const float *)weights_data(&g->weights, w) + i % g->panel_count * g->inputs * PANEL;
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

bool fusion_gated_conv(Planner *p, const Node *node) {
    ConvPlan plan;
    const Conv *conv = &plan.conv;
    if (!node_is_kind(node, &op_binary, "mul"))
        return false;
    /* In a 16-bit model, the scaled image is not rounded on its way into the sums. */
    const Node *reader = plan_sole_reader(p, node->outputs[0]);
    const Node *last = node_rounds_to(reader) ? reader : node;
    if (!conv_reading(p, last->outputs[0], &plan) || (last != node && plan.format == F32_PANELS))
        return false;
    if (last != node)
        plan_absorb(p, last);
    int side = is_gate(node->inputs[1], plan.x);
    const Value *gate = node->inputs[side], *x = node->inputs[!side];
    int64_t pixels = volume(conv->out), panels = divide_up(conv->outputs, PANEL);
    if (!is_pointwise(conv) || !is_gate(gate, plan.x) || !SAME_SHAPE(x, plan.x) ||
        pixels < 2 * panels * PANEL)
        return false;

    plan_absorb(p, plan.node);
    plan.epilogue = absorb_epilogue(p, plan.node, 1);
    plan_wide_weights(p, &plan);
    Gate g = {.weights = plan.weights,
              .factors = plan_input(p, gate, ROW_MAJOR).at,
              .to = plan_floats(p, (int64_t[]){conv->batch, panels, conv->inputs, PANEL}, 4),
              .inputs = conv->inputs,
              .panel_count = panels};
    Step step = {"gate_weights", gate_task, conv->batch * panels, .cycles = 4 * conv->inputs};
    plan_step(p, step, &g, sizeof g);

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
    product.output = plan_pixel_output(p, &plan.epilogue, &product.shape.c_stride);
    product.c_step = pixels * product.shape.c_stride;
    plan_product(p, "conv", &product);
    return true;
}
