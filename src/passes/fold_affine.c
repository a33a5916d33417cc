#include "ops/element.h"
#include "passes/passes.h"

/* A product whose result only the node in hand reads, and what that node does to it. */
typedef struct Folding {
    Node *product;
    int axis; /* of its channels, in its result */
    int64_t channels;
    Value *constant;
    bool multiply; /* or else add */
} Folding;

/* Finite, and with one element for each channel or one for all. */
static bool is_per_channel(const Value *constant, const Folding *f) {
    int missing = f->product->outputs[0]->rank - constant->rank;
    for (int axis = 0; axis < constant->rank; axis++)
        if (constant->shape[axis] != 1 &&
            (axis + missing != f->axis || constant->shape[axis] != f->channels))
            return false;
    return missing >= 0 && is_finite_constant(constant);
}

/* A weight that several layers share would have to be stored once for each. */
static bool can_scale(const Node *node) {
    const Value *weight = node->inputs[1];
    return weight->data && !weight->quant && weight->use_count == 1 &&
           (node->op != &op_matmul || (weight->rank == 2 && rush_attr_int(node, "transpose_b")));
}

static bool has_bias_slot(const Value *value) {
    return value->producer && input_has(value->producer, 2, TRAIT_BIAS);
}

static bool find_folding(const Value *y, Folding *f) {
    Value *x = NULL;
    const Term *product = NAMED(&x, ANY_THAT(has_bias_slot, NULL));
    f->multiply = matches_in(y->dtype, y, PRODUCT_OF(product, CONSTANT(&f->constant)));
    if (!f->multiply && !matches_in(y->dtype, y, SUM_OF(product, CONSTANT(&f->constant))))
        return false;
    for (const Value *step = y; step != x;) { /* through the casts on either side */
        step = step->producer->inputs[step->producer->inputs[0] == f->constant];
        if (step->use_count != 1)
            return false;
    }
    f->product = x->producer;
    f->axis = f->product->op->flags & OP_CHANNELS_LAST ? 1 : x->rank - 1;
    f->channels = x->shape[f->axis];
    const Value *bias = f->product->inputs[2];
    return !x->quant && f->channels > 0 && (!bias || (bias->data && !bias->quant)) &&
           is_per_channel(f->constant, f) && (!f->multiply || can_scale(f->product));
}

static double of_channel(const Value *constant, int64_t channel) {
    return constant
               ? load_real(constant->data, constant->dtype, ELEMENTS(constant) > 1 ? channel : 0)
               : 0;
}

/* Weights are [channel, ...], or for conv_transpose [group, input, channel in group, ...]. A run is
 * the `length` of them that lie together and share a channel. */
static double factor_of_run(const Folding *f, int64_t run, int64_t *length) {
    const Value *weight = f->product->inputs[1];
    int leading = f->product->op == &op_conv_transpose ? 2 : 1;
    *length = shape_elements(weight->shape + leading, weight->rank - leading);
    if (leading == 1)
        return of_channel(f->constant, run);
    int64_t group = run / (shape_elements(weight->shape, 2) / rush_attr_int(f->product, "groups"));
    return of_channel(f->constant, group * weight->shape[1] + run % weight->shape[1]);
}

static double new_bias(const Folding *f, int64_t channel) {
    double bias = of_channel(f->product->inputs[2], channel);
    return f->multiply ? bias * of_channel(f->constant, channel)
                       : bias + of_channel(f->constant, channel);
}

/* A sum may cancel, and then an error of one 16-bit step in a weight can outweigh all the rest. */
static bool rounds_nothing(const Folding *f, Dtype dtype) {
    const Value *weight = f->product->inputs[1];
    for (int64_t run = 0, at = 0, length; f->multiply && at < ELEMENTS(weight); run++) {
        double factor = factor_of_run(f, run, &length);
        for (int64_t end = at + length; at < end; at++) {
            double scaled = load_real(weight->data, dtype, at) * factor;
            if (round_real(dtype, scaled) != scaled)
                return false;
        }
    }
    for (int64_t i = 0; i < f->channels; i++)
        if (round_real(dtype, new_bias(f, i)) != new_bias(f, i))
            return false;
    return true;
}

static Value *build_weight(Builder *b, const Folding *f, Dtype dtype) {
    Value *weight = f->product->inputs[1];
    if (!f->multiply)
        return weight->quant ? weight : build_like(b, weight, &(Value){.dtype = dtype});
    void *to = arena_data(b->arena, (size_t)ELEMENTS(weight) * rush_dtype_size(dtype));
    for (int64_t run = 0, at = 0, length; to && at < ELEMENTS(weight); run++, at += length) {
        double factor = factor_of_run(f, run, &length);
        if (weight->dtype == RUSH_F32) /* most weights are, and this loop is vectorized */
            for (int64_t i = at; i < at + length; i++)
                ((float *)to)[i] = ((const float *)weight->data)[i] * (float)factor;
        else
            for (int64_t i = at; i < at + length; i++)
                store_real(to, dtype, i, load_real(weight->data, weight->dtype, i) * factor);
    }
    arena_page_out(b->arena, weight->data, BYTES(weight));
    return build_constant(b, dtype, weight->shape, weight->rank, to);
}

static Value *build_bias(Builder *b, const Folding *f, Dtype dtype) {
    if (f->multiply && !f->product->inputs[2])
        return NULL;
    void *bias = arena_array(b->arena, (size_t)f->channels, rush_dtype_size(dtype));
    for (int64_t i = 0; bias && i < f->channels; i++)
        store_real(bias, dtype, i, new_bias(f, i));
    return build_constant(b, dtype, &f->channels, 1, bias);
}

bool fold_affine(Rewriter *r, Node *node) {
    Value *y = node->output_count == 1 ? node->outputs[0] : NULL;
    Folding f = {0};
    if (!y || !dtype_is_float(y->dtype) || !find_folding(y, &f))
        return true;
    Builder *b = &r->builder;
    Node *product = f.product;
    Value *x = product->outputs[0];
    if (!dtype_is_half(x->dtype) || rounds_nothing(&f, x->dtype)) {
        set_operand(&product->inputs[1], build_weight(b, &f, x->dtype));
        set_operand(&product->inputs[2], build_bias(b, &f, x->dtype));
        /* A cast between them dies with the node, and must not hold back the next folding. */
        x->use_count -= node->inputs[0] != x && node->inputs[node->input_count - 1] != x;
    } else if (!widens_weights(r->user) && will_be_widened(r, product)) {
        /* Its weights will be float32 anyway. */
        Value *input = build_convert(b, product->inputs[0], RUSH_F32);
        Value *weight = build_weight(b, &f, RUSH_F32);
        b->origin = product->origin;
        x = build_again(b, product, IN(input, weight, build_bias(b, &f, RUSH_F32)));
    } else {
        return true;
    }
    return replace(r, y, build_convert(b, x, y->dtype));
}
