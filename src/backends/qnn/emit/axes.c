/* Reductions, and the other operators that work along axes. */
#include "emit/operators.h"

#include <math.h>

static int64_t elements_from(const rush_value *value, int64_t axis) {
    int64_t count = 1;
    for (; axis < value->rank; axis++)
        count *= value->shape[axis];
    return count;
}

static HtpTensor find_extreme(OnnxEmitter *e, const rush_attr *axes) {
    const rush_value *input = e->node->inputs[0];
    int64_t first = axes->ints[0], last = axes->ints[axes->count - 1];
    require_domain(e, REALS, "argmax or argmin");
    if (last - first + 1 != (int64_t)axes->count)
        return refuse(e, "the HTP finds a position only along neighbouring axes");
    int64_t outer = elements_from(input, 0), span = elements_from(input, first);
    int64_t inner = elements_from(input, last + 1);
    HtpTensor x = reshape(e, operand(e, 0), (Shape){3, {outer / span, span / inner, inner}});
    HtpTensor at = apply(e, has_kind(e->node, "argmax") ? "ArgMax" : "ArgMin", PLAIN(RUSH_I64),
                         IN(x), ATTRIBUTES(INT("axis", 1)));
    return reshape(e, cast(e, at, RUSH_I32), shape_of(e->node->outputs[0]));
}

/* Axes of size 1 are left out, since a 16-bit sum over one may be wrong after a convolution. */
static HtpTensor reduce_with(OnnxEmitter *e, const char *op, HtpType type, HtpTensor x) {
    const rush_attr *axes = rush_attr_find(e->node, "axes");
    const rush_value *output = e->node->outputs[0];
    int64_t longer[MAX_RANK];
    size_t count = 0;
    for (size_t i = 0; i < axes->count; i++)
        if (e->node->inputs[0]->shape[axes->ints[i]] > 1)
            longer[count++] = axes->ints[i];
    bool keeps = rush_attr_int(e->node, "keepdim");
    bool drops = !keeps && count == axes->count && output->rank > 0;
    if (count)
        x = compute(e, op, type, IN(x, int64s(e, longer, count)),
                    ATTRIBUTES(INT("keepdims", !drops)));
    return keeps || drops ? x : reshape(e, x, shape_of(output));
}

HtpTensor emit_reduce(OnnxEmitter *e) {
    static const struct {
        const char *kind, *op;
        Domain domains;
        bool selects; /* gives one of its elements */
    } kinds[] = {
        {"sum", "ReduceSum", NUMBERS, false},
        {"mean", "ReduceMean", REALS, false},
        {"max", "ReduceMax", NUMBERS, true},
        {"min", "ReduceMin", NUMBERS, true},
    };
    const rush_attr *axes = rush_attr_find(e->node, "axes");
    if (axes->count == 0)
        return refuse(e, "it reduces no axis");
    if (has_kind(e->node, "argmax") || has_kind(e->node, "argmin"))
        return find_extreme(e, axes);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!has_kind(e->node, kinds[i].kind))
            continue;
        require_domain(e, kinds[i].domains, kinds[i].kind);
        HtpTensor x = operand(e, 0);
        return reduce_with(e, kinds[i].op, kinds[i].selects ? x.type : e->result, x);
    }
    return refuse(e, "the HTP has no %s reduction", rush_attr_text(e->node, "kind"));
}

#define LONGEST_QUANTIZED_SCAN 2048

/* The HTP's own keeps its running sum in the result's type, so one that saturates spoils all those
 * after it. A product with a triangle of ones keeps it in 32 bits. */
static HtpTensor quantized_scan(OnnxEmitter *e, HtpTensor x, int64_t axis) {
    const rush_value *input = e->node->inputs[0];
    int64_t length = shape_of(input).sizes[axis], inner = elements_from(input, axis + 1);
    int64_t outer = ELEMENTS(input) / length / inner;
    if (length == 1)
        return x;
    if (length > LONGEST_QUANTIZED_SCAN)
        return refuse(e, "a quantized running sum has at most %d terms", LONGEST_QUANTIZED_SCAN);
    void *data;
    float *scale;
    HtpTensor ones = scaled_constant(e, RUSH_I8, (Shape){2, {length, length}}, 0, 1, &data, &scale);
    for (int64_t i = 0; data && i < length * length; i++)
        ((int8_t *)data)[i] = i % length <= i / length ? INT8_MAX : 0;
    if (data)
        *scale = 1.0F / INT8_MAX;
    const int64_t swap[] = {0, 2, 1};
    x = transpose(e, reshape(e, x, (Shape){3, {outer, length, inner}}), swap, 3);
    x = reshape(e, x, (Shape){2, {outer * inner, length}});
    bool wide = e->domain == QUANTIZED_16;
    x = apply(e, "Gemm", wide ? type_widened(e->result) : e->result,
              IN(wide ? kept_apart(e, as_type(e, x, type_widened(x.type))) : x, ones),
              ATTRIBUTES(INT("transB", 1)));
    x = transpose(e, reshape(e, x, (Shape){3, {outer, inner, length}}), swap, 3);
    return reshape(e, x, shape_of(input));
}

HtpTensor emit_scan(OnnxEmitter *e) {
    if (!has_kind(e->node, "sum"))
        return refuse(e, "the HTP has no running %s", rush_attr_text(e->node, "kind"));
    int64_t axis = rush_attr_int(e->node, "axis");
    HtpTensor x = operand(e, 0);
    return e->domain & QUANTIZED
               ? quantized_scan(e, x, axis)
               : step(e, "CumSum", x, scalar_as(e, PLAIN(RUSH_I32), (double)axis));
}

HtpTensor emit_sort(OnnxEmitter *e) {
    if (e->node->outputs[1]->use_count)
        return refuse(e, "the HTP's sort is not stable, so its positions would differ");
    int64_t axis = rush_attr_int(e->node, "axis"),
            count = shape_of(e->node->outputs[0]).sizes[axis];
    HtpTensor x = operand(e, 0), positions = {0, PLAIN(RUSH_I64)};
    HtpTensor y = apply_with(
        e, "TopK", x.type, IN(x, int64s(e, &count, 1)),
        ATTRIBUTES(INT("axis", axis), INT("largest", rush_attr_int(e->node, "descending"))),
        &positions.name);
    define(e, 1, positions);
    return y;
}

/* The HTP's own takes the logarithm of a softmax, which has underflowed by then. */
static HtpTensor log_softmax(OnnxEmitter *e, HtpTensor x) {
    HtpTensor axis = int64s(e, rush_attr_ints(e->node, "axis"), 1);
    HtpTensor below = step(e, "Sub", x, step(e, "ReduceMax", x, axis));
    HtpTensor total = step(e, "ReduceSum", exponential(e, below), axis);
    return step(e, "Sub", below, step(e, "Log", total, ABSENT));
}

/* With much finer steps than this, the HTP's softmax is wrong. */
#define FINEST_SOFTMAX_STEP 0x1p-16F

/* In 8 bits the HTP's is several steps off, and its logarithm wraps around where it should
 * saturate. So it gets 16 bits, and room for every result. */
static HtpTensor quantized_softmax(OnnxEmitter *e, HtpTensor x, int64_t axis, bool logarithm) {
    HtpType type = type_widened(x.type);
    type.scale = fmaxf(type.scale, FINEST_SOFTMAX_STEP);
    double lowest = type_low(x.type) - type_high(x.type) -
                    log((double)shape_of(e->node->inputs[0]).sizes[axis]);
    /* It would absorb a product with a number, and get that wrong. */
    x = kept_apart(e, type_equal(x.type, type) ? x : convert(e, x, type));
    return apply(e, logarithm ? "LogSoftmax" : "Softmax",
                 logarithm ? intermediate(e, lowest, 0) : type_widened(e->result), IN(x),
                 ATTRIBUTES(INT("axis", axis)));
}

HtpTensor emit_softmax(OnnxEmitter *e) {
    int64_t axis = rush_attr_int(e->node, "axis");
    bool logarithm = rush_attr_int(e->node, "log");
    if (shape_of(e->node->inputs[0]).sizes[axis] == 1)
        return refuse(e, "the HTP has no softmax of one element");
    HtpTensor x = operand(e, 0);
    if (e->domain != FLOAT)
        return quantized_softmax(e, x, axis, logarithm);
    return logarithm ? log_softmax(e, x)
                     : apply(e, "Softmax", e->result, IN(x), ATTRIBUTES(INT("axis", axis)));
}

/* Normalizes each run of `length` elements. No result is beyond the square root of that length. */
static HtpTensor normalize(OnnxEmitter *e, int64_t length, bool rms) {
    const rush_value *input = e->node->inputs[0];
    Shape shape = shape_of(input);
    if (length == 1)
        return refuse(e, "the HTP has no norm of one element");
    /* The HTP's RMS norm skips rows unless they all lie along one axis. */
    bool keeps_shape = shape.sizes[shape.rank - 1] == length && !rms;
    HtpType type = intermediate(e, -sqrt((double)length), sqrt((double)length));
    HtpTensor x = operand(e, 0);
    if (!keeps_shape)
        x = reshape(e, x, (Shape){3, {1, elements_from(input, 0) / length, length}});
    HtpTensor ones =
        filled(e, type.scale ? type_spanning(RUSH_U8, 0, 1) : type, (Shape){1, {length}}, 1);
    x = as_type(e, x, type_widened(x.type));
    HtpTensor y =
        apply(e, rms ? "SimplifiedLayerNormalization" : "LayerNormalization", type, IN(x, ones),
              ATTRIBUTES(INT("axis", -1), REAL("epsilon", rush_attr_real(e->node, "epsilon"))));
    return keeps_shape ? y : reshape(e, y, shape);
}

/* Applies the node's weight and bias, each in the given shape. */
static HtpTensor scale_and_shift(OnnxEmitter *e, HtpTensor x, const Shape *shape) {
    HtpTensor weight = operand(e, 1), bias = operand(e, 2);
    if (weight.name) {
        /* What is further than the bias from the result's range saturates anyway. */
        RealRange shift = bias.name ? range_of(e->node->inputs[2]) : (RealRange){0};
        HtpType scaled = !bias.name ? e->result
                                    : intermediate(e, type_low(e->result) - shift.high,
                                                   type_high(e->result) - shift.low);
        if (e->domain & QUANTIZED) /* fused with the norm, it is wrong before a reshape */
            x = kept_apart(e, x);
        x = compute(e, "Mul", scaled, IN(x, shape ? reshape(e, weight, *shape) : weight), NULL);
    }
    if (bias.name)
        x = compute(e, "Add", e->result, IN(x, shape ? reshape(e, bias, *shape) : bias), NULL);
    return x;
}

HtpTensor emit_layer_norm(OnnxEmitter *e) {
    int64_t length = elements_from(e->node->inputs[0], rush_attr_int(e->node, "axis"));
    return scale_and_shift(e, normalize(e, length, rush_attr_int(e->node, "rms")), NULL);
}

HtpTensor emit_group_norm(OnnxEmitter *e) {
    const rush_value *input = e->node->inputs[0];
    Shape channels = {input->rank - 1, {input->shape[1], 1, 1, 1}};
    int64_t length = elements_from(input, 1) / rush_attr_int(e->node, "groups");
    return scale_and_shift(e, normalize(e, length, false), &channels);
}
