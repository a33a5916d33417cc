/* Normalization and softmax. */
#include "import/graph/converter.h"

#include <float.h>
#include <math.h>

static Value *inverse_root(Call *c, Value *variance, double epsilon) {
    return build_unary(c->b, "rsqrt", build_by(c->b, "add", variance, epsilon));
}

static void give_statistic(Call *c, size_t index, Value *value) {
    if (!result_used(c, index))
        return;
    const Value *declared = &c->declared[index];
    if (declared->rank < value->rank)
        value = build_flatten(c->b, value, declared->rank - 1, value->rank - 1);
    give(c, index, build_convert(c->b, value, declared->dtype));
}

/* The native forms also give the mean and the inverse deviation, here over `axis` and the rest. */
static void give_statistics(Call *c, Value *x, int axis, double epsilon) {
    Builder *b = c->b;
    if (!result_used(c, 1) && !result_used(c, 2))
        return;
    x = build_convert(b, x, working_dtype(x->dtype));
    Value *mean = build_reduce_span(b, "mean", x, axis, x->rank - 1, true);
    Value *deviation = build_sub(b, x, mean);
    Value *squares = build_mul(b, deviation, deviation);
    Value *variance = build_reduce_span(b, "mean", squares, axis, x->rank - 1, true);
    give_statistic(c, 1, mean);
    give_statistic(c, 2, inverse_root(c, variance, epsilon));
}

/* PyTorch squares each number here, and not its length. */
static Value *complex_rms_norm(Call *c, Value *x, int axis, double epsilon) {
    Builder *b = c->b;
    Value *mean = build_reduce_span(b, "mean", build_mul(b, x, x), axis, x->rank - 1, true);
    Value *y = build_mul(b, x, inverse_root(c, mean, epsilon));
    return build_mul(b, y, arg_scalar(c, "weight", x->dtype, 1));
}

static Value *layer_norm(Call *c) {
    Value *x = arg_operand(c, "input");
    bool rms = c->row->option;
    int axis = x->rank - (int)arg_shape(c, "normalized_shape").count;
    double smallest = dtype_part(c->dtype) == RUSH_F64 ? DBL_EPSILON : FLT_EPSILON;
    double epsilon = arg_real(c, "eps", rms ? smallest : 1e-5);
    if (rms && dtype_is_complex(x->dtype))
        return complex_rms_norm(c, x, axis, epsilon);
    if (!rms)
        give_statistics(c, x, axis, epsilon);
    return build(c->b, &op_layer_norm,
                 IN(x, arg_optional(c, "weight", c->dtype), arg_optional(c, "bias", c->dtype)),
                 ATTRS(A_INT("axis", axis), A_REAL("epsilon", epsilon), A_INT("rms", rms)));
}

static Value *normalize_groups(Call *c, Value *x, int64_t groups) {
    return build(c->b, &op_group_norm,
                 IN(x, arg_optional(c, "weight", c->dtype), arg_optional(c, "bias", c->dtype)),
                 ATTRS(A_INT("groups", groups), A_REAL("epsilon", arg_real(c, "eps", 1e-5))));
}

static Value *group_norm(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "input");
    int64_t groups = arg_int(c, c->row->kind, 1);
    if (result_used(c, 1) || result_used(c, 2)) {
        Size width = size_div(b, size_of(b, x, 1), SIZE(groups));
        give_statistics(c, build_unflatten(b, x, 1, width), 2, arg_real(c, "eps", 1e-5));
    }
    return normalize_groups(c, x, groups);
}

/* ---- Batch norm ---- */

static Value *per_channel(Call *c, const char *kind, Value *x, Value *vector) {
    if (!vector)
        return x;
    vector = build_along(c->b, build_convert(c->b, vector, x->dtype), 1, x->rank);
    return build_binary(c->b, kind, x, vector);
}

static Value *with_running_statistics(Call *c, Value *x) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(x->dtype);
    Value *weight = arg_optional(c, "weight", dtype), *bias = arg_optional(c, "bias", dtype);
    Value *scale = inverse_root(c, arg_as(c, "running_var", dtype), arg_real(c, "eps", 1e-5));
    scale = weight ? build_mul(b, scale, weight) : scale;
    Value *shift = build_mul(b, arg_as(c, "running_mean", dtype), scale);
    shift = bias ? build_sub(b, bias, shift) : build_neg(b, shift);
    /* Nothing is saved for a backward pass. */
    for (size_t i = 1; i < c->result_count; i++) {
        const Value *saved = &c->declared[i];
        if (result_used(c, i) && ELEMENTS(saved) == 0)
            give(c, i, build_constant(b, saved->dtype, saved->shape, saved->rank, NULL));
    }
    return per_channel(c, "add", per_channel(c, "mul", x, scale), shift);
}

/* A layer without running statistics uses those of its input in eval mode too. */
static bool uses_own_statistics(Call *c, const char *flag) {
    bool own = arg_bool(c, flag, c->row->option);
    if (own && arg_given(c, "running_mean"))
        refuse_training(c, "it uses the statistics of the batch");
    return own;
}

static Value *batch_norm(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "input");
    if (!uses_own_statistics(c, "training"))
        return with_running_statistics(c, x);
    double epsilon = arg_real(c, "eps", 1e-5);
    x = build_transpose(b, x, 0, 1);
    give_statistics(c, x, 1, epsilon);
    x = build(b, &op_layer_norm, IN(x, NULL, NULL),
              ATTRS(A_INT("axis", 1), A_REAL("epsilon", epsilon)));
    x = per_channel(c, "mul", build_transpose(b, x, 0, 1), arg_optional(c, "weight", 0));
    return per_channel(c, "add", x, arg_optional(c, "bias", 0));
}

static Value *instance_norm(Call *c) {
    Value *x = arg_operand(c, "input");
    if (!uses_own_statistics(c, "use_input_stats"))
        return with_running_statistics(c, x);
    require(c, x->rank >= 2 && x->shape[1] != UNKNOWN, "the number of channels must be fixed");
    return normalize_groups(c, x, x->shape[1]);
}

/* v * g / norm(v), with the norm over every axis but `dim`, which for -1 is none. */
static Value *weight_norm(Call *c) {
    Builder *b = c->b;
    Value *v = arg_working(c, "v"), *g = arg_as(c, "g", v->dtype);
    int kept = arg_int(c, "dim", 0) == -1 ? -1 : arg_axis(c, "dim", 0, v->rank);
    Value *sum = build_reduce_span(b, "sum", build_mul(b, v, v), kept + 1, v->rank, true);
    sum = kept > 0 ? build_reduce_span(b, "sum", sum, 0, kept - 1, true) : sum;
    Value *norm = build_unary(b, "sqrt", sum);
    give_statistic(c, 1, norm);
    return as_result(c, build_mul(b, v, build_div(b, g, norm)));
}

/* ---- Softmax ---- */

static Value *softmax(Call *c) {
    Builder *b = c->b;
    Value *x = build_cast(b, arg_tensor(c, "self"), c->dtype);
    Value *y =
        build(b, &op_softmax, IN(x->rank ? x : build_unsqueeze(b, x, 0)),
              ATTRS(A_INT("axis", arg_axis(c, "dim", 0, x->rank)), A_INT("log", c->row->option)));
    return x->rank ? y : build_squeeze(b, y, 0);
}

/* A row that is all -inf gives zeros. */
static Value *safe_softmax(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "self");
    int axis = arg_axis(c, "dim", 0, x->rank);
    if (ELEMENTS(x) == 0)
        return x;
    Value *peak = build_reduce_span(b, "max", x, axis, axis, true);
    Value *hidden = build_by(b, "eq", peak, -INFINITY);
    return build(b, &op_select, IN(hidden, build_real(b, c->dtype, 0), softmax(c)), NO_ATTRS);
}

const Converter normalize_converters[] = {
    {OPS("aten.layer_norm.default", "aten.native_layer_norm.default"), layer_norm, "layer_norm"},
    {OPS("aten.rms_norm.default", "aten._fused_rms_norm.default"), layer_norm, "layer_norm", NULL,
     true},
    {OPS("aten.group_norm.default"), group_norm, "group_norm", "num_groups"},
    {OPS("aten.native_group_norm.default"), group_norm, "group_norm", "group"},
    {OPS("aten.batch_norm.default", "aten.native_batch_norm.default",
         "aten._native_batch_norm_legit.default", "aten._native_batch_norm_legit.no_stats",
         "aten._native_batch_norm_legit_no_training.default",
         "aten._native_batch_norm_legit_functional.default", "aten._batch_norm_no_update.default"),
     batch_norm, "binary"},
    {OPS("aten._batch_norm_with_update.default", "aten._batch_norm_with_update_functional.default"),
     batch_norm, "binary", .option = true},
    {OPS("aten.instance_norm.default"), instance_norm, "group_norm"},
    {OPS("aten._weight_norm.default", "aten._weight_norm_interface.default"), weight_norm,
     "reduce unary binary"},
    {OPS("aten.softmax.int", "aten._softmax.default", "aten.special_softmax.default"), softmax,
     "softmax"},
    {OPS("aten.log_softmax.int", "aten._log_softmax.default", "aten.special_log_softmax.default"),
     softmax, "softmax", NULL, true},
    {OPS("aten._safe_softmax.default"), safe_softmax, "softmax reduce select"},
    {0},
};
