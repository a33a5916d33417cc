/* 8-bit arithmetic with a constant maps each channel's 256 inputs to 256 results. A form is equal
 * to the node if it has the same table, and the reference kernels compute both. */
#include "ops/element.h"
#include "rewrite/forms.h"

#include <math.h>

enum { LEVELS = 256, LARGEST_WEIGHT = 127 };
/* A float32 bias holds any whole number of units below this. */
#define LARGEST_BIAS 0x1p22

typedef struct Affine {
    Builder b; /* of a graph that is only evaluated */
    const Node *node;
    Value *x;
    const Value *y;
    bool constant_first;
    int axis;      /* that the constant varies along, or -1 */
    int64_t count; /* of the constant's elements */
    const float *constants;
    const Value *inputs; /* [1, 1, LEVELS] */
    const Value *table;  /* [1, count, LEVELS] */
} Affine;

/* One channel of a depthwise convolution. */
typedef struct ChannelTap {
    int8_t weight;
    float scale, bias;
} ChannelTap;

static bool is_kind(const Node *node, const char *kind) {
    return node_is_kind(node, &op_binary, kind);
}

static bool is_byte(const Value *value) {
    return value->quant && !value->data && rush_dtype_size(value->dtype) == 1;
}

static bool applies(const Attempt *attempt) {
    const Node *node = attempt->node;
    bool either_side = is_kind(node, "add") || is_kind(node, "sub") || is_kind(node, "mul");
    if (attempt->variant > 0 || !(either_side || is_kind(node, "div")) ||
        !is_byte(node->outputs[0]))
        return false;
    return (is_byte(node->inputs[0]) && node->inputs[1]->data) ||
           (either_side && node->inputs[0]->data && is_byte(node->inputs[1]));
}

static Value *typed(Value *value, const Value *like) {
    value->dtype = like->dtype;
    value->quant = like->quant;
    return value;
}

static Value *evaluated(Builder *b, Value *value) {
    if (!b->status)
        b->status = node_fold(b->arena, value->producer);
    return value;
}

/* NULL, or why the node has no table. */
static const char *tabulate(Affine *a) {
    Builder *b = &a->b;
    a->constant_first = a->node->inputs[0]->data != NULL;
    a->x = a->node->inputs[a->constant_first];
    a->y = a->node->outputs[0];
    Value *constant = a->node->inputs[!a->constant_first];
    if (!SAME_SHAPE(a->x, a->y) || ELEMENTS(a->y) == 0)
        return "the constant changes the tensor's shape, or it is empty";
    a->count = ELEMENTS(constant);
    a->axis = -1;
    for (int axis = 0; axis < constant->rank; axis++)
        if (constant->shape[axis] > 1)
            a->axis = axis + a->x->rank - constant->rank;
    if (a->axis >= 0 && a->x->shape[a->axis] != a->count)
        return "the constant varies along more than one axis";

    uint8_t *levels = arena_data(b->arena, LEVELS);
    for (int i = 0; levels && i < LEVELS; i++)
        store_int(levels, a->x->dtype, i, dtype_min(a->x->dtype) + i);
    Value *inputs =
        typed(build_constant(b, a->x->dtype, (int64_t[]){1, 1, LEVELS}, 3, levels), a->x);
    a->inputs = inputs;
    a->constants = build_like(b, constant, &(Value){.dtype = RUSH_F32})->data;
    Value *column = build_constant(b, RUSH_F32, (int64_t[]){a->count, 1}, 2, a->constants);
    Value *results =
        build_binary(b, rush_attr_text(a->node, "kind"), a->constant_first ? column : inputs,
                     a->constant_first ? inputs : column);
    a->table = evaluated(b, typed(results, a->y));
    return NULL;
}

static const uint8_t *table_row(const Affine *a, int64_t channel) {
    return (const uint8_t *)a->table->data + channel * LEVELS;
}

static Value *try_form(Attempt *attempt, Value *(*form)(Attempt *, Affine *)) {
    if (!applies(attempt))
        return NULL;
    Arena arena = {0};
    Graph graph = {0};
    Affine a = {.b = {.arena = &arena, .graph = &graph}, .node = attempt->node};
    attempt->reason = tabulate(&a);
    Value *result = attempt->reason || a.b.status ? NULL : form(attempt, &a);
    builder_fail(attempt->builder, a.b.status);
    arena_release(&arena);
    return result;
}

static Value *reinterpret(Attempt *attempt, Affine *a) {
    bool same = a->x->dtype == a->y->dtype;
    for (int64_t channel = 0; same && channel < a->count; channel++)
        same = memcmp(table_row(a, channel), a->inputs->data, LEVELS) == 0;
    if (same)
        return typed(build(attempt->builder, &op_reinterpret, IN(a->x), NO_ATTRS), a->y);
    attempt->reason = "the result's integers are not the operand's";
    return NULL;
}

Value *as_reinterpret(Attempt *attempt) {
    return try_form(attempt, reinterpret);
}

Value *build_int8_weights(Builder *b, const int64_t *shape, int rank, int axis,
                          const int8_t *integers, const float *scales) {
    Quant quant = {.count = (size_t)shape[axis],
                   .scales = scales,
                   .zero_points = ARENA_NEW(b->arena, int32_t, shape[axis]),
                   .min = -LARGEST_WEIGHT,
                   .max = LARGEST_WEIGHT};
    quant.block[axis] = shape[axis] > 1;
    Value *weights = build_constant(b, RUSH_I8, shape, rank, integers);
    weights->quant = arena_copy(b->arena, &quant, sizeof quant);
    return weights->quant && quant.zero_points ? weights : builder_fail(b, out_of_memory());
}

/* `x` has its channels on axis 1, and one tap for each. */
static Value *build_depthwise(Builder *b, Value *x, const ChannelTap *taps, int64_t count,
                              const Value *y) {
    static const int64_t zeros[3], ones[3] = {1, 1, 1};
    int64_t channels = x->shape[1], shape[] = {channels, 1, 1, 1, 1};
    int8_t *weights = ARENA_NEW(b->arena, int8_t, channels);
    float *scales = ARENA_NEW(b->arena, float, channels);
    float *biases = ARENA_NEW(b->arena, float, channels);
    if (!weights || !scales || !biases)
        return builder_fail(b, out_of_memory());
    for (int64_t i = 0; i < channels; i++) {
        weights[i] = taps[i % count].weight;
        scales[i] = taps[i % count].scale;
        biases[i] = taps[i % count].bias;
    }
    Value *weight = build_int8_weights(b, shape, x->rank, 0, weights, scales);
    Value *bias = build_constant(b, RUSH_F32, shape, 1, biases);
    int axes = x->rank - 2;
    return typed(build(b, &op_conv, IN(x, weight, bias),
                       ATTRS(A_INTS("stride", ones, axes), A_INTS("dilation", ones, axes),
                             A_INTS("before", zeros, axes), A_INTS("after", zeros, axes),
                             A_INT("groups", channels))),
                 y);
}

static bool equal_on_backend(const Attempt *attempt, const Affine *a, int64_t channel,
                             ChannelTap tap, int64_t bias) {
    const Quant *in = a->x->quant, *out = a->y->quant;
    for (int i = 0; attempt->rescale && i < LEVELS; i++) {
        int64_t sum = tap.weight * (dtype_min(a->x->dtype) + i - in->zero_points[0]) + bias;
        int64_t q = attempt->rescale(sum, in->scales[0], tap.scale, out->scales[0]);
        if (q != (int32_t)q)
            return false;
        q += out->zero_points[0];
        q = q < out->min ? out->min : q > out->max ? out->max : q;
        if (q != load_int(table_row(a, channel), a->y->dtype, i))
            return false;
    }
    return true;
}

static bool equal_on_reference(Affine *a, int64_t channel, ChannelTap tap) {
    Arena arena = {0};
    Graph graph = {0};
    Builder b = {.arena = &arena, .graph = &graph};
    Value inputs = *a->inputs;
    const Value *results = evaluated(&b, build_depthwise(&b, &inputs, &tap, 1, a->y));
    bool equal = !b.status && memcmp(results->data, table_row(a, channel), LEVELS) == 0;
    builder_fail(&a->b, b.status);
    arena_release(&arena);
    return equal;
}

/* The bias is a whole number of units, and each weight has another unit, so each rounds the offset
 * in its own way. The largest weights have the finest. */
static bool find_tap(const Attempt *attempt, Affine *a, int64_t channel, ChannelTap *tap) {
    double c = a->constants[channel], slope = 1, offset = 0;
    if (is_kind(a->node, "mul") || is_kind(a->node, "div"))
        slope = is_kind(a->node, "mul") ? c : 1 / c;
    else if (is_kind(a->node, "sub") && a->constant_first)
        slope = -1, offset = c;
    else
        offset = is_kind(a->node, "sub") ? -c : c;
    for (int weight = LARGEST_WEIGHT; weight > 0 && !a->b.status; weight--) {
        tap->weight = (int8_t)(slope < 0 ? -weight : slope > 0 ? weight : 0);
        tap->scale = (float)((slope == 0 ? 1 : fabs(slope)) / weight);
        double unit = (double)a->x->quant->scales[0] * tap->scale, bias = rint(offset / unit);
        tap->bias = (float)(bias * unit);
        if (isnormal(tap->scale) && fabs(bias) < LARGEST_BIAS &&
            equal_on_backend(attempt, a, channel, *tap, (int64_t)bias) &&
            equal_on_reference(a, channel, *tap))
            return true;
    }
    return false;
}

static Value *depthwise(Attempt *attempt, Affine *a) {
    int added = a->x->rank < 3 ? 3 - a->x->rank : 0, axis = a->axis < 0 ? 1 : a->axis + added;
    if (a->x->rank > 5 || !SHAPE_KNOWN(a->x)) {
        attempt->reason = "the tensor has more than five axes, or a size that is not fixed";
        return NULL;
    }
    ChannelTap *taps = ARENA_NEW(a->b.arena, ChannelTap, a->count);
    if (!taps)
        return builder_fail(attempt->builder, out_of_memory());
    for (int64_t channel = 0; channel < a->count; channel++) {
        if (find_tap(attempt, a, channel, &taps[channel]))
            continue;
        attempt->reason = "no 8-bit weight gives the same integers for all 256 inputs";
        return NULL;
    }
    Builder *b = attempt->builder;
    Size shape[MAX_RANK] = {SIZE(1), SIZE(1), SIZE(1)};
    sizes_of(b, a->x, shape + added);
    Value *x = typed(build_reshape(b, a->x, shape, a->x->rank + added), a->x);
    x = typed(build_transpose(b, x, 1, axis), a->x);
    Value *y =
        typed(build_transpose(b, build_depthwise(b, x, taps, a->count, a->y), 1, axis), a->y);
    return typed(build_reshape(b, y, shape + added, a->y->rank), a->y);
}

Value *as_depthwise(Attempt *attempt) {
    return try_form(attempt, depthwise);
}
