/* Random numbers. */
#include "import/graph/converter.h"

#include <math.h>

static Value *draw(Call *c, const char *kind, Dtype dtype) {
    Sizes shape = arg_result_shape(c);
    return build_random(c->b, kind, dtype, shape.items, shape.count);
}

static Value *standard_random(Call *c) {
    return draw(c, c->row->kind, c->dtype);
}

static Value *uniform(Call *c) {
    double from = arg_real(c, "from", 0), span = arg_real(c, "to", 1) - from;
    return build_by(c->b, "add", build_by(c->b, "mul", draw(c, "uniform", c->dtype), span), from);
}

static Value *normal(Call *c) {
    Builder *b = c->b;
    Value *mean = arg_scalar(c, "mean", c->dtype, 0), *spread = arg_scalar(c, "std", c->dtype, 1);
    Sizes shape = arg_result_shape(c);
    if ((mean->rank || spread->rank) && !b->status) {
        Value *both = build_add(b, mean, spread);
        sizes_of(b, both, shape.items);
        shape.count = both->rank;
    }
    Value *noise = build_random(b, "normal", c->dtype, shape.items, shape.count);
    return build_add(b, build_mul(b, noise, spread), mean);
}

static Value *random_integers(Call *c) {
    Builder *b = c->b;
    const char *end = arg_given(c, "high") ? "high" : "to";
    Size low = arg_size(c, "low", SIZE(0));
    Value *span = size_as(b, size_sub(b, arg_size(c, end, SIZE(1)), low), RUSH_F64);
    Value *offset = build_mul(b, draw(c, "uniform", RUSH_F64), span);
    Value *y = build_add(b, build_convert(b, offset, RUSH_I64), size_value(b, low));
    return as_result(c, y);
}

/* Without `p`, the functional form takes its chances from `self`, and the in-place one is fair. */
static Value *bernoulli(Call *c) {
    /* Decomposition leaves only this trace of the dropouts that drop whole channels. */
    if (strstr(text_of(GET(c->node, "metadata", "torch_fn")), "dropout"))
        return refuse_training(c, "dropout is live");
    Value *chance = c->row->option && !arg_given(c, "p") ? arg_as(c, "self", RUSH_F32)
                                                         : arg_scalar(c, "p", RUSH_F32, 0.5);
    Value *hit = build_binary(c->b, "lt", draw(c, "uniform", RUSH_F32), chance);
    return as_result(c, hit);
}

static Value *exponential_from(Builder *b, Value *uniform_noise) {
    return build_neg(b, build_unary(b, "log1p", build_neg(b, uniform_noise)));
}

static Value *exponential(Call *c) {
    Value *y = exponential_from(c->b, draw(c, "uniform", RUSH_F64));
    return as_result(c, build_by(c->b, "div", y, arg_real(c, "lambd", 1)));
}

static Value *cauchy(Call *c) {
    Builder *b = c->b;
    Value *angle = build_by(b, "mul", build_by(b, "sub", draw(c, "uniform", RUSH_F64), 0.5), M_PI);
    Value *y = build_by(b, "mul", build_unary(b, "tan", angle), arg_real(c, "sigma", 1));
    return as_result(c, build_by(b, "add", y, arg_real(c, "median", 0)));
}

static Value *log_normal(Call *c) {
    Builder *b = c->b;
    Value *y =
        build_by(b, "mul", draw(c, "normal", working_dtype(c->dtype)), arg_real(c, "std", 2));
    y = build_unary(b, "exp", build_by(b, "add", y, arg_real(c, "mean", 1)));
    return as_result(c, y);
}

/* The number of the first trial that succeeds. */
static Value *geometric(Call *c) {
    Builder *b = c->b;
    Value *time = exponential_from(b, draw(c, "uniform", RUSH_F64));
    Value *failures =
        build_unary(b, "floor", build_by(b, "div", time, -log1p(-arg_real(c, "p", 0.5))));
    return as_result(c, build_by(b, "add", failures, 1));
}

static Value *random_order(Call *c) {
    Size count = arg_size(c, "n", SIZE(0));
    return as_result(c, build_random(c->b, "permutation", RUSH_I64, &count, 1));
}

/* A lone sample, or one with replacement, is a point on the running total of the weights. Other
 * samples are the order of arrival in a race in which a class takes an exponential time over its
 * weight. */
static Value *multinomial(Call *c) {
    Builder *b = c->b;
    Value *weights = arg_as(c, "self", RUSH_F64), *order;
    Size count = arg_size(c, "num_samples", SIZE(1)), shape[MAX_RANK];
    int last = wrap_axis(c, -1, weights->rank);
    bool replaces = arg_bool(c, "replacement", false) || (!count.value && count.n == 1);
    build_check(b, build_by(b, "ge", weights, 0), "a probability is negative or NaN");
    Value *sums = build_reduce(b, "sum", weights, 1U << last, false);
    build_check(b, build_by(b, "gt", sums, 0), "the probabilities add up to zero");
    build_check(b, build_by(b, "lt", sums, INFINITY), "the probabilities add up to infinity");
    sizes_of(b, weights, shape);
    if (replaces)
        shape[last] = count;
    Value *noise = build_random(b, "uniform", RUSH_F64, shape, weights->rank);
    if (replaces) {
        Value *totals = build_scan(b, "sum", weights, last);
        Value *whole = build_tail(b, totals, last, SIZE(-1));
        return build_search(b, build_div(b, totals, whole), noise, true);
    }
    Value *speeds = build_div(b, weights, exponential_from(b, noise));
    build_sort(b, speeds, last, true, count, &order);
    return order;
}

const Converter random_converters[] = {
    {OPS("aten.rand.default", "aten.rand_like.default", "aten.rand.generator",
         "aten.rand_like.generator"),
     standard_random, "random", "uniform"},
    {OPS("aten.randn.default", "aten.randn_like.default", "aten.randn.generator",
         "aten.randn_like.generator"),
     standard_random, "random", "normal"},
    {OPS("aten.uniform.default"), uniform, "random binary"},
    {OPS("aten.normal_functional.default", "aten.normal.Tensor_Tensor", "aten.normal.Tensor_float",
         "aten.normal.float_Tensor", "aten.normal.float_float"),
     normal, "random binary"},
    {OPS("aten.randint.default", "aten.randint.low", "aten.randint_like.default",
         "aten.randint_like.low_dtype", "aten.random.to", "aten.randint.generator",
         "aten.randint.low_generator", "aten.randint_like.generator",
         "aten.randint_like.low_generator_dtype"),
     random_integers, "random binary convert"},
    {OPS("aten.exponential.default"), exponential, "random binary unary"},
    {OPS("aten.cauchy.default"), cauchy, "random binary unary"},
    {OPS("aten.log_normal.default"), log_normal, "random binary unary"},
    {OPS("aten.geometric.default"), geometric, "random binary unary"},
    {OPS("aten.randperm.default", "aten.randperm.generator"), random_order, "random"},
    {OPS("aten.multinomial.default"), multinomial, "random binary unary sort reduce scan search"},
    {OPS("aten.bernoulli.default"), bernoulli, "random binary convert", .option = true},
    {OPS("aten.bernoulli.p", "aten.bernoulli.Tensor", "aten.bernoulli_.float"), bernoulli,
     "random binary convert"},
    {0},
};
