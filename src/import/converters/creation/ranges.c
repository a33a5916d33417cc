/* Operators that make a tensor from its description: constants, ranges and triangles. */
#include "import/graph/converter.h"

/* With the argument that the row's kind names, or else with its option. `empty` gives zeros. */
static Value *filled(Call *c) {
    Sizes shape = arg_result_shape(c);
    Value *fill =
        c->row->kind ? arg_operand(c, c->row->kind) : build_int(c->b, c->dtype, c->row->option);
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
    if (arg_differs(c, "start", 0))
        span = build_sub(b, span, arg_as(c, "start", dtype));
    if (dtype == RUSH_F64) {
        span = build_unary(b, "ceil", build_div(b, span, arg_scalar(c, "step", dtype, 1)));
    } else if (arg_differs(c, "step", 1)) {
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
    if (arg_differs(c, "step", 1))
        y = build_mul(b, y, arg_as(c, "step", dtype));
    if (arg_differs(c, "start", 0))
        y = build_add(b, y, arg_as(c, "start", dtype));
    return as_result(c, y);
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
    Value *start = build_convert(b, arg_operand(c, "start"), dtype);
    Value *end = build_convert(b, arg_operand(c, "end"), dtype);
    Value *last = build_by(b, "max", build_by(b, "sub", size_as(b, count, RUSH_F64), 1), 1);
    Value *span = rounded_to(b, build_sub(b, end, start), c->dtype);
    Value *step = build_div(b, span, build_convert(b, rounded_to(b, last, step_dtype), dtype));
    step = rounded_to(b, step, step_dtype);
    Value *i = build_convert(b, build_iota(b, count), RUSH_F64);
    Value *early = build_binary(b, "lt", build_by(b, "mul", i, 2), last);
    Value *steps = build_where(b, early, i, build_sub(b, i, last));
    steps = build_convert(b, rounded_to(b, steps, step_dtype), dtype);
    Value *offsets = build_mul(b, steps, step);
    /* For float32, PyTorch's multiplication and addition are fused. */
    if (working_dtype(step_dtype) != step_dtype)
        offsets = rounded_to(b, offsets, step_dtype);
    return build_add(b, build_where(b, early, start, end), offsets);
}

static Value *linspace(Call *c) {
    return as_result(c, evenly_spaced(c, c->dtype));
}

static Value *logspace(Call *c) {
    Value *exponents = evenly_spaced(c, RUSH_F64);
    Value *y = build_binary(c->b, "pow", arg_scalar(c, "base", exponents->dtype, 10), exponents);
    return as_result(c, y);
}

static Value *eye(Call *c) {
    Size rows = arg_size(c, "n", SIZE(0));
    return build_identity(c->b, c->dtype, rows, arg_size(c, "m", rows));
}

/* The cells of a triangle: their rows, and under those their columns. Both are running totals, of
 * steps that are out of the ordinary only where a row begins. The option is set for the upper. */
static Value *triangle_indices(Call *c) {
    Builder *b = c->b;
    if (!require(c, c->declared->rank == 2 && SHAPE_KNOWN(c->declared), "its size must be fixed"))
        return NULL;
    Size shape[] = {SIZE(2), SIZE(c->declared->shape[1])};
    if (shape[1].n == 0)
        return build_zeros(b, c->dtype, shape, 2);
    bool upper = c->row->option;
    Value *rows = build_iota(b, arg_size(c, "row", SIZE(0))), *zero = build_int(b, RUSH_I64, 0);
    Value *columns = arg_as(c, "col", RUSH_I64);
    Value *edges = build_add(b, rows, arg_scalar(c, "offset", RUSH_I64, 0));
    edges = build_clamp(b, build_by(b, "add", edges, !upper), zero, columns);
    Value *lengths = upper ? build_sub(b, columns, edges) : edges;
    Value *starts = build_sub(b, build_scan(b, "sum", lengths, 0), lengths);

    Value *lags = build_by(b, "add", upper ? build_sub(b, starts, edges) : starts, 1);
    Value *earlier = build_pad_axis(b, lags, 0, SIZE(1), SIZE(-1));
    Value *jumps[] = {build_unsqueeze(b, build_by(b, "min", rows, 1), 0),
                      build_unsqueeze(b, build_sub(b, earlier, lags), 0)};
    Value *past = build_by(b, "ge", starts, (double)shape[1].n);
    Value *steps = build_expand(b, build_unsqueeze(b, build_iota(b, SIZE(2)), 1), shape, 2);
    steps = build_add_at(b, steps, 1, build_masked(b, starts, past, 0),
                         build_masked(b, build_concat(b, (Inputs){jumps, 2}, 0), past, 0));
    return as_result(c, build_scan(b, "sum", steps, 1));
}

static Value *triangle(Call *c) {
    Value *x = arg_tensor(c, "self");
    return build_triangle(c->b, c->row->kind, x, arg_size(c, "diagonal", SIZE(0)));
}

const Converter ranges_converters[] = {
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
    {OPS("aten.tril_indices.default"), triangle_indices, "iota binary index_put scan"},
    {OPS("aten.triu_indices.default"), triangle_indices, "iota binary index_put scan",
     .option = true},
    {0},
};
