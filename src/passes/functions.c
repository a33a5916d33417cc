/* Finds activations and RMS normalization where a model, or run_decompositions(), spells them out.
 * As one node each, backends can fuse them into what comes before. */
#include "ops/element.h"
#include "passes/passes.h"

#define HALF_X_TIMES_1_PLUS(y) PRODUCT_OF(PRODUCT_OF(x, NUMBER(0.5)), SUM_OF(y, NUMBER(1)))

static Value *recover_activation(Builder *b, const Value *y) {
    Value *argument = NULL;
    const Term *x = ANY(&argument);
    const Term *rising = NODE(clamp, SUM_OF(x, NUMBER(3)), NUMBER(0), NULL);
    const Term *ramp = NODE(clamp, rising, NULL, NUMBER(6));
    const Term *error_function = UNARY("erf", BINARY("div", x, NUMBER(M_SQRT2)));
    const Term *cubic = SUM_OF(x, PRODUCT_OF(PRODUCT_OF(PRODUCT_OF(x, x), x), NUMBER(0.044715)));
    const Term *tangent = UNARY("tanh", PRODUCT_OF(cubic, NUMBER(M_2_SQRTPI * M_SQRT1_2)));
    const struct {
        const char *kind;
        const Term *term;
    } activations[] = {
        {"silu", PRODUCT_OF(x, UNARY("sigmoid", x))},
        {"hardsigmoid", BINARY("div", ramp, NUMBER(6))},
        {"hardswish", BINARY("div", PRODUCT_OF(x, ramp), NUMBER(6))},
        {"gelu", HALF_X_TIMES_1_PLUS(error_function)},
        {"gelu_tanh", HALF_X_TIMES_1_PLUS(tangent)},
    };
    for (size_t i = 0; i < COUNT_OF(activations); i++)
        if (matches_in(y->dtype, y, activations[i].term))
            return argument->dtype == y->dtype ? build_unary(b, activations[i].kind, argument)
                                               : NULL;
    return NULL;
}

static bool is_over_last_axis(const Value *mean) {
    const Attr *axes = rush_attr_find(mean->producer, "axes");
    return axes->count == 1 && axes->ints[0] == mean->rank - 1 &&
           rush_attr_int(mean->producer, "keepdim");
}

/* Squares in float16 overflow from 256 on, and then PyTorch's answer is zeros. So there only a
 * normalization that the model does in float32 is recovered. */
static Value *recover_rms_norm(Builder *b, const Value *y) {
    Value *x = NULL, *epsilon = NULL;
    const Term *mean = WHERE(is_over_last_axis, KIND(reduce, "mean", PRODUCT_OF(ANY(&x), ANY(&x))));
    const Term *norm = PRODUCT_OF(ANY(&x), UNARY("rsqrt", SUM_OF(mean, CONSTANT(&epsilon))));
    if (y->dtype == RUSH_F16 || !matches_in(y->dtype, y, norm) || x->dtype != y->dtype ||
        epsilon->rank > 0)
        return NULL;
    return build(b, &op_layer_norm, IN(x, NULL, NULL),
                 ATTRS(A_INT("axis", y->rank - 1), A_INT("rms", 1),
                       A_REAL("epsilon", load_real(epsilon->data, epsilon->dtype, 0))));
}

/* A multiplication by one factor for each feature, after a layer_norm that has none. */
static Value *recover_norm_weight(Builder *b, const Value *y) {
    Value *x = NULL, *norm = NULL, *weight = NULL;
    const Term *plain = NAMED(&norm, NODE(layer_norm, ANY(&x), NULL, NULL));
    if (!matches_in(y->dtype, y, PRODUCT_OF(plain, CONSTANT(&weight))) || norm->use_count != 1 ||
        x->dtype != y->dtype || weight->dtype != y->dtype || weight->rank != 1 ||
        rush_attr_int(norm->producer, "axis") != x->rank - 1 ||
        weight->shape[0] != x->shape[x->rank - 1])
        return NULL;
    return build_again(b, norm->producer, IN(x, weight, NULL));
}

bool recover_functions(Rewriter *r, Node *node) {
    Value *y = node->output_count == 1 ? node->outputs[0] : NULL;
    if (!y || !dtype_is_float(y->dtype))
        return true;
    Value *function = recover_activation(&r->builder, y);
    function = function ? function : recover_rms_norm(&r->builder, y);
    function = function ? function : recover_norm_weight(&r->builder, y);
    return !function || replace(r, y, function);
}
