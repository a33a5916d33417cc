/* Matrix products. Operands take the result's dtype, which is how autocast narrows them. */
#include "import/formulas/arithmetic.h"
#include "import/formulas/float8.h"
#include "import/graph/registry.h"

static Value *operand(Call *c, const char *name) {
    return arg_as(c, name, c->dtype);
}

/* As torch.matmul. */
static Value *multiply(Builder *b, Value *x, Value *y, Value *bias) {
    bool x_is_vector = x->rank == 1, y_is_vector = y->rank == 1;
    x = x_is_vector ? build_unsqueeze(b, x, 0) : x;
    y = y_is_vector ? build_unsqueeze(b, y, 0) : y;
    Value *product = build(b, &op_matmul, IN(x, y, bias), ATTRS(A_INT("transpose_b", y_is_vector)));
    product = x_is_vector ? build_squeeze(b, product, product->rank - 2) : product;
    return y_is_vector ? build_squeeze(b, product, product->rank - 1) : product;
}

static Value *matmul(Call *c) {
    return multiply(c->b, operand(c, "0"), operand(c, "1"), NULL);
}

static Value *conjugate_dot(Call *c) {
    return multiply(c->b, build_conjugate(c->b, operand(c, "0")), operand(c, "1"), NULL);
}

/* True if `addend` has one element for each column of a product. */
static bool is_bias(const Value *addend, int64_t columns) {
    return addend->rank == 1 && addend->shape[0] == columns && columns != UNKNOWN;
}

static Value *linear(Call *c) {
    Builder *b = c->b;
    Value *x = operand(c, "input"), *weight = operand(c, "weight"), *y;
    Value *addend = arg_optional(c, "bias", c->dtype);
    Value *bias = addend && weight->rank == 2 && is_bias(addend, weight->shape[0]) ? addend : NULL;
    if (weight->rank == 1)
        y = multiply(b, x, weight, NULL);
    else if (x->rank == 1)
        y = build_squeeze(b, build_linear(b, build_unsqueeze(b, x, 0), weight, bias), 0);
    else
        y = build_linear(b, x, weight, bias);
    return addend && !bias ? build_binary(b, "add", y, addend) : y;
}

static bool is_one(Call *c, const char *factor) {
    return !arg_given(c, factor) || arg_equals(c, factor, 1);
}

static Value *scaled(Call *c, Value *x, const char *factor) {
    if (is_one(c, factor))
        return x;
    return build_binary(c->b, "mul", x, arg_as(c, factor, x->dtype));
}

/* PyTorch adds to a 16-bit product before it rounds it. */
static Value *wide_operand(Call *c, const char *name) {
    return build_convert(c->b, operand(c, name), working_dtype(c->dtype));
}

/* beta * self + alpha * product. With a beta of 0, not even a NaN of `self` is read. */
static Value *accumulate(Call *c, Value *product) {
    product = scaled(c, product, "alpha");
    if (!arg_equals(c, "beta", 0))
        product = build_binary(c->b, "add", product, scaled(c, wide_operand(c, "self"), "beta"));
    return build_convert(c->b, product, c->dtype);
}

static Value *add_product(Call *c) {
    Value *addend = operand(c, "self"), *x = operand(c, "1"), *y = operand(c, "2");
    if (y->rank >= 2 && is_bias(addend, y->shape[y->rank - 1]) && is_one(c, "alpha") &&
        is_one(c, "beta"))
        return multiply(c->b, x, y, addend);
    return accumulate(c, multiply(c->b, wide_operand(c, "1"), wide_operand(c, "2"), NULL));
}

static Value *add_summed_products(Call *c) {
    Value *products = multiply(c->b, wide_operand(c, "1"), wide_operand(c, "2"), NULL);
    return accumulate(c, build_reduce_span(c->b, "sum", products, 0, 0, false));
}

static Value *outer_product(Builder *b, Value *x, Value *y) {
    return build_binary(b, x->dtype == RUSH_BOOL ? "and" : "mul", build_unsqueeze(b, x, 1), y);
}

static Value *outer(Call *c) {
    return outer_product(c->b, operand(c, "0"), operand(c, "1"));
}

static Value *add_outer(Call *c) {
    return accumulate(c, outer_product(c->b, wide_operand(c, "1"), wide_operand(c, "2")));
}

/* One float32 for the whole operand, or one for each of its lines along `axis`. */
static Value *operand_scale(Call *c, const char *name, int axis) {
    Inputs list = arg_tensors(c, name);
    Value *scale = list.count == 1 ? list.values[0] : NULL;
    if (!scale || scale->dtype != RUSH_F32 ||
        (ELEMENTS(scale) != 1 && (scale->rank != 2 || scale->shape[axis] != 1)))
        return refuse(c, "only float32 scales for a whole matrix, or for its rows or columns, are "
                         "supported");
    return scale;
}

/* Of float8 operands, computed in float32. */
static Value *scaled_product(Call *c) {
    Builder *b = c->b;
    require(c, !arg_given(c, "scale_result") && arg_ints(c, "contraction_dim").count == 0,
            "`scale_result` and `contraction_dim` are not supported");
    Value *x = arg_as(c, "self", RUSH_F32), *y = arg_as(c, "mat2", RUSH_F32);
    y = build_binary(b, "mul", multiply(b, x, y, NULL), operand_scale(c, "scale_a", 1));
    y = build_binary(b, "mul", y, operand_scale(c, "scale_b", 0));
    Value *bias = arg_optional(c, "bias", RUSH_F32);
    return as_result_dtype(c, bias ? build_binary(b, "add", y, bias) : y);
}

const Converter product_converters[] = {
    {OPS("aten.matmul.default", "aten.linalg_matmul.default", "aten.mm.default", "aten.bmm.default",
         "aten.mv.default", "aten.dot.default", "aten._int_mm.default", "aten._sparse_mm.default"),
     matmul, "matmul"},
    {OPS("aten.vdot.default"), conjugate_dot, "matmul"},
    {OPS("aten.linear.default"), linear, "matmul"},
    {OPS("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default",
         "aten._sparse_addmm.default"),
     add_product, "matmul binary"},
    {OPS("aten.addbmm.default"), add_summed_products, "matmul reduce binary"},
    {OPS("aten._scaled_mm.default", "aten._scaled_mm_v2.default"), scaled_product,
     "index matmul binary"},
    {OPS("aten.outer.default", "aten.ger.default"), outer, "binary"},
    {OPS("aten.addr.default"), add_outer, "binary"},
    {0},
};
