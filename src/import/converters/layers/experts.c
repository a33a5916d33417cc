/* What mixtures of experts use: counting tokens, and a product for each group of them. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

/* With equal bounds, the range is that of the data, or one to each side of a single value. */
static Value *histogram(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(dtype_is_float(c->dtype) ? c->dtype : RUSH_F64);
    Value *x = build_vector(b, arg_as(c, "self", dtype));
    Value *low = arg_scalar(c, "min", dtype, 0), *high = arg_scalar(c, "max", dtype, 0);
    if (arg_real(c, "min", 0) == arg_real(c, "max", 0) && ELEMENTS(x) != 0) {
        low = build_reduce(b, "min", x, ~0U, false);
        high = build_reduce(b, "max", x, ~0U, false);
        Value *margin = build_convert(b, build_binary(b, "eq", low, high), dtype);
        low = build_binary(b, "sub", low, margin);
        high = build_binary(b, "add", high, margin);
    }
    double count = (double)arg_int(c, "bins", 100);
    Value *inside =
        build_binary(b, "and", build_binary(b, "ge", x, low), build_binary(b, "le", x, high));
    Value *bins = build_binary(b, "div", build_by(b, "mul", build_binary(b, "sub", x, low), count),
                               build_binary(b, "sub", high, low));
    bins = build_where(b, inside, build_by(b, "min", bins, count - 1), build_real(b, dtype, 0));
    Value *zeros = build_expand(b, build_int(b, RUSH_I64, 0), &SIZE(arg_int(c, "bins", 100)), 1);
    Value *counts =
        build(b, &op_index_put,
              IN(zeros, build_convert(b, inside, RUSH_I64), build_convert(b, bins, RUSH_I64)),
              ATTRS(A_INT("accumulate", true)));
    return build_convert(b, counts, c->dtype);
}

/* The rows of `x` up to each offset, times that group's matrix. Rows after the last give zeros. */
static Value *grouped_product(Call *c) {
    enum { MAX_GROUPS = 4096 };
    Builder *b = c->b;
    Value *x = arg_as(c, "0", c->dtype), *matrices = arg_as(c, "1", c->dtype);
    int64_t count = matrices->shape[0];
    if (!require(c,
                 x->rank == 2 && matrices->rank == 3 && !arg_given(c, "bias") && count > 0 &&
                     count <= MAX_GROUPS,
                 "only groups of rows are supported, without a bias, and at most %d", MAX_GROUPS))
        return x;
    Size *ends = ARENA_NEW(b->arena, Size, count + 1);
    Value **parts = ARENA_NEW(b->arena, Value *, count);
    if (!ends || !parts)
        return builder_fail(b, out_of_memory());
    /* Every offset is read before any product, so that the products can be planned together. */
    Value *offsets = arg_as(c, "offs", RUSH_I64);
    for (int64_t i = 0; i < count; i++)
        parts[i] = build_pick(b, offsets, 0, SIZE(i));
    for (int64_t i = 0; i < count; i++)
        ends[i + 1].value = build(b, &op_item, IN(parts[i]), NO_ATTRS);
    matrices = build_transpose(b, matrices, 1, 2);
    for (int64_t i = 0; i < count; i++)
        parts[i] = build_linear(b, build_slice(b, x, 0, ends[i], ends[i + 1], SIZE(1)),
                                build_pick(b, matrices, 0, SIZE(i)), NULL);
    return build_pad_axis(b, build_concat(b, (Inputs){parts, (size_t)count}, 0), 0, SIZE(0),
                          size_binary(b, "sub", size_of(b, x, 0), ends[count]));
}

const Converter experts_converters[] = {
    {OPS("aten.histc.default"), histogram, "index_put"},
    {OPS("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default"), grouped_product,
     "matmul concat"},
    {0},
};
