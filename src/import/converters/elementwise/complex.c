/* Operators that make complex numbers or take them apart, and those whose formula for real numbers
 * does not carry over. All others serve complex numbers as they are: see complex_numbers.h. */
#include "import/graph/converter.h"

#include <math.h>

/* ---- Between real and complex ---- */

static Value *view_as_real(Call *c) {
    return build_as_pairs(c->b, arg_tensor(c, "self"));
}

static Value *view_as_complex(Call *c) {
    return build_from_pairs(c->b, arg_tensor(c, "self"));
}

static Value *part(Call *c) {
    Value *x = arg_tensor(c, "self");
    if (!dtype_is_complex(x->dtype))
        return x;
    return build_pick(c->b, build_as_pairs(c->b, x), x->rank, SIZE(c->row->option));
}

static Value *from_parts(Call *c) {
    Value *real = arg_tensor(c, "real");
    return build_complex(c->b, real, arg_tensor(c, "imag"));
}

static Value *polar(Call *c) {
    Builder *b = c->b;
    Value *length = arg_tensor(c, "abs"), *angle = arg_tensor(c, "angle");
    Value *real = build_mul(b, length, build_unary(b, "cos", angle));
    return build_complex(b, real, build_mul(b, length, build_unary(b, "sin", angle)));
}

static Value *angle(Call *c) {
    Value *x = arg_tensor(c, "self");
    if (!dtype_is_complex(x->dtype)) {
        x = arg_operand(c, "self"); /* -0 counts as 0, and NaN stays */
        Value *y = build_masked(c->b, x, build_by(c->b, "ge", x, 0), 0);
        return build_masked(c->b, y, build_by(c->b, "lt", x, 0), M_PI);
    }
    Value *real = build_part(c->b, x, 0);
    return build_binary(c->b, "atan2", build_part(c->b, x, 1), real);
}

/* ---- Signs ---- */

static Value *conjugate(Call *c) {
    return build_conjugate(c->b, arg_tensor(c, "self"));
}

/* PyTorch returns a real tensor itself. */
static Value *physical_conjugate(Call *c) {
    c->copies = dtype_is_complex(c->dtype);
    return conjugate(c);
}

/* Tensor.mH */
static Value *adjoint(Call *c) {
    Value *x = arg_tensor(c, "self");
    return x->rank < 2 ? conjugate(c) : build_adjoint(c->b, x);
}

static Value *negated_view(Call *c) {
    return build_negated_view(c->b, arg_tensor(c, "self"));
}

/* ---- Formulas of their own ---- */

/* A function that has a real result. */
static Value *measure(Call *c) {
    return build_unary(c->b, c->row->kind, arg_tensor(c, "self"));
}

static Value *is_finite(Call *c) {
    Value *x = arg_tensor(c, "self"), *undefined = build_unary(c->b, "isnan", x);
    return build_unary(c->b, "not",
                       build_binary(c->b, "or", undefined, build_unary(c->b, "isinf", x)));
}

static Value *is_real(Call *c) {
    Value *x = arg_tensor(c, "self");
    if (!dtype_is_complex(x->dtype))
        return build_expand_as(c->b, build_int(c->b, RUSH_BOOL, 1), x);
    return build_by(c->b, "eq", build_part(c->b, x, 1), 0);
}

static Value *log_add_exp(Call *c) {
    Value *x = arg_operand(c, "self"), *y = arg_operand(c, "other");
    return build(c->b, &op_complex, IN(x, y), ATTRS(A_TEXT("kind", "logaddexp")));
}

/* Each part is drawn by itself. The two of a normal number share its variance. */
static Value *random_parts(Call *c) {
    Builder *b = c->b;
    bool normal = strcmp(c->row->kind, "normal") == 0;
    Sizes shape = arg_result_shape(c);
    Value *parts[2];
    if (!dtype_is_complex(c->dtype)) /* only the tensor that gives the shape is */
        return build_random(b, c->row->kind, c->dtype, shape.items, shape.count);
    double offset = arg_real(c, normal ? "mean" : "from", 0);
    double spread = normal ? arg_real(c, "std", 1) * M_SQRT1_2 : arg_real(c, "to", 1) - offset;
    for (int i = 0; i < 2; i++) {
        parts[i] = build_random(b, c->row->kind, dtype_part(c->dtype), shape.items, shape.count);
        parts[i] = build_by(b, "add", build_by(b, "mul", parts[i], spread), offset);
    }
    return build_complex(b, parts[0], parts[1]);
}

#define COMPLEX .flags = FOR_COMPLEX

const Converter complex_converters[] = {
    {OPS("aten.view_as_real.default"), view_as_real, "bitcast", .flags = ALIASES},
    {OPS("aten.view_as_complex.default"), view_as_complex, "bitcast", .flags = ALIASES},
    {OPS("aten.real.default"), part, "bitcast slice", NULL, 0, ALIASES},
    {OPS("aten.imag.default"), part, "bitcast slice", NULL, 1, ALIASES},
    {OPS("aten.complex.default"), from_parts, "concat bitcast"},
    {OPS("aten.polar.default"), polar, "unary binary concat bitcast"},
    {OPS("aten.angle.default"), angle, "binary select"},
    {OPS("aten.isreal.default"), is_real, "binary"},
    {OPS("aten.conj.default", "aten._conj.default"), conjugate, "binary bitcast", .flags = ALIASES},
    {OPS("aten.mH.default", "aten.matrix_H.default", "aten.adjoint.default"), adjoint, "permute",
     .flags = ALIASES},
    {OPS("aten._neg_view.default"), negated_view, "binary", .flags = ALIASES},
    {OPS("aten.conj_physical.default"), physical_conjugate, "binary bitcast", .flags = ALIASES},
    {OPS("aten._conj_physical.default"), conjugate, "binary bitcast"},

    {OPS("aten.abs.default", "aten.absolute.default"), measure, .kind = "abs", COMPLEX},
    {OPS("aten.isnan.default"), measure, .kind = "isnan", COMPLEX},
    {OPS("aten.isinf.default"), measure, .kind = "isinf", COMPLEX},
    {OPS("aten.isfinite.default"), is_finite, COMPLEX},
    {OPS("aten.logaddexp.default"), log_add_exp, COMPLEX},
    {OPS("aten.rand.default", "aten.rand_like.default", "aten.uniform.default"), random_parts,
     .kind = "uniform", COMPLEX},
    {OPS("aten.randn.default", "aten.randn_like.default", "aten.normal_.default",
         "aten.normal_functional.default"),
     random_parts, .kind = "normal", COMPLEX},
    {0},
};
