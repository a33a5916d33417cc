/* Losses, which a model that is given its labels returns beside its predictions. */
#include "base/counts.h"
#include "import/graph/converter.h"

#include <math.h>

enum { REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM };

/* `divisor` is what a mean divides by, or NULL for the number of losses. */
static Value *reduced(Call *c, Value *losses, Value *divisor) {
    const char *word = arg_text(c, "reduction", NULL);
    int64_t reduction = !word
                            ? arg_int(c, "reduction", c->declared->rank ? REDUCE_NONE : REDUCE_MEAN)
                        : strcmp(word, "sum") == 0 ? REDUCE_SUM
                                                   : REDUCE_MEAN;
    if (reduction != REDUCE_NONE)
        losses = build_reduce(c->b, reduction == REDUCE_MEAN && !divisor ? "mean" : "sum", losses,
                              ~0U, false);
    if (reduction == REDUCE_MEAN && divisor)
        losses = build_div(c->b, losses, divisor);
    return as_result(c, losses);
}

static Value *error_size(Call *c) {
    Value *x = arg_measured(c, "self"), *target = arg_measured(c, "target");
    Dtype dtype = dtype_is_complex(x->dtype) ? x->dtype : target->dtype;
    Value *error =
        build_sub(c->b, build_convert(c->b, x, dtype), build_convert(c->b, target, dtype));
    return build_convert(c->b, build_unary(c->b, "abs", error), working_dtype(c->dtype));
}

static Value *absolute_error(Call *c) {
    return reduced(c, error_size(c), NULL);
}

static Value *squared_error(Call *c) {
    Value *error = error_size(c);
    return reduced(c, build_mul(c->b, error, error), NULL);
}

/* A parabola up to the width that the row's kind names, and a line from there. The option makes
 * that line's slope 1. */
static Value *huber(Call *c) {
    Builder *b = c->b;
    double width = arg_real(c, c->row->kind, 1);
    if (width == 0)
        return absolute_error(c);
    Value *error = error_size(c), *inner = build_by(b, "min", error, width);
    Value *y = build_mul(b, inner, build_sub(b, error, build_by(b, "mul", inner, 0.5)));
    return reduced(c, c->row->option ? build_by(b, "div", y, width) : y, NULL);
}

/* From the costs of the answers yes and no. */
static Value *two_class_loss(Call *c, Value *yes, Value *no) {
    Builder *b = c->b;
    Value *target = arg_working(c, "target"), *rest = build_from_one(b, target);
    Value *y = build_add(b, build_mul(b, target, yes), build_mul(b, rest, no));
    return reduced(c, arg_given(c, "weight") ? build_mul(b, y, arg_working(c, "weight")) : y, NULL);
}

static Value *binary_cross_entropy(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self");
    Value *logs[] = {build_unary(b, "log", x), build_unary(b, "log1p", build_neg(b, x))};
    for (int i = 0; i < 2; i++) /* PyTorch caps each cost */
        logs[i] = build_by(b, "min", build_neg(b, logs[i]), 100);
    return two_class_loss(c, logs[0], logs[1]);
}

static Value *binary_cross_entropy_of_logits(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self"), *yes = build_unary(b, "softplus", build_neg(b, x));
    if (arg_given(c, "pos_weight"))
        yes = build_mul(b, yes, arg_working(c, "pos_weight"));
    return two_class_loss(c, yes, build_unary(b, "softplus", x));
}

/* Negative log likelihood, and for targets that are classes, each one's share in a mean. With the
 * row's option, `x` holds logits: that is cross entropy. */
static Value *class_losses(Call *c, Value *x, Value *target, Value **shares) {
    Builder *b = c->b;
    int axis = x->rank > 1;
    Size classes = size_of(b, x, axis);
    if (c->row->option)
        x = build(b, &op_softmax, IN(x), ATTRS(A_INT("axis", axis), A_INT("log", true)));
    Value *weights = build_expand(b, arg_scalar(c, "weight", x->dtype, 1), &classes, 1);
    Value *costs = build_neg(b, x), *losses, *ignored = NULL;
    if (arg_given(c, "weight"))
        costs = build_mul(b, costs, build_along(b, weights, axis, x->rank));

    if (dtype_is_float(target->dtype)) {
        losses = build_reduce(b, "sum", build_mul(b, costs, build_convert(b, target, x->dtype)),
                              1U << axis, false);
    } else {
        target = build_convert(b, axis ? target : build_reshape(b, target, NULL, 0), RUSH_I64);
        ignored = build_binary(b, "eq", target, arg_scalar(c, "ignore_index", RUSH_I64, -100));
        target = build_masked(b, target, ignored, 0);
        /* Only the targets' costs are computed. */
        Value *chosen = build_gather(b, x, axis, build_unsqueeze(b, target, axis));
        *shares = build_masked(b, build_take(b, weights, 0, target), ignored, 0);
        losses = build_mul(b, build_neg(b, build_squeeze(b, chosen, axis)), *shares);
    }
    double smoothing = arg_real(c, "label_smoothing", 0);
    if (smoothing > 0) {
        Value *spread =
            build_by(b, "mul", build_reduce(b, "mean", costs, 1U << axis, false), smoothing);
        losses = build_add(b, build_by(b, "mul", losses, 1 - smoothing), spread);
    }
    return ignored ? build_masked(b, losses, ignored, 0) : losses;
}

static Value *weighed(Call *c, Value *losses, Value *shares) {
    return reduced(c, losses, shares ? build_reduce(c->b, "sum", shares, ~0U, false) : NULL);
}

static Value *class_loss(Call *c) {
    Value *shares = NULL;
    Value *losses = class_losses(c, arg_working(c, "self"), arg_tensor(c, "target"), &shares);
    return weighed(c, losses, shares);
}

/* Its purpose is that the logits are never all in memory, so the rows go in pieces. */
static Value *linear_class_loss(Call *c) {
    enum { MOST_PIECES = 16, FEWEST_ROWS = 256 };
    Builder *b = c->b;
    Value *x = arg_working(c, "input"), *bias = arg_optional(c, "linear_bias", x->dtype);
    Value *weights = arg_working(c, "linear_weight"), *target = arg_tensor(c, "target");
    Value *losses[MOST_PIECES], *shares[MOST_PIECES] = {0};
    int64_t rows = x->rank == 2 && target->rank ? x->shape[0] : 0;
    size_t pieces = (size_t)min_int(max_int(rows / FEWEST_ROWS, 1), MOST_PIECES);
    for (size_t i = 0; i < pieces; i++) {
        Value *parts[] = {x, target};
        for (int k = 0; pieces > 1 && k < 2; k++)
            parts[k] = build_span(b, parts[k], 0, SIZE(share(rows, pieces, i)),
                                  SIZE(share(rows, pieces, i + 1)));
        losses[i] = class_losses(c, build_linear(b, parts[0], weights, bias), parts[1], &shares[i]);
    }
    if (pieces == 1)
        return weighed(c, losses[0], shares[0]);
    return weighed(c, build_concat(b, (Inputs){losses, pieces}, 0),
                   shares[0] ? build_concat(b, (Inputs){shares, pieces}, 0) : NULL);
}

static Value *divergence(Call *c) {
    Builder *b = c->b;
    bool of_logs = arg_bool(c, "log_target", false);
    Value *target = arg_working(c, "target"),
          *shares = of_logs ? build_unary(b, "exp", target) : target;
    Value *logs =
        of_logs ? target
                : build_masked(b, build_unary(b, "log", target), build_by(b, "eq", target, 0), 0);
    return reduced(c, build_mul(b, shares, build_sub(b, logs, arg_working(c, "self"))), NULL);
}

static Value *poisson_loss(Call *c) {
    Builder *b = c->b;
    bool of_logs = arg_bool(c, "log_input", true);
    Value *x = arg_working(c, "input"), *target = arg_working(c, "target");
    Value *logs = of_logs ? x : build_unary(b, "log", build_by(b, "add", x, arg_real(c, "eps", 0)));
    Value *y = build_sub(b, of_logs ? build_unary(b, "exp", x) : x, build_mul(b, target, logs));
    if (arg_bool(c, "full", false)) {
        /* Stirling's log(target!) */
        Value *term = build_mul(b, build_by(b, "add", target, 0.5), build_unary(b, "log", target));
        term = build_by(b, "add", build_sub(b, term, target), log(2 * M_PI) / 2);
        y = build_add(b, y, build_masked(b, term, build_by(b, "le", target, 1), 0));
    }
    return reduced(c, y, NULL);
}

/* ---- Margins ---- */

/* How far `lead` falls short of the margin. */
static Value *shortfall(Call *c, Value *lead, double fallback) {
    Value *gap = build_sub(c->b, arg_scalar(c, "margin", lead->dtype, fallback), lead);
    return build_by(c->b, "max", gap, 0);
}

static Value *soft_margin(Call *c) {
    Value *lead = build_mul(c->b, arg_working(c, "self"), arg_working(c, "target"));
    return reduced(c, build_unary(c->b, "softplus", build_neg(c->b, lead)), NULL);
}

/* Integers wrap around before the margin is added, as in PyTorch. */
static Value *ranking_margin(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(common_dtype(c, "input1", "input2"));
    Value *lag = build_sub(b, arg_as(c, "input2", dtype), arg_as(c, "input1", dtype));
    if (arg_tensor(c, "target")->dtype != dtype)
        dtype = working_dtype(c->dtype);
    lag = build_mul(b, build_convert(b, lag, dtype), arg_as(c, "target", dtype));
    Value *lead = build_neg(b, build_convert(b, lag, working_dtype(c->dtype)));
    return reduced(c, shortfall(c, lead, 0), NULL);
}

static Value *hinge_embedding(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "self"), *target = arg_working(c, "target");
    Value *apart = build_masked(b, shortfall(c, x, 1), build_by(b, "eq", target, 1), 0);
    return reduced(c, build_add(b, apart, build_masked(b, x, build_by(b, "eq", target, -1), 0)),
                   NULL);
}

static Value *cosine_embedding(Call *c) {
    Builder *b = c->b;
    Value *x = arg_working(c, "input1"), *y = arg_working(c, "input2"),
          *target = arg_working(c, "target");
    Value *sums[] = {build_mul(b, x, x), build_mul(b, y, y), build_mul(b, x, y)};
    for (int i = 0; i < 3; i++)
        sums[i] = build_reduce(b, "sum", sums[i], 1U << target->rank, false);
    Value *squares =
        build_mul(b, build_by(b, "add", sums[0], 1e-12), build_by(b, "add", sums[1], 1e-12));
    Value *cosine = build_div(b, sums[2], build_unary(b, "sqrt", squares));
    Value *unlike = build_by(b, "max", build_by(b, "sub", cosine, arg_real(c, "margin", 0)), 0);
    unlike = build_masked(b, unlike, build_by(b, "ne", target, -1), 0);
    Value *alike = build_from_one(b, cosine);
    return reduced(c, build_where(b, build_by(b, "eq", target, 1), alike, unlike), NULL);
}

static Value *distance_between(Call *c, const char *first, const char *second) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(common_dtype(c, first, second));
    Value *offsets = build_sub(b, arg_as(c, first, dtype), arg_as(c, second, dtype));
    if (!dtype_is_complex(dtype))
        offsets = build_convert(b, offsets, working_dtype(c->dtype));
    offsets = build_by(b, "add", offsets, arg_real(c, "eps", 1e-6));
    return build_norm(b, offsets, arg_real(c, "p", 2), 1U << wrap_axis(c, -1, offsets->rank),
                      false);
}

static Value *triplet_margin(Call *c) {
    Value *far = distance_between(c, "anchor", "negative");
    if (arg_bool(c, "swap", false))
        far = build_binary(c->b, "min", far, distance_between(c, "positive", "negative"));
    Value *lead = build_sub(c->b, far, distance_between(c, "anchor", "positive"));
    return reduced(c, shortfall(c, lead, 1), NULL);
}

/* As [samples, classes]. */
static Value *as_rows(Builder *b, Value *x) {
    return x->rank == 2 ? x : build_unsqueeze(b, build_vector(b, x), 0);
}

/* Each sample's loss is the mean of its row. */
static Value *reduced_rows(Call *c, Value *losses) {
    return as_declared_rank(c, reduced(c, build_reduce(c->b, "mean", losses, 2, false), NULL));
}

static Value *class_margin(Call *c) {
    Builder *b = c->b;
    Value *x = as_rows(b, arg_working(c, "self"));
    Value *target = build_unsqueeze(b, build_vector(b, arg_as(c, "target", RUSH_I64)), 1);
    Value *right = build_gather(b, x, 1, target);
    Value *y = shortfall(c, build_sub(b, right, x), 1);
    y = arg_real(c, "p", 1) == 2 ? build_mul(b, y, y) : y;
    if (arg_given(c, "weight"))
        y = build_mul(b, y, build_take(b, build_vector(b, arg_working(c, "weight")), 0, target));
    Value *is_target = build_binary(b, "eq", build_iota(b, size_of(b, x, 1)), target);
    return reduced_rows(c, build_masked(b, y, is_target, 0));
}

/* Each label, up to the first -1, loses by how far the other classes' scores are above its own less
 * 1. With those in order, that is a running total. */
static Value *labels_margin(Call *c) {
    Builder *b = c->b;
    Value *x = as_rows(b, arg_as(c, "self", RUSH_F64)), *order;
    Value *labels = as_rows(b, arg_as(c, "target", RUSH_I64));
    Value *ended = build_by(b, "lt", build_scan(b, "min", labels, 1), 0);
    labels = build_masked(b, labels, ended, 0);
    Value *counted = build_convert(b, build_unary(b, "not", ended), RUSH_I32);
    Value *is_label = build_scatter(b, "max", build_filled(b, counted, 0), 1, labels, counted);
    is_label = build_convert(b, is_label, RUSH_BOOL);
    Value *others = build_masked(b, build_neg(b, x), is_label, INFINITY);
    others = build_sort(b, others, 1, false, size_of(b, x, 1), &order);
    Value *totals = build_pad_axis(b, build_scan(b, "sum", others, 1), 1, SIZE(1), SIZE(0));
    Value *bars = build_sub(b, build_real(b, RUSH_F64, 1), build_gather(b, x, 1, labels));
    Value *counts = build_search(b, others, bars, false);
    Value *y = build_sub(b, build_mul(b, build_convert(b, counts, RUSH_F64), bars),
                         build_gather(b, totals, 1, counts));
    if (c->result_count > 1)
        give(c, 1, build_reshape_as(b, as_result(c, is_label), arg_tensor(c, "target")));
    return reduced_rows(c, build_masked(b, y, ended, 0));
}

const Converter losses_converters[] = {
    {OPS("aten.l1_loss.default"), absolute_error, "unary binary reduce"},
    {OPS("aten.mse_loss.default"), squared_error, "unary binary reduce"},
    {OPS("aten.huber_loss.default"), huber, "unary binary reduce", "delta"},
    {OPS("aten.smooth_l1_loss.default"), huber, "unary binary reduce", "beta", true},
    {OPS("aten.binary_cross_entropy.default"), binary_cross_entropy, "unary binary reduce"},
    {OPS("aten.binary_cross_entropy_with_logits.default"), binary_cross_entropy_of_logits,
     "unary binary reduce"},
    {OPS("aten.nll_loss.default", "aten.nll_loss_nd.default", "aten.nll_loss2d.default"),
     class_loss, "unary binary reduce gather"},
    {OPS("aten.cross_entropy_loss.default"), class_loss, "unary binary reduce gather softmax",
     .option = true},
    {OPS("torch_nn._linear_cross_entropy_batch_chunked.default",
         "torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default"),
     linear_class_loss, "matmul unary binary reduce gather softmax", .option = true},
    {OPS("aten.kl_div.default"), divergence, "unary binary select reduce"},
    {OPS("aten.poisson_nll_loss.default"), poisson_loss, "unary binary select reduce"},

    {OPS("aten.soft_margin_loss.default"), soft_margin, "unary binary reduce"},
    {OPS("aten.margin_ranking_loss.default"), ranking_margin, "binary reduce"},
    {OPS("aten.hinge_embedding_loss.default"), hinge_embedding, "binary select reduce"},
    {OPS("aten.cosine_embedding_loss.default"), cosine_embedding, "unary binary select reduce"},
    {OPS("aten.triplet_margin_loss.default"), triplet_margin, "unary binary reduce"},
    {OPS("aten.multi_margin_loss.default"), class_margin, "gather binary select reduce"},
    {OPS("aten.multilabel_margin_loss.default", "aten.multilabel_margin_loss_forward.default"),
     labels_margin, "scatter sort scan gather binary select reduce"},
    {0},
};
