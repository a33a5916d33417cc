/* Convolution, matmul and attention. */
#include "emit/operators.h"

#include <math.h>

/* A weight that the HTP takes with its own scales: int8, symmetric, and one scale for each output,
 * which `axis` counts. */
static bool is_per_channel(const rush_value *weight, int32_t axis) {
    const rush_quant *quant = weight->quant;
    bool fits = quant && quant->count > 1 && quant->count == (size_t)weight->shape[axis] &&
                quant->block[axis] == 1 && weight->dtype == RUSH_I8;
    for (size_t i = 0; fits && i < quant->count; i++)
        fits = quant->zero_points[i] == 0;
    return fits;
}

/* The sum of products is an int32 in steps of the input's scale times the weight's. */
static Tensor integer_bias(Emitter *e, Type x, const float *weight_scales, size_t scale_count) {
    const rush_value *bias = e->node->inputs[2];
    if (!bias)
        return ABSENT;
    if (!bias->data)
        return refuse(e, "a quantized product needs a constant bias");
    void *data;
    float *scales;
    Tensor tensor = scaled_constant(e, RUSH_I32, shape_of(bias), 0, scale_count, &data, &scales);
    for (size_t i = 0, count = elements_of(bias); i < count; i++) {
        float scale = x.scale * weight_scales[i % scale_count];
        double steps = rint(real_at(bias, i) / scale);
        if (!(fabs(steps) <= INT32_MAX))
            return refuse(e, "the bias of output %zu does not fit 32 bits at its weight's scale",
                          i);
        if (data) {
            scales[i % scale_count] = scale;
            ((int32_t *)data)[i] = (int32_t)steps;
        }
    }
    return tensor;
}

/* Qualcomm's compiler may fuse a widening with the product after it, and then have no kernel for
 * the two. A maximum that changes nothing keeps them apart. */
static Tensor widen_apart(Emitter *e, Tensor x) {
    x = as_type(e, x, type_widened(x.type));
    return apply(e, "Max", x.type, IN(x, scalar_as(e, x.type, type_low(x.type))), NULL);
}

/* An operator of x, the node's weight and its bias. `axis` of the weight counts the outputs. */
static Tensor weighted(Emitter *e, const char *op, Tensor x, int32_t axis,
                       const Attribute *attributes) {
    const rush_value *weight = e->node->inputs[1], *bias = e->node->inputs[2];
    if (!weight->data || (bias && !bias->data))
        return refuse(e, "the weight and the bias must be constants");
    if (e->domain == FLOAT) {
        Tensor w = operand(e, 1);
        return apply(e, op, e->result, IN(x, w, operand(e, 2)), attributes);
    }
    if (elements_of(weight) == (size_t)weight->shape[axis] &&
        (weight->rank == 2 || elements_of(e->node->inputs[0]) == 1))
        return refuse(e, "Qualcomm's compiler never finishes a quantized product of depth 1");
    const rush_quant *quant = weight->quant;
    bool has_8_bits = quant && (weight->dtype == RUSH_I8 || weight->dtype == RUSH_U8);
    if (!has_8_bits || (quant->count > 1 && !is_per_channel(weight, axis)))
        return refuse(e, "a quantized weight needs 8 bits, and one scale or else a symmetric one "
                         "for each output");
    Tensor w;
    if (quant->count == 1) {
        w = operand(e, 1);
    } else {
        void *data;
        float *scales;
        w = scaled_constant(e, RUSH_I8, shape_of(weight), axis, quant->count, &data, &scales);
        if (data) {
            memcpy(data, weight->data, elements_of(weight));
            memcpy(scales, quant->scales, quant->count * sizeof *scales);
        }
    }
    bool wide = x.type.dtype == RUSH_U16 || e->result.dtype == RUSH_U16;
    x = wide && x.type.dtype == RUSH_U8 ? widen_apart(e, x) : x;
    Tensor b = integer_bias(e, x.type, quant->scales, quant->count);
    return apply(e, op, wide ? type_widened(e->result) : e->result, IN(x, w, b), attributes);
}

static Tensor convolve(Emitter *e, bool transposed) {
    const rush_node *node = e->node;
    size_t axes = (size_t)node->inputs[0]->rank - 2;
    const int64_t *stride = rush_attr_ints(node, "stride");
    const int64_t *result = node->outputs[0]->shape;
    if (axes == 2 && result[1] == 1 && result[2] > 1 && result[3] == 1)
        return refuse(e, "the HTP may get a single column of one channel wrong");
    int64_t pads[6], dilation[3], groups = rush_attr_int(node, "groups");
    for (size_t i = 0; i < axes; i++) {
        /* Qualcomm's compiler may fail on a dilation that has nothing to spread. */
        dilation[i] = node->inputs[1]->shape[2 + i] > 1 ? rush_attr_ints(node, "dilation")[i] : 1;
        pads[i] = rush_attr_ints(node, "before")[i];
        pads[axes + i] = rush_attr_ints(node, "after")[i];
        if (pads[i] < 0 || pads[axes + i] < 0)
            return refuse(e, "the HTP needs an output_padding no larger than the padding");
        if (dilation[i] != 1 && groups > 1 && stride[i] > 1)
            return refuse(e, "the HTP has no dilation with groups and a stride");
        if (dilation[i] != 1 && stride[i] > 1 && e->domain == QUANTIZED_16)
            return refuse(e, "the HTP has no 16-bit dilation with a stride");
        if (transposed && (dilation[i] != 1 || groups != 1))
            return refuse(e, "the HTP's conv_transpose has neither dilation nor groups");
    }
    const Attribute *attributes =
        ATTRIBUTES(INTS("strides", stride, axes), INTS("dilations", dilation, axes),
                   INTS("pads", pads, 2 * axes), INT("group", groups));
    return weighted(e, transposed ? "ConvTranspose" : "Conv", operand(e, 0), transposed,
                    attributes);
}

Tensor emit_conv(Emitter *e) {
    return convolve(e, false);
}

Tensor emit_conv_transpose(Emitter *e) {
    return convolve(e, true);
}

static Tensor swap_last_axes(Emitter *e, Tensor x, size_t rank) {
    int64_t axes[] = {0, 1, 2, 3, 4};
    axes[rank - 2]++;
    axes[rank - 1]--;
    return transpose(e, x, axes, rank);
}

/* The provider would round an unsigned 16-bit `b` to 8 bits, but passes a signed one on. The HTP
 * splits that into two signed bytes, which reach only to 0x7f7f. */
static Tensor multiply(Emitter *e, Type type, Tensor a, Tensor b) {
    if (type.dtype != RUSH_U16 && a.type.dtype != RUSH_U16 && b.type.dtype != RUSH_U16)
        return apply(e, "MatMul", type, IN(a, b), NULL);
    a = as_type(e, a, type_widened(a.type));
    if (b.type.dtype == RUSH_U16)
        b = as_type(e, b, (Type){RUSH_I16, (float)(type_magnitude(b.type) / 0x7f7f), 0});
    return as_type(e, apply(e, "MatMul", type_widened(type), IN(a, b), NULL), type);
}

Tensor emit_matmul(Emitter *e) {
    const rush_value *a = e->node->inputs[0], *b = e->node->inputs[1], *bias = e->node->inputs[2];
    bool transposed = rush_attr_int(e->node, "transpose_b");
    Tensor x = operand(e, 0);
    if (b->data && b->rank == 2 && transposed && (!bias || bias->data)) {
        int64_t depth = b->shape[1];
        if (a->rank > 2)
            x = reshape(e, x, (Shape){2, {(int64_t)elements_of(a) / depth, depth}});
        Tensor y = weighted(e, "Gemm", x, 0, ATTRIBUTES(INT("transB", 1)));
        return a->rank > 2 ? reshape(e, y, shape_of(e->node->outputs[0])) : y;
    }
    if (bias)
        require_domain(e, FLOAT, "matmul with a bias, unless its weight is a constant matrix");
    Tensor w = transposed ? swap_last_axes(e, operand(e, 1), (size_t)b->rank) : operand(e, 1);
    Tensor y = multiply(e, e->result, x, w);
    return bias ? apply(e, "Add", e->result, IN(y, operand(e, 2)), NULL) : y;
}

/* The keys that each query may see, or nothing if it sees them all. */
static Tensor visible_keys(Emitter *e, int64_t queries, int64_t keys) {
    const rush_value *mask = e->node->inputs[3];
    Tensor given = mask && mask->dtype == RUSH_BOOL ? operand(e, 3) : ABSENT;
    if (!rush_attr_int(e->node, "causal"))
        return given;
    void *data;
    Tensor earlier = constant(e, PLAIN(RUSH_BOOL), (Shape){2, {queries, keys}}, &data);
    for (int64_t i = 0; data && i < queries * keys; i++)
        ((uint8_t *)data)[i] = i % keys <= i / keys;
    return given.name ? apply(e, "And", earlier.type, IN(given, earlier), NULL) : earlier;
}

/* Nothing has measured the scores, so quantized ones get 16 bits over the widest range that the
 * types of q and k allow. A step of this size moves a probability by at most 3%. */
#define COARSEST_SCORE_STEP (1.0 / 16)
/* A score that is this far below the others has no weight. */
#define HIDDEN_MARGIN 16

Tensor emit_attention(Emitter *e) {
    const rush_value *mask = e->node->inputs[3];
    const int64_t *queries = e->node->inputs[0]->shape, *keys = e->node->inputs[1]->shape;
    int64_t batch = queries[0], heads = queries[1], length = queries[2], width = queries[3];
    int64_t shared = heads / keys[1];
    double scale = rush_attr_real(e->node, "scale");
    Tensor q = operand(e, 0), k = operand(e, 1), v = operand(e, 2);
    Tensor added = mask && mask->dtype != RUSH_BOOL ? operand(e, 3) : ABSENT;
    double bound = type_magnitude(q.type) * type_magnitude(k.type) * (double)width * fabs(scale);
    bound += added.name ? type_magnitude(added.type) : 0;
    Type scores = intermediate(e, -bound - HIDDEN_MARGIN, bound);
    if (scores.scale > COARSEST_SCORE_STEP)
        return refuse(e, "its scores may reach %.0f, which is too wide a range for 16 bits", bound);

    double reach = type_magnitude(q.type) * fabs(scale);
    q = compute(e, "Mul", intermediate(e, -reach, reach), IN(q, scalar(e, scale)), NULL);
    if (shared > 1) /* the heads that share their keys become one long head */
        q = reshape(e, q, (Shape){4, {batch, keys[1], shared * length, width}});
    Tensor x = multiply(e, scores, q, swap_last_axes(e, k, 4));
    if (shared > 1)
        x = reshape(e, x, (Shape){4, {batch, heads, length, keys[2]}});
    if (added.name)
        x = compute(e, "Add", scores, IN(x, added), NULL);
    Tensor visible = visible_keys(e, length, keys[2]);
    if (visible.name)
        x = apply(e, "Where", scores, IN(visible, x, scalar_as(e, scores, type_low(scores))), NULL);
    x = apply(e, "Softmax", intermediate(e, 0, 1), IN(x), ATTRIBUTES(INT("axis", 3)));
    if (mask && !added.name) /* a query that sees nothing gives zeros */
        x = apply(e, "Where", x.type, IN(visible, x, scalar_as(e, x.type, 0)), NULL);
    if (shared > 1)
        x = reshape(e, x, (Shape){4, {batch, keys[1], shared * length, keys[2]}});
    x = multiply(e, e->result, x, v);
    return shared > 1 ? reshape(e, x, shape_of(e->node->outputs[0])) : x;
}
