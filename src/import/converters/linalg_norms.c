/* Norms of vectors and matrices. */
#include "import/math/formulas.h"
#include "import/registry.h"

#include <math.h>

static Value *norm_of_order(Call *c, double order) {
    Value *x = arg_measured(c, "self");
    Value *y = build_norm(c->b, x, order, arg_reduced_axes(c, x), arg_bool(c, "keepdim", false));
    return build_convert(c->b, y, c->dtype);
}

/* The row's kind names the argument that holds the order. */
static Value *vector_norm(Call *c) {
    return norm_of_order(c, arg_real(c, c->row->kind, 2));
}

static Value *vector_or_matrix_norm(Call *c) {
    Value *x = arg_measured(c, "self");
    if (!arg_given(c, "ord"))
        return norm_of_order(c, 2);
    if (!arg_is_number(c, "ord"))
        return strcmp(arg_text(c, "ord", ""), "fro") == 0
                   ? norm_of_order(c, 2)
                   : refuse(c, "a norm that needs singular values is not supported");
    double order = arg_real(c, "ord", 2);
    Ints dims = arg_axes(c, "dim", x->rank);
    if (dims.count == 1 || x->rank < 2)
        return norm_of_order(c, order);
    if (fabs(order) == 2)
        return refuse(c, "a norm that needs singular values is not supported");
    /* The extreme sum of a column, or for an infinite order of a row. */
    int64_t summed = dims.count ? dims.items[isinf(order) != 0] : isinf(order) != 0;
    Value *sums = build_norm(c->b, x, 1, 1U << summed, true);
    Value *y = build_norm(c->b, sums, order * INFINITY, arg_reduced_axes(c, x),
                          arg_bool(c, "keepdim", false));
    return build_convert(c->b, y, c->dtype);
}

const Converter linalg_norms_converters[] = {
    {OPS("aten.linalg_vector_norm.default"), vector_norm, "reduce unary binary", "ord"},
    {OPS("aten.norm.Scalar", "aten.norm.ScalarOpt_dim", "aten.norm.ScalarOpt_dtype",
         "aten.norm.ScalarOpt_dim_dtype", "aten.frobenius_norm.dim"),
     vector_norm, "reduce unary binary", "p"},
    {OPS("aten.linalg_norm.default", "aten.linalg_norm.ord_str"), vector_or_matrix_norm,
     "reduce unary binary"},
    {0},
};
