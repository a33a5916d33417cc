/* The few steps of a backward pass that are operators in their own right in OpInfo. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

static Value *softmax_gradient(Call *c) {
    Builder *b = c->b;
    Value *y = arg_as(c, "output", working_dtype(c->dtype));
    Value *slopes = arg_as(c, "grad_output", y->dtype);
    unsigned axes = 1U << arg_axis(c, "dim", 0, y->rank);
    Value *mean = build_reduce(b, "sum", build_binary(b, "mul", slopes, y), axes, true);
    return build_convert(b, build_binary(b, "mul", y, build_binary(b, "sub", slopes, mean)),
                         c->dtype);
}

static Value *dropout_gradient(Call *c) {
    Builder *b = c->b;
    Value *slopes = arg_as(c, "grad_output", working_dtype(c->dtype));
    Value *kept = build_binary(b, "mul", slopes, arg_as(c, "mask", slopes->dtype));
    return build_convert(b, build_by(b, "mul", kept, arg_real(c, "scale", 1)), c->dtype);
}

static Value *planes(Builder *b, Value *x) {
    return build_flatten(b, x, x->rank - 2, x->rank - 1);
}

static Value *max_pool_gradient(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *slopes = planes(b, arg_as(c, "grad_output", c->dtype));
    Value *y =
        build(b, &op_scatter,
              IN(build_filled(b, planes(b, x), 0), planes(b, arg_tensor(c, "indices")), slopes),
              ATTRS(A_INT("axis", x->rank - 2), A_TEXT("kind", "sum")));
    return build_reshape_as(b, y, x);
}

const Converter gradients_converters[] = {
    {OPS("aten._softmax_backward_data.default"), softmax_gradient, "binary reduce"},
    {OPS("aten.native_dropout_backward.default"), dropout_gradient, "binary"},
    {OPS("aten.max_pool2d_with_indices_backward.default"), max_pool_gradient, "scatter"},
    {0},
};
