/* Softmax and the normalizations. */
#include "ops/kernel.h"

static Status softmax_infer(const Node *node, Value *out) {
    TRY(check_dtype(node->inputs[0], FLOATS));
    set_type_of(out, node->inputs[0]);
    return check_axis(node, out);
}

static Status softmax_reference(const Node *node, const Evaluation *e) {
    Lines lines = lines_along(e->in[0], node_axis(node));
    bool logarithm = rush_attr_int(node, "log");
    double *x = ARENA_NEW(e->arena, double, lines.length);
    if (!x)
        return out_of_memory();
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        int64_t start = line_start(lines, line);
        get_reals(x, e->in[0], start, lines.inner, lines.length);
        double peak = -INFINITY, sum = 0;
        for (int64_t i = 0; i < lines.length; i++)
            peak = fmax(peak, x[i]);
        for (int64_t i = 0; i < lines.length; i++)
            sum += exp(x[i] - peak);
        double log_sum = log(sum);
        for (int64_t i = 0; i < lines.length; i++)
            put_real(e->out[0], start + i * lines.inner,
                     logarithm ? x[i] - peak - log_sum : exp(x[i] - peak) / sum);
    }
    return NULL;
}

const Op op_softmax = {
    .name = "softmax",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"log", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_KEEPS_SIZES | TRAIT_ABSORBS_INFINITY},
                     {TRAIT_READS_MASK, .without = "log"}),
    .infer = softmax_infer,
    .reference = softmax_reference,
};

/* Normalizes each run of `length` elements. Weights repeat after `weights` of them, and each serves
 * `sharing` neighbours. */
static void normalize(const Node *node, const Evaluation *e, int64_t length, bool centered,
                      int64_t weights, int64_t sharing) {
    const Tensor *x = e->in[0], *weight = e->in[1], *bias = e->in[2];
    double epsilon = rush_attr_real(node, "epsilon");
    for (int64_t start = 0, count = ELEMENTS(x); start < count; start += length) {
        double mean = 0, variance = 0;
        for (int64_t i = start; centered && i < start + length; i++)
            mean += get_real(x, i);
        mean /= (double)length;
        for (int64_t i = start; i < start + length; i++)
            variance += (get_real(x, i) - mean) * (get_real(x, i) - mean);
        double scale = 1 / sqrt(variance / (double)length + epsilon);
        for (int64_t i = start; i < start + length; i++) {
            int64_t channel = i / sharing % weights;
            double y = (get_real(x, i) - mean) * scale * (weight ? get_real(weight, channel) : 1);
            put_real(e->out[0], i, bias ? y + get_real(bias, channel) : y);
        }
    }
}

static Status normalize_infer(const Node *node, const int64_t *weight_shape, int weight_rank,
                              Value *out) {
    TRY(check_operands(node, 0, 3, FLOATS));
    set_type_of(out, node->inputs[0]);
    TRY(check_shape(node->inputs[1], "weight", weight_shape, weight_rank));
    return check_shape(node->inputs[2], "bias", weight_shape, weight_rank);
}

static Status layer_norm_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    TRY(check_axis(node, x));
    return normalize_infer(node, x->shape + node_axis(node), x->rank - node_axis(node), out);
}

static Status layer_norm_reference(const Node *node, const Evaluation *e) {
    Lines lines = lines_along(e->in[0], node_axis(node));
    int64_t length = lines.length * lines.inner;
    normalize(node, e, length, !rush_attr_int(node, "rms"), length, 1);
    return NULL;
}

static int layer_norm_cut_axis(const Node *node, size_t input, int axis) {
    return axis >= node_axis(node) ? CUT_IMPOSSIBLE : input == 0 ? axis : CUT_NOTHING;
}

const Op op_layer_norm = {
    .name = "layer_norm",
    ARITY(3, 1),
    .optional_inputs = 1 << 1 | 1 << 2,
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"epsilon", ATTR_REAL}, {"rms", ATTR_INT}),
    .traits = TRAITS({TRAIT_PARAMETER, .inputs = 1 << 1 | 1 << 2}),
    .infer = layer_norm_infer,
    .reference = layer_norm_reference,
    .cut_axis = layer_norm_cut_axis,
};

static Status group_norm_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    int64_t groups = rush_attr_int(node, "groups");
    REQUIRE(x->rank >= 2 && groups > 0 && (x->shape[1] == UNKNOWN || x->shape[1] % groups == 0),
            "the channels of %s do not form %" PRId64 " groups", SHAPE_TEXT(x), groups);
    return normalize_infer(node, x->shape + 1, 1, out);
}

static Status group_norm_reference(const Node *node, const Evaluation *e) {
    Lines channels = lines_along(e->in[0], 1);
    int64_t length = channels.length / rush_attr_int(node, "groups") * channels.inner;
    normalize(node, e, length, true, channels.length, channels.inner);
    return NULL;
}

const Op op_group_norm = {
    .name = "group_norm",
    .flags = OP_ANY_LAYOUT,
    ARITY(3, 1),
    .optional_inputs = 1 << 1 | 1 << 2,
    .attrs = ATTR_SPECS({"groups", ATTR_INT}, {"epsilon", ATTR_REAL}),
    .traits = TRAITS({TRAIT_PARAMETER, .inputs = 1 << 1 | 1 << 2}),
    .infer = group_norm_infer,
    .reference = group_norm_reference,
};
