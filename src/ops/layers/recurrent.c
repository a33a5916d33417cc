/* One direction of one recurrent layer. */
#include "ops/kernel.h"

enum { LSTM, GRU, TANH, RELU };
static const struct {
    const char *name;
    int64_t gates;
} kinds[] = {{"lstm", 4}, {"gru", 3}, {"tanh", 1}, {"relu", 1}};

static Status recurrent_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *h = node->inputs[3], *c = node->inputs[4];
    int kind = CHOICE(node, "kind", kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_operands(node, 0, 5, FLOATS));
    REQUIRE((kind == LSTM) == (c != NULL) && (kind == LSTM) == (node->output_count == 3),
            "an LSTM, and no other layer, has a cell state");
    TRY(check_shape(h, "hidden state", (int64_t[]){UNKNOWN, UNKNOWN}, 2));
    int64_t width = h->shape[1], gates = width == UNKNOWN ? UNKNOWN : width * kinds[kind].gates;
    TRY(check_shape(x, "input", (int64_t[]){UNKNOWN, h->shape[0], gates}, 3));
    TRY(check_shape(node->inputs[1], "weight", (int64_t[]){gates, width}, 2));
    TRY(check_shape(node->inputs[2], "bias", &gates, 1));
    TRY(check_shape(c, "cell state", h->shape, 2));
    set_type(out, real_dtype(x), (int64_t[]){x->shape[0], x->shape[1], width}, 3);
    for (size_t i = 1; i < node->output_count; i++)
        set_type_of(&out[i], h);
    return NULL;
}

/* The next state of one unit, from its gates' shares of the input and of the last state. */
static double next_state(int kind, const double *x, const double *r, int64_t width, double h,
                         double *c) {
    double first = x[0] + r[0];
    if (kind == TANH)
        return tanh(first);
    if (kind == RELU)
        return first < 0 ? 0 : first;
    double keep = sigmoid(x[width] + r[width]);
    if (kind == GRU)
        return (1 - keep) * tanh(x[2 * width] + sigmoid(first) * r[2 * width]) + keep * h;
    *c = keep * *c + sigmoid(first) * tanh(x[2 * width] + r[2 * width]);
    return sigmoid(x[3 * width] + r[3 * width]) * tanh(*c);
}

static Status recurrent_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *bias = e->in[2];
    int kind = CHOICE(node, "kind", kinds);
    int64_t steps = x->shape[0], batch = x->shape[1], gates = x->shape[2];
    int64_t width = e->in[3]->shape[1];
    double *weight = widen(e->arena, e->in[1]), *h = widen(e->arena, e->in[3]);
    double *c = widen(e->arena, e->in[kind == LSTM ? 4 : 3]);
    double *input = ARENA_NEW(e->arena, double, gates), *fed = ARENA_NEW(e->arena, double, gates);
    if (!weight || !h || !c || !input || !fed)
        return out_of_memory();
    for (int64_t step = 0; step < steps; step++) {
        int64_t time = rush_attr_int(node, "reverse") ? steps - 1 - step : step;
        for (int64_t n = 0; n < batch; n++) {
            get_reals(input, x, (time * batch + n) * gates, 1, gates);
            for (int64_t i = 0; i < gates; i++)
                fed[i] = dot_product(weight + i * width, h + n * width, width) +
                         (bias ? get_real(bias, i) : 0);
            for (int64_t i = 0, unit = n * width; i < width; i++, unit++) {
                h[unit] = next_state(kind, input + i, fed + i, width, h[unit], &c[unit]);
                put_real(e->out[0], time * batch * width + unit, h[unit]);
            }
        }
    }
    for (int64_t unit = 0; unit < batch * width; unit++) {
        put_real(e->out[1], unit, h[unit]);
        if (kind == LSTM)
            put_real(e->out[2], unit, c[unit]);
    }
    return NULL;
}

const Op op_recurrent = {
    .name = "recurrent",
    .flags = OP_HEAVY,
    INPUTS(5, 5),
    OUTPUTS(2, 3),
    .optional_inputs = 1 << 2 | 1 << 4,
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"reverse", ATTR_INT}),
    .traits = TRAITS({TRAIT_WEIGHT, .inputs = 1 << 1}, {TRAIT_PARAMETER, .inputs = ~1U}),
    .infer = recurrent_infer,
    .reference = recurrent_reference,
};
