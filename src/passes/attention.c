#include "ops/element.h"
#include "passes/passes.h"

#include <float.h>
#include <math.h>

/* The number that every element of a constant is, or NaN. */
static double uniform_number(const Value *value) {
    value = produced_by(value, &op_expand) ? value->producer->inputs[0] : value;
    if (!value->data || !dtype_is_float(value->dtype) || ELEMENTS(value) < 1)
        return NAN;
    double first = load_real(value->data, value->dtype, 0);
    for (int64_t i = 1, count = ELEMENTS(value); i < count; i++)
        if (load_real(value->data, value->dtype, i) != first)
            return NAN;
    return first;
}

static bool is_zeros(const Value *value) {
    return uniform_number(value) == 0;
}

static bool is_minus_infinity(const Value *value) {
    return uniform_number(value) == -INFINITY;
}

static bool is_factor(const Value *value) {
    return value->rank == 0 && isfinite(uniform_number(value)) &&
           fabs(uniform_number(value)) >= FLT_MIN;
}

/* What is left of `value` without the scalar factors that go into `scale`. */
static Value *unscaled(Value *value, double *scale) {
    for (;;) {
        Value *rest = NULL, *factor = NULL;
        if (matches(value, BINARY("mul", ANY(&rest), ANY_THAT(is_factor, &factor))))
            *scale *= uniform_number(factor);
        else if (matches(value, BINARY("div", ANY(&rest), ANY_THAT(is_factor, &factor))))
            *scale /= uniform_number(factor);
        else
            return value;
        value = rest;
    }
}

static bool is_over_keys(const Value *value) {
    const Node *node = value->producer;
    const Attr *axes = rush_attr_find(node, node->op == &op_softmax ? "axis" : "axes");
    return value->rank == 4 && axes->count == 1 && axes->ints[0] == 3 &&
           !(node->op == &op_softmax && rush_attr_int(node, "log"));
}

/* An added mask of 0 and -inf says no more than its condition, from which backends can skip work.
 */
static Value *plainest_mask(Value *mask) {
    Value *visible = NULL;
    const Term *hiding =
        NODE(select, ANY(&visible), ANY_THAT(is_zeros, NULL), ANY_THAT(is_minus_infinity, NULL));
    return matches(mask, hiding) ? visible : mask;
}

/* Matmuls broadcast their batch axes, and attention does not. */
static bool same_batch(Value *a, Value *b) {
    return a->rank == 4 && b->rank == 4 && same_size(a, 0, b, 0) && same_size(a, 1, b, 1);
}

static bool only_broadcasts(const Value *mask, const Value *q, const Value *v) {
    int missing = 4 - mask->rank;
    for (int axis = missing; missing >= 0 && axis < 4; axis++) {
        int64_t size = mask->shape[axis - missing], full = axis < 3 ? q->shape[axis] : v->shape[2];
        if (size != 1 && full == 1)
            return false;
    }
    return missing >= 0;
}

/* The scores that these weights are the softmax of, or NULL. PyTorch may guard that, to give zeros
 * for a row whose scores are all -inf. */
static Value *scores_of(const Value *weights, bool *guarded) {
    Value *scores = NULL;
    const Term *softmax = WHERE(is_over_keys, NODE(softmax, ANY(&scores)));
    const Term *visible =
        UNARY("not", BINARY("eq", ANY(&scores), ANY_THAT(is_minus_infinity, NULL)));
    const Term *any =
        WHERE(is_over_keys, EITHER(KIND(reduce, "max", visible), KIND(reduce, "sum", visible)));
    const Term *guard = NODE(select, UNARY("not", any), ANY_THAT(is_zeros, NULL), softmax);
    *guarded = matches_in(weights->dtype, weights, guard);
    return *guarded || matches_in(weights->dtype, weights, softmax) ? scores : NULL;
}

/* The pattern ends in the matmul by the values. */
bool recover_attention(Rewriter *r, Node *node) {
    if (node->op != &op_matmul || node->inputs[2] || node->inputs[0]->use_count != 1)
        return true;
    bool guarded;
    Value *scores = scores_of(node->inputs[0], &guarded), *v = node->inputs[1];
    Value *unmasked = NULL, *mask = NULL, *product = NULL, *q = NULL, *k = NULL;
    /* Attention does not round its scores. Where PyTorch rounds them to 16 bits, large ones move by
     * enough to change its answer. */
    if (!scores || dtype_is_half(scores->dtype))
        return true;
    if (!matches(scores, BINARY("add", ANY(&unmasked), ANY(&mask))))
        unmasked = scores;
    double scale = 1;
    const Term *q_by_k = NAMED(&product, NODE(matmul, ANY(&q), ANY(&k), NULL));
    if (!matches(unscaled(unmasked, &scale), q_by_k) || product->use_count != 1)
        return true;
    q = unscaled(q, &scale);
    k = unscaled(k, &scale);
    if (!same_batch(q, k) || !same_batch(q, v) || (mask && !only_broadcasts(mask, q, v)))
        return true;
    /* Without the guard, a row that is masked whole gives NaN, and attention would give zeros. */
    if (mask && !guarded && !is_finite_constant(mask))
        return true;

    Builder *b = &r->builder;
    if (!rush_attr_int(product->producer, "transpose_b"))
        k = build_transpose(b, k, 2, 3);
    if (rush_attr_int(node, "transpose_b"))
        v = build_transpose(b, v, 2, 3);
    Value *y =
        build(b, &op_attention, IN(q, k, build_convert(b, v, scores->dtype), plainest_mask(mask)),
              ATTRS(A_REAL("scale", scale)));
    return replace(r, node->outputs[0], build_convert(b, y, node->outputs[0]->dtype));
}

/* A value whose heads each repeat those of another: [b, h, 1, n, d] expanded, then merged. */
static Value *distinct_heads(Value *value) {
    Value *single = NULL, *repeated = NULL;
    if (!matches(value, NODE(reshape, NAMED(&repeated, NODE(expand, ANY(&single))))) ||
        single->rank != 5 || repeated->rank != 5)
        return NULL;
    bool fits = single->shape[2] == 1 && single->shape[1] > 0 &&
                value->shape[1] == single->shape[1] * repeated->shape[2];
    static const int axes[] = {0, 3, 4};
    for (size_t i = 0; fits && i < COUNT_OF(axes); i++)
        fits = same_size(single, axes[i], value, axes[i] ? axes[i] - 1 : 0);
    return fits && single->shape[1] == repeated->shape[1] && !single->quant ? single : NULL;
}

bool share_heads(Rewriter *r, Node *node) {
    if (node->op != &op_attention)
        return true;
    Value *keys = distinct_heads(node->inputs[1]), *values = distinct_heads(node->inputs[2]);
    if (keys && values && keys->shape[1] == values->shape[1]) {
        set_operand(&node->inputs[1], build_squeeze(&r->builder, keys, 2));
        set_operand(&node->inputs[2], build_squeeze(&r->builder, values, 2));
    }
    return true;
}
