/* Operators that make a tensor from its description: constants, ranges and random numbers. */
#include "import/archive/schema.h"
#include "import/converters/reductions/search.h"
#include "import/formulas/formulas.h"
#include "import/graph/registry.h"

#include <math.h>

/* With the argument that the row's kind names, or else with its option. `empty` gives zeros. */
static Value *filled(Call *c) {
    Sizes shape = arg_result_shape(c);
    Value *fill = c->row->kind ? arg_as(c, c->row->kind, c->dtype)
                               : build_int(c->b, c->dtype, c->row->option);
    return build_expand(c->b, fill, shape.items, (int)shape.count);
}

static bool is_real(Call *c, const char *name) {
    return arg_given(c, name) && dtype_is_float(arg_tensor(c, name)->dtype);
}

static Size arange_count(Call *c, Dtype dtype) {
    Builder *b = c->b;
    if (c->declared->rank == 1 && SHAPE_KNOWN(c->declared))
        return SIZE(c->declared->shape[0]);
    Value *span = arg_as(c, "end", dtype);
    if (arg_given(c, "start") && !arg_equals(c, "start", 0))
        span = build_binary(b, "sub", span, arg_as(c, "start", dtype));
    if (dtype == RUSH_F64) {
        span =
            build_unary(b, "ceil", build_binary(b, "div", span, arg_scalar(c, "step", dtype, 1)));
    } else if (arg_given(c, "step") && !arg_equals(c, "step", 1)) {
        Value *backwards = build_by(b, "mul", span, -1);
        span = build_by(b, "mul", build_binary(b, "div_floor", backwards, arg_as(c, "step", dtype)),
                        -1);
    }
    return size_from(b, span);
}

static Value *arange(Call *c) {
    Builder *b = c->b;
    bool real = is_real(c, "start") || is_real(c, "end") || is_real(c, "step");
    Dtype dtype = real && c->dtype != RUSH_I64 ? RUSH_F64 : RUSH_I64;
    Size count = arange_count(c, dtype);
    if (!dtype_is_float(c->dtype))
        dtype = RUSH_I64;
    Value *y = build_convert(b, build_iota(b, count), dtype);
    if (arg_given(c, "step") && !arg_equals(c, "step", 1))
        y = build_binary(b, "mul", y, arg_as(c, "step", dtype));
    if (arg_given(c, "start") && !arg_equals(c, "start", 0))
        y = build_binary(b, "add", y, arg_as(c, "start", dtype));
    return build_convert(b, y, c->dtype);
}

static Value *real_size(Builder *b, Size size) {
    return build_convert(b, size_value(b, size), RUSH_F64);
}

/* The nearest number that `dtype` holds, if both are floats. */
static Value *rounded_to(Builder *b, Value *x, Dtype dtype) {
    bool rounds = dtype_is_float(dtype) && dtype_is_float(x->dtype);
    return rounds ? build_convert(b, build_convert(b, x, dtype), x->dtype) : x;
}

/* In float64 or complex128, but rounded where PyTorch rounds, since models cut such points to
 * integers. Each half is measured from its own end. `step_dtype` is what the step is held in. */
static Value *evenly_spaced(Call *c, Dtype step_dtype) {
    Builder *b = c->b;
    Size count = arg_size(c, "steps", SIZE(0));
    Dtype dtype = widest_dtype(c->dtype);
    Value *start = build_convert(b, arg_as(c, "start", c->dtype), dtype);
    Value *end = build_convert(b, arg_as(c, "end", c->dtype), dtype);
    Value *last = build_by(b, "max", build_by(b, "sub", real_size(b, count), 1), 1);
    Value *span = rounded_to(b, build_binary(b, "sub", end, start), c->dtype);
    Value *step =
        build_binary(b, "div", span, build_convert(b, rounded_to(b, last, step_dtype), dtype));
    step = rounded_to(b, step, step_dtype);
    Value *i = build_convert(b, build_iota(b, count), RUSH_F64);
    Value *early = build_binary(b, "lt", build_by(b, "mul", i, 2), last);
    Value *steps = build_where(b, early, i, build_binary(b, "sub", i, last));
    steps = build_convert(b, rounded_to(b, steps, step_dtype), dtype);
    Value *offsets = build_binary(b, "mul", steps, step);
    /* For float32, PyTorch's multiplication and addition are fused. */
    if (working_dtype(step_dtype) != step_dtype)
        offsets = rounded_to(b, offsets, step_dtype);
    return build_binary(b, "add", build_where(b, early, start, end), offsets);
}

static Value *linspace(Call *c) {
    return build_convert(c->b, evenly_spaced(c, c->dtype), c->dtype);
}

static Value *logspace(Call *c) {
    Value *exponents = evenly_spaced(c, RUSH_F64);
    Value *y = build_binary(c->b, "pow", arg_scalar(c, "base", exponents->dtype, 10), exponents);
    return build_convert(c->b, y, c->dtype);
}

static Value *eye(Call *c) {
    Size rows = arg_size(c, "n", SIZE(0));
    Value *diagonal = build_compare_diagonals(c->b, "eq", rows, arg_size(c, "m", rows), SIZE(0));
    return build_convert(c->b, diagonal, c->dtype);
}

/* The cells of a triangle: their rows, and under those their columns. */
static Value *triangle_indices(Call *c) {
    Builder *b = c->b;
    Size rows = arg_size(c, "row", SIZE(0)), columns = arg_size(c, "col", SIZE(0));
    Value *kept = build_compare_diagonals(b, c->row->kind, rows, columns,
                                          arg_size(c, "offset", SIZE(0))),
          *cells;
    if (!require(c, c->declared->rank == 2 && SHAPE_KNOWN(c->declared), "its size must be fixed"))
        return kept;
    /* A stable sort brings them to the front, in row-major order. */
    build_sort(b, build_vector(b, kept), 0, true, SIZE(c->declared->shape[1]), &cells);
    cells = build_unsqueeze(b, cells, 0);
    Value *row = build_binary(b, "div_floor", cells, size_value(b, columns));
    Value *column = build_binary(b, "remainder", cells, size_value(b, columns));
    return build_convert(b, build_concat(b, IN(row, column), 0), c->dtype);
}

static Value *triangle(Call *c) {
    Value *x = arg_tensor(c, "self");
    return build_triangle(c->b, c->row->kind, x, arg_size(c, "diagonal", SIZE(0)));
}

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
        Value *both = build_binary(b, "add", mean, spread);
        sizes_of(b, both, shape.items);
        shape.count = both->rank;
    }
    Value *noise = build_random(b, "normal", c->dtype, shape.items, shape.count);
    return build_binary(b, "add", build_binary(b, "mul", noise, spread), mean);
}

static Value *random_integers(Call *c) {
    Builder *b = c->b;
    const char *end = arg_given(c, "high") ? "high" : "to";
    Size low = arg_size(c, "low", SIZE(0));
    Value *span = real_size(b, size_binary(b, "sub", arg_size(c, end, SIZE(1)), low));
    Value *offset = build_binary(b, "mul", draw(c, "uniform", RUSH_F64), span);
    Value *y = build_binary(b, "add", build_convert(b, offset, RUSH_I64), size_value(b, low));
    return build_convert(b, y, c->dtype);
}

/* Without `p`, the functional form takes its chances from `self`, and the in-place one is fair. */
static Value *bernoulli(Call *c) {
    /* Decomposition leaves only this trace of the dropouts that drop whole channels. */
    if (strstr(text_of(GET(c->node, "metadata", "torch_fn")), "dropout"))
        return refuse_training(c, "dropout is live");
    Value *chance = c->row->option && !arg_given(c, "p") ? arg_as(c, "self", RUSH_F32)
                                                         : arg_scalar(c, "p", RUSH_F32, 0.5);
    Value *hit = build_binary(c->b, "lt", draw(c, "uniform", RUSH_F32), chance);
    return build_convert(c->b, hit, c->dtype);
}

static Value *exponential_from(Builder *b, Value *uniform_noise) {
    return build_unary(b, "neg", build_unary(b, "log1p", build_unary(b, "neg", uniform_noise)));
}

static Value *exponential(Call *c) {
    Value *y = exponential_from(c->b, draw(c, "uniform", RUSH_F64));
    return build_convert(c->b, build_by(c->b, "div", y, arg_real(c, "lambd", 1)), c->dtype);
}

static Value *cauchy(Call *c) {
    Builder *b = c->b;
    Value *angle = build_by(b, "mul", build_by(b, "sub", draw(c, "uniform", RUSH_F64), 0.5), M_PI);
    Value *y = build_by(b, "mul", build_unary(b, "tan", angle), arg_real(c, "sigma", 1));
    return build_convert(b, build_by(b, "add", y, arg_real(c, "median", 0)), c->dtype);
}

static Value *log_normal(Call *c) {
    Builder *b = c->b;
    Value *y =
        build_by(b, "mul", draw(c, "normal", working_dtype(c->dtype)), arg_real(c, "std", 2));
    y = build_unary(b, "exp", build_by(b, "add", y, arg_real(c, "mean", 1)));
    return build_convert(b, y, c->dtype);
}

/* The number of the first trial that succeeds. */
static Value *geometric(Call *c) {
    Builder *b = c->b;
    Value *time = exponential_from(b, draw(c, "uniform", RUSH_F64));
    Value *failures =
        build_unary(b, "floor", build_by(b, "div", time, -log1p(-arg_real(c, "p", 0.5))));
    return build_convert(b, build_by(b, "add", failures, 1), c->dtype);
}

static Value *random_order(Call *c) {
    Size count = arg_size(c, "n", SIZE(0));
    Value *order;
    build_sort(c->b, build_random(c->b, "uniform", RUSH_F64, &count, 1), 0, false, count, &order);
    return build_convert(c->b, order, c->dtype);
}

/* With replacement, each sample is a point on the running total of the weights. Without, the
 * samples are the order of arrival in a race in which a class takes an exponential time over its
 * weight. */
static Value *multinomial(Call *c) {
    Builder *b = c->b;
    Value *weights = arg_as(c, "self", RUSH_F64), *order;
    Size count = arg_size(c, "num_samples", SIZE(1)), shape[MAX_RANK];
    int last = wrap_axis(c, -1, weights->rank);
    bool replaces = arg_bool(c, "replacement", false);
    build_check(b, build_by(b, "ge", weights, 0), "a probability is negative or NaN");
    build_check(b, build_by(b, "gt", build_reduce(b, "sum", weights, 1U << last, false), 0),
                "the probabilities add up to zero");
    sizes_of(b, weights, shape);
    if (replaces)
        shape[last] = count;
    Value *noise = build_random(b, "uniform", RUSH_F64, shape, weights->rank);
    if (replaces) {
        Value *totals = build_scan(b, "sum", weights, last);
        Value *whole = build_slice(b, totals, last, SIZE(-1), SIZE(INT64_MAX), SIZE(1));
        return build_search(b, build_binary(b, "div", totals, whole), noise, true);
    }
    Value *speeds = build_binary(b, "div", weights, exponential_from(b, noise));
    build_sort(b, speeds, last, true, count, &order);
    return order;
}

const Converter creation_converters[] = {
    {OPS("aten.zeros.default", "aten.empty.memory_format", "aten.empty_strided.default",
         "aten.empty_permuted.default", "aten.new_zeros.default", "aten.new_empty.default",
         "aten.new_empty_strided.default", "aten.zeros_like.default", "aten.empty_like.default",
         "aten.zero.default"),
     filled, "expand"},
    {OPS("aten.ones.default", "aten.new_ones.default", "aten.ones_like.default"), filled, "expand",
     .option = 1},
    {OPS("aten.full.default", "aten.new_full.default", "aten.full_like.default"), filled, "expand",
     "fill_value"},
    {OPS("aten.fill.Scalar", "aten.fill.Tensor"), filled, "expand", "value"},
    {OPS("aten.scalar_tensor.default"), filled, "expand", "s"},
    {OPS("aten.arange.default", "aten.arange.start", "aten.arange.start_step"), arange,
     "iota binary convert"},
    {OPS("aten.linspace.default", "aten.linspace.Tensor_Tensor", "aten.linspace.Tensor_Scalar",
         "aten.linspace.Scalar_Tensor"),
     linspace, "iota binary convert select"},
    {OPS("aten.logspace.default", "aten.logspace.Tensor_Tensor", "aten.logspace.Tensor_Scalar",
         "aten.logspace.Scalar_Tensor"),
     logspace, "iota binary convert select"},
    {OPS("aten.eye.default", "aten.eye.m"), eye, "iota binary convert"},
    {OPS("aten.tril.default"), triangle, "iota binary select", "le"},
    {OPS("aten.triu.default"), triangle, "iota binary select", "ge"},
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
    {OPS("aten.randperm.default", "aten.randperm.generator"), random_order, "random sort"},
    {OPS("aten.multinomial.default"), multinomial, "random binary unary sort reduce"},
    {OPS("aten.bernoulli.default"), bernoulli, "random binary convert", .option = true},
    {OPS("aten.bernoulli.p", "aten.bernoulli.Tensor", "aten.bernoulli_.float"), bernoulli,
     "random binary convert"},
    {OPS("aten.tril_indices.default"), triangle_indices, "iota binary sort concat", "le"},
    {OPS("aten.triu_indices.default"), triangle_indices, "iota binary sort concat", "ge"},
    {0},
};
