/* Norms of vectors and matrices, and condition numbers. */
#include "import/graph/converter.h"

#include <math.h>

static bool keeps_axes(Call *c) {
    return arg_bool(c, "keepdim", false);
}

static Value *norm_of_order(Call *c, double order) {
    Value *x = arg_measured(c, "self");
    Value *y = build_norm(c->b, x, order, arg_reduced_axes(c, x), keeps_axes(c));
    return as_result(c, y);
}

/* The row's kind names the argument that holds the order. */
static Value *vector_norm(Call *c) {
    return norm_of_order(c, arg_real(c, c->row->kind, 2));
}

static Value *sum_of_powers(Call *c) {
    Builder *b = c->b;
    Value *x = arg_measured(c, "self");
    double order = arg_real(c, "ord", 2);
    if (order != 2 || dtype_is_complex(x->dtype))
        x = build_unary(b, "abs", x);
    Value *powers = order == 2 ? build_mul(b, x, x) : order == 1 ? x : build_by(b, "pow", x, order);
    Value *y = build_reduce(b, "sum", powers, arg_reduced_axes(c, x), keeps_axes(c));
    return as_result(c, y);
}

/* ---- Matrices ---- */

typedef struct NormOrder {
    enum { NUMBER, FROBENIUS, NUCLEAR } kind;
    double number;
} NormOrder;

static NormOrder arg_order(Call *c, const char *name, NormOrder fallback) {
    if (!arg_given(c, name))
        return fallback;
    if (arg_is_number(c, name))
        return (NormOrder){NUMBER, arg_real(c, name, 2)};
    return (NormOrder){strcmp(arg_text(c, name, ""), "nuc") == 0 ? NUCLEAR : FROBENIUS, 0};
}

static bool needs_singular_values(NormOrder order) {
    return order.kind == NUCLEAR || fabs(order.number) == 2;
}

static Value *along_last(Builder *b, Value *x, double order) {
    return build_norm(b, x, order, x->rank ? 1U << (x->rank - 1) : 0, false);
}

/* Of the last two axes. */
static Value *build_matrix_norm(Builder *b, Value *a, NormOrder order) {
    if (a->rank < 2)
        return builder_fail(b, fail(RUSH_INVALID_ARGUMENT, "%s is no matrix", SHAPE_TEXT(a)));
    if (needs_singular_values(order)) {
        Value *values = build_singular_values(b, build_convert(b, a, widest_dtype(a->dtype)));
        return along_last(b, values, order.kind == NUCLEAR ? 1 : order.number * INFINITY);
    }
    if (order.kind == FROBENIUS)
        return build_norm(b, a, 2, 3U << (a->rank - 2), false);
    /* The extreme sum of a column, or for an infinite order of a row. */
    Value *sums = build_norm(b, a, 1, (isinf(order.number) ? 2U : 1U) << (a->rank - 2), false);
    return along_last(b, sums, order.number * INFINITY);
}

static Value *matrix_norm(Call *c) {
    Builder *b = c->b;
    Value *x = arg_measured(c, "self");
    Ints axes = arg_axes(c, "dim", x->rank);
    NormOrder order = arg_order(c, "ord", (NormOrder){(int)c->row->option, 0});
    Value *y = build_matrix_norm(b, build_axes_last(b, x, axes), order);
    unsigned reduced = axes.count ? arg_reduced_axes(c, x) : 3U << wrap_axis(c, -2, x->rank);
    for (int axis = 0; keeps_axes(c) && axis < x->rank; axis++)
        if (reduced >> axis & 1)
            y = build_unsqueeze(b, y, axis);
    return as_result(c, y);
}

static Value *vector_or_matrix_norm(Call *c) {
    Value *x = arg_tensor(c, "self");
    if (!arg_given(c, "ord") || arg_axes(c, "dim", x->rank).count == 1 || x->rank < 2)
        return norm_of_order(c, arg_real(c, "ord", 2));
    return matrix_norm(c);
}

/* A singular matrix has an infinite one, and an empty matrix 0. */
static Value *condition_number(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "self"), *y;
    NormOrder order = arg_order(c, "p", (NormOrder){NUMBER, 2});
    if (needs_singular_values(order)) {
        Value *values = build_singular_values(b, a);
        double extreme = order.kind == NUCLEAR ? 1 : order.number * INFINITY;
        y = along_last(b, values, extreme);
        y = build_mul(b, y, along_last(b, build_unary(b, "reciprocal", values), extreme));
        return give_cast(c, 0, y);
    }
    Value *info, *inverse = build_inverse(b, a, &info);
    y = build_matrix_norm(b, a, order);
    y = build_mul(b, y, build_matrix_norm(b, inverse, order));
    Value *singular = build_convert(b, build_number(b, info), RUSH_BOOL);
    singular = build_binary(b, "or", singular, build_unary(b, "isnan", y));
    return give_cast(c, 0, build_masked(b, y, singular, INFINITY));
}

#define CORE "reduce unary binary"

const Converter norms_converters[] = {
    {OPS("aten.linalg_vector_norm.default"), vector_norm, CORE, "ord"},
    {OPS("aten.norm.Scalar", "aten.norm.ScalarOpt_dim", "aten.norm.ScalarOpt_dtype",
         "aten.norm.ScalarOpt_dim_dtype", "aten.frobenius_norm.dim"),
     vector_norm, CORE, "p"},
    {OPS("aten.linalg__powsum.default"), sum_of_powers, CORE},
    {OPS("aten.linalg_norm.default", "aten.linalg_norm.ord_str"), vector_or_matrix_norm, CORE},
    {OPS("aten.linalg_matrix_norm.default", "aten.linalg_matrix_norm.str_ord"), matrix_norm, CORE,
     .option = FROBENIUS},
    {OPS("aten.nuclear_norm.default", "aten.nuclear_norm.dim"), matrix_norm, "linalg reduce",
     .option = NUCLEAR},
    {OPS("aten.linalg_cond.default", "aten.linalg_cond.p_str"), condition_number, "linalg " CORE},
    {0},
};
