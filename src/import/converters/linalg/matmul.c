/* Matrix products. Operands take the result's dtype, which is how autocast narrows them. */
#include "import/formulas/float8.h"
#include "import/graph/converter.h"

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
    return multiply(c->b, arg_operand(c, "0"), arg_operand(c, "1"), NULL);
}

static Value *conjugate_dot(Call *c) {
    return multiply(c->b, build_conjugate(c->b, arg_operand(c, "0")), arg_operand(c, "1"), NULL);
}

/* True if `addend` has one element for each column of a product. */
static bool is_bias(const Value *addend, int64_t columns) {
    return addend->rank == 1 && addend->shape[0] == columns && columns != UNKNOWN;
}

static Value *linear(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "input"), *weight = arg_operand(c, "weight"), *y;
    Value *addend = arg_optional(c, "bias", c->dtype);
    Value *bias = addend && weight->rank == 2 && is_bias(addend, weight->shape[0]) ? addend : NULL;
    if (weight->rank == 1)
        y = multiply(b, x, weight, NULL);
    else if (x->rank == 1)
        y = build_squeeze(b, build_linear(b, build_unsqueeze(b, x, 0), weight, bias), 0);
    else
        y = build_linear(b, x, weight, bias);
    return addend && !bias ? build_add(b, y, addend) : y;
}

static Value *scaled(Call *c, Value *x, const char *factor) {
    return arg_differs(c, factor, 1) ? build_mul(c->b, x, arg_as(c, factor, x->dtype)) : x;
}

/* PyTorch adds to a 16-bit product before it rounds it. */
static Value *wide_operand(Call *c, const char *name) {
    return build_convert(c->b, arg_operand(c, name), working_dtype(c->dtype));
}

/* beta * self + alpha * product. With a beta of 0, not even a NaN of `self` is read. */
static Value *accumulate(Call *c, Value *product) {
    product = scaled(c, product, "alpha");
    if (!arg_equals(c, "beta", 0))
        product = build_add(c->b, product, scaled(c, wide_operand(c, "self"), "beta"));
    return as_result(c, product);
}

static Value *add_product(Call *c) {
    Value *addend = arg_operand(c, "self"), *x = arg_operand(c, "1"), *y = arg_operand(c, "2");
    if (y->rank >= 2 && is_bias(addend, y->shape[y->rank - 1]) && !arg_differs(c, "alpha", 1) &&
        !arg_differs(c, "beta", 1))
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
    return outer_product(c->b, arg_operand(c, "0"), arg_operand(c, "1"));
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
    y = build_mul(b, multiply(b, x, y, NULL), operand_scale(c, "scale_a", 1));
    y = build_mul(b, y, operand_scale(c, "scale_b", 0));
    Value *bias = arg_optional(c, "bias", RUSH_F32);
    y = bias ? build_add(b, y, bias) : y;
    const Float8 *format = c->result_count ? float8_of(result_meta(c, 0)) : NULL;
    return format ? float8_encode(b, format, y) : as_result(c, y);
}

/* The rows of `x` up to each offset, times that group's matrix. Rows after the last give zeros. */
static Value *grouped_product(Call *c) {
    enum { MAX_GROUPS = 4096 };
    Builder *b = c->b;
    Value *x = arg_operand(c, "0"), *matrices = arg_operand(c, "1");
    int64_t count = matrices->shape[0];
    if (!require(c,
                 x->rank == 2 && matrices->rank == 3 && !arg_given(c, "bias") && count > 0 &&
                     count <= MAX_GROUPS,
                 "only groups of rows are supported, without a bias, and at most %d", MAX_GROUPS))
        return x;
    Size *ends = builder_array(b, count, sizeof *ends);
    Value **parts = builder_array(b, count, sizeof *parts);
    if (b->status)
        return x;
    /* Every offset is read before any product, so that the products can be planned together. */
    Value *offsets = arg_as(c, "offs", RUSH_I64);
    for (int64_t i = 0; i < count; i++)
        parts[i] = build_pick(b, offsets, 0, SIZE(i));
    for (int64_t i = 0; i < count; i++)
        ends[i + 1].value = build(b, &op_item, IN(parts[i]), NO_ATTRS);
    matrices = build_transpose(b, matrices, 1, 2);
    for (int64_t i = 0; i < count; i++)
        parts[i] = build_linear(b, build_span(b, x, 0, ends[i], ends[i + 1]),
                                build_pick(b, matrices, 0, SIZE(i)), NULL);
    return build_pad_axis(b, build_concat(b, (Inputs){parts, (size_t)count}, 0), 0, SIZE(0),
                          size_sub(b, size_of(b, x, 0), ends[count]));
}

const Converter matmul_converters[] = {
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
    {OPS("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default"), grouped_product,
     "matmul concat"},
    {0},
};
