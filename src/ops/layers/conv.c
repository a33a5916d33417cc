/* conv and conv_transpose. */
#include "ops/layers/sliding.h"

static Status check_conv(const Node *node, bool transposed, Value *out) {
    const Value *x = node->inputs[0], *weight = node->inputs[1];
    int64_t groups = rush_attr_int(node, "groups");
    TRY(check_operands(node, 0, 3, NUMBERS));
    TRY(check_image(x));
    TRY(check_list(node, "stride", 1));
    TRY(check_list(node, "dilation", 1));
    TRY(check_list(node, "before", 0));
    TRY(check_list(node, "after", transposed ? INT32_MIN : 0));
    REQUIRE(groups > 0 && groups <= INT32_MAX, "there cannot be %" PRId64 " groups", groups);
    bool fits = weight->rank == x->rank;
    for (int axis = 2; fits && axis < x->rank; axis++)
        fits = weight->shape[axis] != 0 && weight->shape[axis] <= INT32_MAX;
    int64_t whole = weight->shape[0];
    int64_t grouped = shape_elements((int64_t[]){weight->shape[1], groups}, 2);
    REQUIRE(fits && (whole == UNKNOWN || whole % groups == 0) &&
                sizes_agree(x->shape[1], transposed ? whole : grouped),
            "a weight of %s in %" PRId64 " groups does not fit %s", SHAPE_TEXT(weight), groups,
            SHAPE_TEXT(x));
    set_type_of(out, x);
    out->shape[1] = transposed ? grouped : whole;
    return check_shape(node->inputs[2], "bias", &out->shape[1], 1);
}

static Status conv_infer(const Node *node, Value *out) {
    TRY(check_conv(node, false, out));
    Window w = window_between(node, node->inputs[0]->shape, out->shape);
    return count_steps(&w, false, out->shape + 2);
}

/* A double cannot hold these sums, which wrap around. Each product links one step of the window
 * with one of its taps, and a transposed convolution adds it in the other direction. */
static Status convolve_integers(const Node *node, const Evaluation *e, bool transposed) {
    const Tensor *x = e->in[0], *weight = e->in[1], *bias = e->in[2], *y = e->out[0];
    const Tensor *covered = transposed ? y : x, *stepped = transposed ? x : y;
    Window w = window_between(node, covered->shape, stepped->shape);
    Lines image = lines_along(covered, 1), steps = lines_along(stepped, 1), to = lines_along(y, 1);
    int64_t area = shape_elements(w.kernel, w.rank), depth = weight->shape[1];
    int64_t in_group = steps.length / rush_attr_int(node, "groups");
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    uint64_t *sums = ARENA_NEW(e->arena, uint64_t, ELEMENTS(y));
    if (!taps || !sums)
        return out_of_memory();
    for (int64_t step = 0; step < steps.inner; step++) {
        find_taps(&w, step, taps);
        for (int64_t plane = 0; plane < steps.outer * steps.length; plane++) {
            for (int64_t i = 0; i < depth * area; i++) {
                if (taps[i % area] < 0)
                    continue;
                int64_t at = plane * steps.inner + step;
                int64_t tap = (plane / in_group * depth + i / area) * image.inner + taps[i % area];
                sums[transposed ? tap : at] +=
                    (uint64_t)get_int(x, transposed ? at : tap) *
                    (uint64_t)get_int(weight, plane % steps.length * depth * area + i);
            }
        }
    }
    for (int64_t i = 0, count = ELEMENTS(y); i < count; i++)
        put_int(y, i, (int64_t)(sums[i] + (bias ? get_int(bias, i / to.inner % to.length) : 0)));
    return NULL;
}

static Status conv_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *bias = e->in[2], *y = e->out[0];
    if (!dtype_is_float(y->dtype))
        return convolve_integers(node, e, false);
    Window w = window_between(node, x->shape, y->shape);
    int64_t groups = rush_attr_int(node, "groups"), area = shape_elements(w.kernel, w.rank);
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    int64_t channels = from.length / groups, filters = to.length / groups, depth = channels * area;
    double *weight = widen(e->arena, e->in[1]), *patch = ARENA_NEW(e->arena, double, depth);
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    if (!weight || !patch || !taps)
        return out_of_memory();
    for (int64_t step = 0; step < to.inner; step++) {
        find_taps(&w, step, taps);
        /* The groups of every image, one after another. */
        for (int64_t group = 0; group < to.outer * groups; group++) {
            for (int64_t c = 0; c < channels; c++)
                for (int64_t i = 0, plane = (group * channels + c) * from.inner; i < area; i++)
                    patch[c * area + i] = taps[i] < 0 ? 0 : get_real(x, plane + taps[i]);
            for (int64_t f = 0, filter = group % groups * filters; f < filters; f++, filter++)
                put_real(y, (group * filters + f) * to.inner + step,
                         dot_product(patch, weight + filter * depth, depth) +
                             (bias ? get_real(bias, filter) : 0));
        }
    }
    return NULL;
}

static const AttrSpec conv_attrs[] = {{"stride", ATTR_INTS}, {"dilation", ATTR_INTS},
                                      {"before", ATTR_INTS}, {"after", ATTR_INTS},
                                      {"groups", ATTR_INT},  {0}};

/* Each element on the side that steps meets one slice of the weights. */
static double conv_multiplies(const Node *node) {
    const Value *weights = node->inputs[1];
    return (double)ELEMENTS(node->op == &op_conv ? node->outputs[0] : node->inputs[0]) *
           (double)shape_elements(weights->shape + 1, weights->rank - 1);
}

const Op op_conv = {
    .name = "conv",
    .flags = OP_HEAVY | OP_CHANNELS_LAST,
    ARITY(3, 1),
    .optional_inputs = 1 << 2,
    .attrs = conv_attrs,
    .traits = TRAITS({TRAIT_WEIGHT, .inputs = 1 << 1}, {TRAIT_BIAS, .inputs = 1 << 2}),
    .infer = conv_infer,
    .reference = conv_reference,
    .multiplies = conv_multiplies,
};

static Status conv_transpose_infer(const Node *node, Value *out) {
    TRY(check_conv(node, true, out));
    Window w = window_between(node, out->shape, node->inputs[0]->shape);
    for (int axis = 0; axis < w.rank; axis++) {
        int64_t *size = &out->shape[axis + 2];
        *size = UNKNOWN;
        if (w.steps[axis] == UNKNOWN || w.kernel[axis] == UNKNOWN)
            continue;
        REQUIRE(w.steps[axis] <= MAX_ELEMENTS / w.stride[axis], "the result is too large");
        *size = (w.steps[axis] - 1) * w.stride[axis] + window_span(&w, axis) - w.before[axis] -
                w.after[axis];
        REQUIRE(*size >= 0, "the padding is larger than the result");
    }
    return NULL;
}

static Status conv_transpose_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *bias = e->in[2], *y = e->out[0];
    if (!dtype_is_float(y->dtype))
        return convolve_integers(node, e, true);
    Window w = window_between(node, y->shape, x->shape);
    int64_t groups = rush_attr_int(node, "groups"), area = shape_elements(w.kernel, w.rank);
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    int64_t channels = from.length / groups, filters = to.length / groups;
    double *weight = widen(e->arena, e->in[1]), *sums = ARENA_NEW(e->arena, double, ELEMENTS(y));
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    if (!weight || !sums || !taps)
        return out_of_memory();
    for (int64_t step = 0; step < from.inner; step++) {
        find_taps(&w, step, taps);
        for (int64_t plane = 0; plane < from.outer * from.length; plane++) {
            double value = get_real(x, plane * from.inner + step);
            const double *filter = weight + plane % from.length * filters * area;
            double *sum = sums + plane / channels * filters * to.inner;
            for (int64_t f = 0; f < filters; f++)
                for (int64_t i = 0; i < area; i++)
                    if (taps[i] >= 0)
                        sum[f * to.inner + taps[i]] += value * filter[f * area + i];
        }
    }
    for (int64_t i = 0, count = ELEMENTS(y); i < count; i++)
        put_real(y, i, sums[i] + (bias ? get_real(bias, i / to.inner % to.length) : 0));
    return NULL;
}

const Op op_conv_transpose = {
    .name = "conv_transpose",
    .flags = OP_HEAVY | OP_CHANNELS_LAST,
    ARITY(3, 1),
    .optional_inputs = 1 << 2,
    .attrs = conv_attrs,
    .traits = TRAITS({TRAIT_WEIGHT, .inputs = 1 << 1}, {TRAIT_BIAS, .inputs = 1 << 2}),
    .infer = conv_transpose_infer,
    .reference = conv_transpose_reference,
    .multiplies = conv_multiplies,
};
