/* The few steps of a backward pass that are operators in their own right in OpInfo. */
#include "import/graph/converter.h"

static Value *softmax_gradient(Call *c) {
    Builder *b = c->b;
    Value *y = arg_working(c, "output");
    Value *slopes = arg_as(c, "grad_output", y->dtype);
    unsigned axes = 1U << arg_axis(c, "dim", 0, y->rank);
    Value *mean = build_reduce(b, "sum", build_mul(b, slopes, y), axes, true);
    return as_result(c, build_mul(b, y, build_sub(b, slopes, mean)));
}

static Value *dropout_gradient(Call *c) {
    Builder *b = c->b;
    Value *slopes = arg_working(c, "grad_output");
    Value *kept = build_mul(b, slopes, arg_as(c, "mask", slopes->dtype));
    return as_result(c, build_by(b, "mul", kept, arg_real(c, "scale", 1)));
}

static Value *planes(Builder *b, Value *x) {
    return build_flatten(b, x, x->rank - 2, x->rank - 1);
}

static Value *max_pool_gradient(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *slopes = planes(b, arg_operand(c, "grad_output"));
    Value *zeros = build_filled(b, planes(b, x), 0);
    Value *y =
        build_scatter(b, "sum", zeros, x->rank - 2, planes(b, arg_tensor(c, "indices")), slopes);
    return build_reshape_as(b, y, x);
}

const Converter gradients_converters[] = {
    {OPS("aten._softmax_backward_data.default"), softmax_gradient, "binary reduce"},
    {OPS("aten.native_dropout_backward.default"), dropout_gradient, "binary"},
    {OPS("aten.max_pool2d_with_indices_backward.default"), max_pool_gradient, "scatter"},
    {0},
};
