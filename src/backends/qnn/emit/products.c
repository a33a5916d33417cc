/* Convolution, matmul and attention. */
#include "emit/operators.h"

#include <math.h>

/* A weight that the HTP takes with its own scales: int8, symmetric, and one scale for each output,
 * which `axis` counts. */
static bool is_per_channel(const rush_value *weight, int32_t axis) {
    return is_symmetric_int8(weight, axis) && weight->quant->count > 1;
}

/* The sum of products is an int32 in steps of the input's scale times the weight's. */
static HtpTensor integer_bias(OnnxEmitter *e, HtpType x, const float *weight_scales,
                              size_t scale_count) {
    const rush_value *bias = e->node->inputs[2];
    if (!bias)
        return ABSENT;
    if (!bias->data)
        return refuse(e, "a quantized product needs a constant bias");
    void *data;
    float *scales;
    HtpTensor tensor = scaled_constant(e, RUSH_I32, shape_of(bias), 0, scale_count, &data, &scales);
    for (size_t i = 0, count = ELEMENTS(bias); i < count; i++) {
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

/* With 16 bits, the HTP drops the low byte of a sum and of its offsets, which loses a few hundred
 * of the sum's steps. Unless this many go to one of the result's, no input comes out right. */
#define LEAST_SUM_STEPS 50

/* The elements of a weight that share one scale. */
typedef struct WeightChannel {
    const rush_value *weight;
    int64_t index, count, run; /* `run` neighbours in memory belong to one channel */
} WeightChannel;

static WeightChannel channel_of(const rush_value *weight, int32_t axis, size_t index) {
    WeightChannel channel = {weight, (int64_t)index,
                             ELEMENTS(weight) / (int64_t)weight->quant->count, 1};
    for (int32_t i = axis + 1; i < weight->rank; i++)
        channel.run *= weight->shape[i];
    return channel;
}

static int64_t position_in(WeightChannel c, int64_t i) {
    return (i / c.run * (int64_t)c.weight->quant->count + c.index) * c.run + i % c.run;
}

static double steps_at(WeightChannel c, int64_t i) {
    return host->load(c.weight->data, c.weight->dtype, position_in(c, i)) -
           c.weight->quant->zero_points[c.index];
}

/* The whole number by which a channel's integers can grow and its scale shrink, while they still
 * fit 8 bits and its bias 32. That changes no weight, and makes the sum's steps finer. */
static double gain_of(const OnnxEmitter *e, HtpType x, WeightChannel c) {
    const rush_value *bias = e->node->inputs[2];
    const Quant *quant = c.weight->quant;
    double largest = 0x1p-10; /* zeros can take any gain */
    for (int64_t i = 0; i < c.count && 2 * largest <= INT8_MAX; i++)
        largest = fmax(largest, fabs(steps_at(c, i)));
    double gain = INT8_MAX / largest;
    for (int64_t i = c.index; bias && i < ELEMENTS(bias); i += (int64_t)quant->count)
        gain = fmin(gain, 0x1p30 * x.scale * quant->scales[c.index] / fabs(real_at(bias, i)));
    return fmax(floor(gain), 1);
}

static void require_fine_sums(OnnxEmitter *e, HtpType x, int32_t axis) {
    const rush_value *weight = e->node->inputs[1];
    for (size_t i = 0; i < weight->quant->count; i++) {
        double step =
            x.scale * weight->quant->scales[i] / gain_of(e, x, channel_of(weight, axis, i));
        if (LEAST_SUM_STEPS * step > e->result.scale)
            refuse(e, "its result has finer steps than the HTP keeps of a 16-bit sum");
    }
}

/* The weight as symmetric int8, and the scales that it then has. */
static HtpTensor symmetric_weight(OnnxEmitter *e, HtpType x, int32_t axis, const float **scales) {
    const rush_value *weight = e->node->inputs[1];
    const Quant *quant = weight->quant;
    void *data;
    float *own;
    HtpTensor w = scaled_constant(e, RUSH_I8, shape_of(weight), axis, quant->count, &data, &own);
    for (size_t k = 0; data && k < quant->count; k++) {
        WeightChannel c = channel_of(weight, axis, k);
        double gain = x.dtype == RUSH_U16 ? gain_of(e, x, c) : 1;
        own[k] = (float)(quant->scales[k] / gain);
        for (int64_t i = 0; i < c.count; i++)
            ((int8_t *)data)[position_in(c, i)] = (int8_t)(steps_at(c, i) * gain);
    }
    *scales = data ? own : quant->scales;
    return w;
}

/* An operator of x, the node's weight and its bias. `axis` of the weight counts the outputs. */
static HtpTensor weighted(OnnxEmitter *e, const char *op, HtpTensor x, int32_t axis,
                          const Attribute *attributes) {
    const rush_value *weight = e->node->inputs[1], *bias = e->node->inputs[2];
    if (!weight->data || (bias && !bias->data))
        return refuse(e, "the weight and the bias must be constants");
    if (e->domain == FLOAT) {
        HtpTensor w = operand(e, 1);
        return apply(e, op, e->result, IN(x, w, operand(e, 2)), attributes);
    }
    if (ELEMENTS(weight) == weight->shape[axis] &&
        (weight->rank == 2 || ELEMENTS(e->node->inputs[0]) == 1))
        return refuse(e, "Qualcomm's compiler never finishes a quantized product of depth 1");
    const Quant *quant = weight->quant;
    bool has_8_bits = quant && (weight->dtype == RUSH_I8 || weight->dtype == RUSH_U8);
    if (!has_8_bits || (quant->count > 1 && !is_per_channel(weight, axis)))
        return refuse(e, "a quantized weight needs 8 bits, and one scale or else a symmetric one "
                         "for each output");
    bool wide = x.type.dtype == RUSH_U16 || e->result.dtype == RUSH_U16;
    if (wide && x.type.dtype == RUSH_U8) /* there may be no kernel for the two together */
        x = kept_apart(e, as_type(e, x, type_widened(x.type)));
    if (wide && e->strict)
        require_fine_sums(e, x.type, axis);
    const float *scales = quant->scales;
    bool as_stored =
        quant->count == 1 && (!wide || gain_of(e, x.type, channel_of(weight, axis, 0)) == 1);
    HtpTensor w = as_stored ? operand(e, 1) : symmetric_weight(e, x.type, axis, &scales);
    HtpTensor b = integer_bias(e, x.type, scales, quant->count);
    return apply(e, op, wide ? type_widened(e->result) : e->result, IN(x, w, b), attributes);
}

static HtpTensor convolve(OnnxEmitter *e, bool transposed) {
    const rush_node *node = e->node;
    Window w = window_of(node);
    size_t axes = (size_t)w.rank;
    const int64_t *stride = w.stride;
    const int64_t *result = node->outputs[0]->shape;
    if (axes == 2 && result[1] == 1 && result[2] > 1 && result[3] == 1)
        return refuse(e, "the HTP may get a single column of one channel wrong");
    int64_t pads[6], dilation[3], groups = rush_attr_int(node, "groups");
    for (size_t i = 0; i < axes; i++) {
        /* Qualcomm's compiler may fail on a dilation that has nothing to spread. */
        dilation[i] = w.kernel[i] > 1 ? w.dilation[i] : 1;
        pads[i] = w.before[i];
        pads[axes + i] = w.after[i];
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

HtpTensor emit_conv(OnnxEmitter *e) {
    return convolve(e, false);
}

HtpTensor emit_conv_transpose(OnnxEmitter *e) {
    return convolve(e, true);
}

/* A stack of matrices. */
typedef struct Factor {
    HtpTensor x;
    Shape shape;
} Factor;

static Factor transposed_factor(OnnxEmitter *e, Factor f) {
    int32_t rank = f.shape.rank;
    int64_t axes[] = {0, 1, 2, 3}, rows = f.shape.sizes[rank - 2];
    axes[rank - 2]++;
    axes[rank - 1]--;
    f.shape.sizes[rank - 2] = f.shape.sizes[rank - 1];
    f.shape.sizes[rank - 1] = rows;
    return (Factor){transpose(e, f.x, axes, (size_t)rank), f.shape};
}

/* Broadcasts the factor to the product's two leading axes, and then makes them one. */
static HtpTensor as_one_batch(OnnxEmitter *e, Factor f, const Shape *product) {
    const int64_t *stack = product->sizes, *matrix = f.shape.sizes + f.shape.rank - 2;
    Shape full = {4, {stack[0], stack[1], matrix[0], matrix[1]}};
    HtpTensor x = shape_volume(f.shape) < shape_volume(full) ? expand(e, f.x, full) : f.x;
    return reshape(e, x, (Shape){4, {1, stack[0] * stack[1], matrix[0], matrix[1]}});
}

/* A quantized `b` would be rounded to 8 symmetric bits, so any other becomes a signed 16-bit one.
 * The HTP splits that into two signed bytes, which reach only to 0x7f7f. In 16 bits, a batch of
 * several stacks may not compile. */
static HtpTensor multiply(OnnxEmitter *e, HtpType type, Shape shape, Factor a, Factor b) {
    HtpType second = b.x.type;
    bool fits = !second.scale || (second.dtype == RUSH_U8 && second.zero == 128);
    if (fits && type.dtype != RUSH_U16 && a.x.type.dtype != RUSH_U16)
        return apply(e, "MatMul", type, IN(a.x, b.x), NULL);
    if (!fits && e->chip->generation < FULL_HTP)
        return refuse(e,
                      "the HTP of %s, a V%d, multiplies two tensors only if the second has 8 "
                      "symmetric bits",
                      e->chip->name, e->chip->generation);
    bool batched = shape.rank == 4 && shape.sizes[0] > 1;
    HtpTensor x = batched ? as_one_batch(e, a, &shape) : a.x;
    HtpTensor w = batched ? as_one_batch(e, b, &shape) : b.x;
    x = as_type(e, x, type_widened(x.type));
    if (!fits)
        w = as_type(e, as_type(e, w, type_widened(second)),
                    (HtpType){RUSH_I16, (float)(type_magnitude(second) / 0x7f7f), 0});
    HtpTensor y = as_type(e, apply(e, "MatMul", type_widened(type), IN(x, w), NULL), type);
    return batched ? reshape(e, y, shape) : y;
}

/* A float product is fused with a reshape before it, and fails if that has cut the rows shorter. */
HtpTensor first_factor(OnnxEmitter *e) {
    const rush_value *x = e->node->inputs[0], *source = x;
    while (is_op(source->producer, "reshape"))
        source = source->producer->inputs[0];
    bool cut = source->rank && source->shape[source->rank - 1] > x->shape[x->rank - 1];
    return cut && e->domain == FLOAT ? kept_apart(e, operand(e, 0)) : operand(e, 0);
}

static Factor factor(OnnxEmitter *e, size_t input) {
    return (Factor){operand(e, input), shape_of(e->node->inputs[input])};
}

HtpTensor emit_matmul(OnnxEmitter *e) {
    const rush_value *a = e->node->inputs[0], *b = e->node->inputs[1], *bias = e->node->inputs[2];
    bool transposed = rush_attr_int(e->node, "transpose_b");
    HtpTensor x = first_factor(e);
    if (b->data && b->rank == 2 && transposed && (!bias || bias->data)) {
        int64_t depth = b->shape[1];
        if (a->rank > 2)
            x = reshape(e, x, (Shape){2, {ELEMENTS(a) / depth, depth}});
        HtpTensor y = weighted(e, "Gemm", x, 0, ATTRIBUTES(INT("transB", 1)));
        return a->rank > 2 ? reshape(e, y, shape_of(e->node->outputs[0])) : y;
    }
    if (bias)
        require_domain(e, FLOAT, "matmul with a bias, unless its weight is a constant matrix");
    Factor w = transposed ? transposed_factor(e, factor(e, 1)) : factor(e, 1);
    HtpTensor y =
        multiply(e, e->result, shape_of(e->node->outputs[0]), (Factor){x, shape_of(a)}, w);
    return bias ? apply(e, "Add", e->result, IN(y, operand(e, 2)), NULL) : y;
}

/* The keys that each query may see, or nothing if it sees them all. */
static HtpTensor visible_keys(OnnxEmitter *e, int64_t queries, int64_t keys) {
    const rush_value *mask = e->node->inputs[3];
    HtpTensor given = mask && mask->dtype == RUSH_BOOL ? operand(e, 3) : ABSENT;
    if (!rush_attr_int(e->node, "causal"))
        return given;
    void *data;
    HtpTensor earlier = constant(e, PLAIN(RUSH_BOOL), (Shape){2, {queries, keys}}, &data);
    for (int64_t i = 0; data && i < queries * keys; i++)
        ((uint8_t *)data)[i] = i % keys <= i / keys;
    return given.name ? apply(e, "And", earlier.type, IN(given, earlier), NULL) : earlier;
}

/* Nothing has measured the scores, so quantized ones get 16 bits over the widest range that the
 * types of q and k allow. A step of this size moves a probability by at most 3%. */
#define COARSEST_SCORE_STEP (1.0 / 16)
/* A score that is this far below the others has no weight. */
#define HIDDEN_MARGIN 16

HtpTensor emit_attention(OnnxEmitter *e) {
    const rush_value *mask = e->node->inputs[3];
    const int64_t *queries = e->node->inputs[0]->shape, *keys = e->node->inputs[1]->shape;
    int64_t batch = queries[0], heads = queries[1], length = queries[2], width = queries[3];
    int64_t shared = heads / keys[1];
    double scale = rush_attr_real(e->node, "scale");
    HtpTensor q = operand(e, 0);
    Factor k = factor(e, 1), v = factor(e, 2);
    HtpTensor added = mask && mask->dtype != RUSH_BOOL ? operand(e, 3) : ABSENT;
    double bound = type_magnitude(q.type) * type_magnitude(k.x.type) * (double)width * fabs(scale);
    bound += added.name ? type_magnitude(added.type) : 0;
    HtpType scores = intermediate(e, -bound - HIDDEN_MARGIN, bound);
    if (scores.scale > COARSEST_SCORE_STEP)
        return refuse(e, "its scores may reach %.0f, which is too wide a range for 16 bits", bound);

    /* The heads that share their keys become one long head. */
    Shape long_queries = {4, {batch, keys[1], shared * length, width}};
    Shape long_scores = {4, {batch, keys[1], shared * length, keys[2]}};
    Shape long_result = {4, {batch, keys[1], shared * length, v.shape.sizes[3]}};
    double reach = type_magnitude(q.type) * fabs(scale);
    q = compute(e, "Mul", intermediate(e, -reach, reach), IN(q, scalar(e, scale)), NULL);
    q = shared > 1 ? reshape(e, q, long_queries) : q;
    HtpTensor x =
        multiply(e, scores, long_scores, (Factor){q, long_queries}, transposed_factor(e, k));
    if (shared > 1)
        x = reshape(e, x, (Shape){4, {batch, heads, length, keys[2]}});
    if (added.name)
        x = compute(e, "Add", scores, IN(x, added), NULL);
    HtpTensor visible = visible_keys(e, length, keys[2]);
    if (visible.name)
        x = apply(e, "Where", scores, IN(visible, x, scalar_as(e, scores, type_low(scores))), NULL);
    x = apply(e, "Softmax", intermediate(e, 0, 1), IN(x), ATTRIBUTES(INT("axis", 3)));
    if (mask && !added.name) /* a query that sees nothing gives zeros */
        x = apply(e, "Where", x.type, IN(visible, x, scalar_as(e, x.type, 0)), NULL);
    x = shared > 1 ? reshape(e, x, long_scores) : x;
    x = multiply(e, e->result, long_result, (Factor){x, long_scores}, v);
    return shared > 1 ? reshape(e, x, shape_of(e->node->outputs[0])) : x;
}
