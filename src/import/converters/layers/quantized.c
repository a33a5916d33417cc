/* The operators that PT2E and torchao put around a quantized model's float operators. */
#include "import/graph/converter.h"
#include "import/sizes/numbers.h"
#include "ops/element.h"

#include <float.h>
#include <math.h>

#define PT2E "quantized_decomposed."

/* Which elements share a scale. */
typedef enum Granularity { PER_TENSOR, PER_CHANNEL, PER_TOKEN, PER_GROUP, PER_BLOCK } Granularity;

static Attr block_of(Call *c, const Value *x, int64_t block[MAX_RANK]) {
    Granularity granularity = (Granularity)c->row->option;
    Ints given = arg_ints(c, "block_size");
    for (int axis = 0; axis < x->rank; axis++) {
        if (granularity == PER_BLOCK)
            block[axis] = given.items[axis] == x->shape[axis] ? 0 : given.items[axis];
        else if (granularity == PER_TOKEN || granularity == PER_GROUP)
            block[axis] = axis < x->rank - 1 ? 1 : arg_int(c, "group_size", 0);
        else
            block[axis] = granularity == PER_CHANNEL && axis == arg_axis(c, "axis", 0, x->rank);
    }
    return A_INTS("block", block, x->rank);
}

static bool has_fractions(const Value *x) {
    for (int64_t i = 0; x->data && dtype_is_float(x->dtype) && i < ELEMENTS(x); i++)
        if (fmod(load_real(x->data, x->dtype, i), 1) != 0)
            return true;
    return false;
}

/* The scale and the zero point follow the input, or for torchao its block size. */
static Value *scale_argument(Call *c) {
    return arg_tensor(c, c->row->option == PER_BLOCK ? "2" : "1");
}

static Value *zero_point_as(Call *c, Value *scale, Dtype dtype) {
    Value *zero_point = arg_optional(c, c->row->option == PER_BLOCK ? "3" : "2", 0);
    if (!zero_point)
        return build_expand_as(c->b, build_int(c->b, dtype, 0), scale);
    require(c, dtype_is_float(dtype) || !has_fractions(zero_point),
            "its zero points are not whole numbers");
    return number_convert(c->b, zero_point, dtype);
}

/* True if PyTorch gets from a float64 scale what it would from the nearest float32. */
static bool rounds_as_float32(const Call *c, const Value *scale) {
    const Node *cast =
        scale->producer && scale->producer->op == &op_convert ? scale->producer : NULL;
    if (c->row->option == PER_TENSOR && scale->data && ELEMENTS(scale) == 1) {
        double value = load_real(scale->data, RUSH_F64, 0);
        return (float)(1 / value) == 1 / (float)value;
    }
    if (c->row->option == PER_TENSOR)
        return cast && cast->inputs[0]->dtype == RUSH_F32;
    /* The archive says that this gives float64, and PyTorch gives float32. */
    return cast && cast->origin &&
           strcmp(cast->origin->op, PT2E "choose_qparams_per_token.default") == 0;
}

/* A tensor's one scale is a Python number. Any other is a tensor, whose type the product takes. */
static Value *quantizing_scale(Call *c) {
    Value *scale = scale_argument(c);
    if (scale->dtype != RUSH_F64 || rounds_as_float32(c, scale))
        scale = number_convert(c->b, scale, RUSH_F32);
    if (c->row->option != PER_TENSOR)
        return scale->rank ? scale : build_vector(c->b, scale);
    return scale->dtype == RUSH_F64 && scale->rank ? build_reshape(c->b, scale, NULL, 0) : scale;
}

static Value *quantize(Call *c) {
    Value *x = arg_as(c, "input", RUSH_F32), *scale = quantizing_scale(c);
    bool adds_first = c->row->option == PER_TOKEN || c->row->option == PER_GROUP;
    Value *zero_point = zero_point_as(c, scale, adds_first ? scale->dtype : RUSH_I32);
    int64_t block[MAX_RANK];
    if (!require(c, dtype_is_integer(c->dtype), "only integers are supported"))
        return x;
    return build(
        c->b, &op_quantize, IN(x, scale, zero_point),
        ATTRS(A_INT("dtype", c->dtype), A_INT("min", arg_int(c, "quant_min", dtype_min(c->dtype))),
              A_INT("max", arg_int(c, "quant_max", dtype_max(c->dtype))), block_of(c, x, block)));
}

static Value *dequantize(Call *c) {
    Value *q = arg_tensor(c, "input"), *scale = number_convert(c->b, scale_argument(c), RUSH_F32);
    Value *zero_point = zero_point_as(c, scale, RUSH_I32);
    int64_t block[MAX_RANK];
    if (!require(c, dtype_is_integer(q->dtype), "only integers are supported"))
        return q;
    Value *x = build(c->b, &op_dequantize, IN(q, scale, zero_point),
                     ATTRS(A_INT("min", arg_int(c, "quant_min", dtype_min(q->dtype))),
                           A_INT("max", arg_int(c, "quant_max", dtype_max(q->dtype))),
                           block_of(c, q, block)));
    return as_result(c, x);
}

/* ---- Fake quantization: a float that is rounded to a grid, and stays a float ---- */

/* The narrowest that holds the range. */
static Dtype integer_dtype(int64_t min, int64_t max) {
    static const Dtype dtypes[] = {RUSH_I8, RUSH_U8, RUSH_I16, RUSH_U16};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (min >= dtype_min(dtypes[i]) && max <= dtype_max(dtypes[i]))
            return dtypes[i];
    return RUSH_I32;
}

/* Shaped to broadcast against `x`. */
static Value *parameter_for(Call *c, Value *x, Value *parameter) {
    if (c->row->option == PER_TENSOR)
        return build_reshape(c->b, parameter, NULL, 0);
    return build_along(c->b, parameter, arg_axis(c, "axis", 0, x->rank), x->rank);
}

/* A pair of quantize and dequantize nodes, which can run as integers, unless the input is float64
 * or a channel's zero point is a float. The row's kind says that float zero points are rounded. */
static Value *fake_quantize(Call *c) {
    Builder *b = c->b;
    int64_t min = arg_int(c, "quant_min", 0), max = arg_int(c, "quant_max", 0), block[MAX_RANK];
    Value *x = arg_working(c, "0");
    Value *scale = number_convert(b, arg_tensor(c, "1"), RUSH_F32), *zero = arg_tensor(c, "2");
    if (c->row->kind)
        zero = build_by(b, "min", build_by(b, "max", build_unary(b, "round", zero), (double)min),
                        (double)max);
    bool is_whole = c->row->kind || c->row->option == PER_TENSOR || !dtype_is_float(zero->dtype) ||
                    arg_given(c, "zero_points"); /* PT2E's form cuts off their fractions */
    zero = number_convert(b, zero, is_whole ? RUSH_I32 : RUSH_F32);

    Value *step = parameter_for(c, x, scale);
    Value *shift = build_convert(b, parameter_for(c, x, zero), x->dtype);
    Value *inverse = build_div(b, build_real(b, RUSH_F32, 1), step);
    Value *q = build_mul(b, x, build_convert(b, inverse, x->dtype));
    q = is_whole ? build_add(b, build_unary(b, "round", q), shift)
                 : build_unary(b, "round", build_add(b, q, shift));
    Value *held = build_by(b, "min", build_by(b, "max", q, (double)min), (double)max), *y;
    Value *in_range = build_binary(b, "eq", held, q);
    if (is_whole && x->dtype == RUSH_F32) {
        Attr limits[] = {A_INT("min", min), A_INT("max", max), block_of(c, x, block)};
        q = build(b, &op_quantize, IN(x, scale, zero),
                  ATTRS(A_INT("dtype", integer_dtype(min, max)), limits[0], limits[1], limits[2]));
        y = build(b, &op_dequantize, IN(q, scale, zero), (Attrs){limits, COUNT_OF(limits)});
    } else {
        Dtype dtype = c->row->option == PER_TENSOR ? RUSH_F32 : RUSH_F64; /* as PyTorch has it */
        y = build_sub(b, build_convert(b, held, dtype), build_convert(b, shift, dtype));
        y = build_mul(b, y, build_convert(b, step, dtype));
    }
    y = as_result(c, y);
    if (arg_given(c, "fake_quant_enabled")) {
        Value *idle = build_by(b, "lt", build_reshape(b, arg_tensor(c, "3"), NULL, 0), 1);
        in_range = build_binary(b, "or", in_range, idle);
        y = build_where(b, idle, arg_tensor(c, "0"), y);
    }
    give(c, 1, in_range);
    return y;
}

/* ---- ExecuTorch's embeddings. Only the rows that are looked up are unpacked. ---- */

/* The row's option is the number of bits in a weight. */
static Value *packed_rows(Call *c, Value *indices) {
    Builder *b = c->b;
    int64_t bits = c->row->option;
    Value *rows = build_take(b, arg_tensor(c, "weight"), 0, indices);
    if (bits == 8)
        return rows;
    /* Halves of a byte are stored from its high end, and quarters from its low end. */
    static const int32_t halves[] = {4, 0}, quarters[] = {0, 2, 4, 6};
    Value *shifts =
        build_constant(b, RUSH_I32, &(int64_t){8 / bits}, 1, bits == 4 ? halves : quarters);
    rows = build_unsqueeze(b, build_convert(b, rows, RUSH_I32), rows->rank);
    rows = build_by(b, "and", build_binary(b, "shift_right", rows, shifts), (1 << bits) - 1);
    return build_flatten(b, build_by(b, "sub", rows, 1 << (bits - 1)), rows->rank - 2,
                         rows->rank - 1);
}

/* One for each group of a row, with a last axis for the group's weights. */
static Value *group_parameters(Call *c, Value *table, Value *indices) {
    table = table->rank == 1 ? build_unsqueeze(c->b, table, 1) : table;
    Value *rows = build_convert(c->b, build_take(c->b, table, 0, indices), RUSH_F32);
    return build_unsqueeze(c->b, rows, rows->rank);
}

static Value *quantized_embedding(Call *c) {
    Builder *b = c->b;
    Value *indices = arg_as(c, "indices", RUSH_I64), *table = arg_tensor(c, "weight_scales");
    Value *scales = group_parameters(c, table, indices);
    Value *y = build_convert(b, packed_rows(c, indices), RUSH_F32);
    int axis = indices->rank;
    y = build_unflatten(b, y, axis, size_div(b, size_of(b, y, axis), size_of(b, scales, axis)));
    if (arg_given(c, "weight_zero_points"))
        y = build_sub(b, y, group_parameters(c, arg_tensor(c, "weight_zero_points"), indices));
    y = build_flatten(b, build_mul(b, y, scales), axis, axis + 1);
    return as_result(c, build_convert(b, y, table->dtype));
}

static Value *convert(Call *c) {
    return arg_operand(c, "input");
}

/* ---- Parameters that are found at run time ---- */

/* The least or greatest of 0 and the input: of all of it, or of each token. */
static Value *extreme(Call *c, const char *kind) {
    Value *x = arg_as(c, "input", RUSH_F32);
    if (c->row->option == PER_TOKEN)
        x = build_reduce_span(c->b, kind, x, x->rank - 1, x->rank - 1, true);
    else
        x = build_unsqueeze(c->b, build_reduce_span(c->b, kind, x, 0, x->rank - 1, false), 0);
    return build_by(c->b, kind, x, 0);
}

static Value *give_parameters(Call *c, Value *scale, Value *zero_point) {
    if (c->result_count > 1)
        give(c, 1, build_convert(c->b, zero_point, c->declared[1].dtype));
    return as_result(c, scale);
}

static Value *choose_asymmetric(Call *c) {
    Builder *b = c->b;
    double min = arg_real(c, "quant_min", INT8_MIN), max = arg_real(c, "quant_max", INT8_MAX);
    Value *low = extreme(c, "min"), *high = extreme(c, "max");
    Value *scale = build_by(b, "div", build_sub(b, high, low), max - min);
    scale = build_by(b, "max", scale, arg_real(c, "eps", FLT_EPSILON));
    Value *steps = build_div(b, low, scale), *zero_point;
    if (c->row->option == PER_TOKEN) {
        /* This form anchors the end of the range that is nearer to zero. */
        Value *steps_up = build_div(b, high, scale);
        Value *bias =
            build_add(b, build_by(b, "add", steps, min), build_by(b, "add", steps_up, max));
        zero_point = build(b, &op_select,
                           IN(build_by(b, "gt", bias, 0), build_by(b, "sub", steps, min),
                              build_by(b, "sub", steps_up, max)),
                           NO_ATTRS);
        zero_point = build_unary(b, "round", zero_point);
    } else {
        zero_point = build_by(b, "sub", build_unary(b, "round", steps), min);
    }
    zero_point = build_by(b, "max", build_neg(b, zero_point), min);
    return give_parameters(c, scale, build_by(b, "min", zero_point, max));
}

static Value *choose_symmetric(Call *c) {
    Builder *b = c->b;
    Value *peak = build_binary(b, "max", build_neg(b, extreme(c, "min")), extreme(c, "max"));
    Value *scale;
    if (c->row->option == PER_TOKEN) {
        scale = build_by(b, "div", build_by(b, "max", peak, 1e-5), INT8_MAX);
    } else {
        double steps = (arg_real(c, "quant_max", 0) - arg_real(c, "quant_min", 0)) / 2;
        scale = build_by(b, "max", build_by(b, "div", peak, steps), arg_real(c, "eps", 0));
    }
    int64_t middle = arg_dtype(c, "dtype", RUSH_I8) == RUSH_U8 ? 128 : 0;
    return give_parameters(c, scale, build_expand_as(b, build_int(b, RUSH_I64, middle), scale));
}

/* The least or greatest of 0 and each block, where a block spans an axis or is one element of it.
 */
static Value *block_extreme(Call *c, const char *kind) {
    Value *x = arg_as(c, "input", RUSH_F32);
    Ints block = arg_ints(c, "block_size");
    for (int axis = 0; axis < x->rank; axis++) {
        require(c, block.items[axis] == 1 || block.items[axis] == x->shape[axis],
                "activations can have a scale for each row or tensor, but not for each group");
        if (block.items[axis] != 1)
            x = build_reduce_span(c->b, kind, x, axis, axis, true);
    }
    for (int axis = x->rank - 1; axis >= 0 && x->rank > c->declared->rank; axis--)
        if (block.items[axis] != 1)
            x = build_squeeze(c->b, x, axis);
    return build_by(c->b, kind, x, 0);
}

static Value *choose_affine(Call *c) {
    Builder *b = c->b;
    Dtype target = arg_dtype(c, "target_dtype", RUSH_I8);
    if (!require(c, dtype_is_integer(target), "only integers are supported"))
        return arg_tensor(c, "input");
    double min = arg_real(c, "quant_min", (double)dtype_min(target));
    double max = arg_real(c, "quant_max", (double)dtype_max(target));
    double eps = arg_real(c, "eps", arg_tensor(c, "input")->dtype == RUSH_F16 ? 0x1p-14 : FLT_MIN);
    const char *mapping = arg_text(c, "mapping_type", "");
    Value *low = block_extreme(c, "min"), *high = block_extreme(c, "max"), *scale;
    if (strcmp(mapping, "ASYMMETRIC") == 0) {
        scale = build_by(b, "div", build_sub(b, high, low), max - min);
        scale = build_by(b, "max", scale, eps);
        Value *steps = build_unary(b, "round", build_div(b, low, scale));
        Value *zero_point = build_neg(b, build_by(b, "sub", steps, min));
        zero_point = build_by(b, "min", build_by(b, "max", zero_point, min), max);
        return give_parameters(c, scale, zero_point);
    }
    /* The other kind, SYMMETRIC_NO_CLIPPING_ERR, fits each end to its own limit. */
    bool even = strcmp(mapping, "SYMMETRIC") == 0;
    Value *below = build_by(b, "div", low, even ? (min - max) / 2 : min);
    Value *above = build_by(b, "div", high, even ? (max - min) / 2 : max);
    scale = build_where(b, build_binary(b, "gt", below, above), below, above);
    scale = build_by(b, "max", scale, eps);
    Value *middle = build_real(b, RUSH_F32, trunc((max + min + 1) / 2));
    return give_parameters(c, scale, build_expand_as(b, middle, scale));
}

const Converter quantized_converters[] = {
    {OPS(PT2E "quantize_per_tensor.default", PT2E "quantize_per_tensor.tensor",
         PT2E "quantize_per_tensor.tensor2"),
     quantize, "quantize", NULL, PER_TENSOR},
    {OPS(PT2E "quantize_per_channel.default"), quantize, "quantize", NULL, PER_CHANNEL},
    {OPS(PT2E "quantize_per_token.default"), quantize, "quantize", NULL, PER_TOKEN},
    {OPS(PT2E "quantize_per_channel_group.default"), quantize, "quantize", NULL, PER_GROUP},
    {OPS("torchao.quantize_affine.default"), quantize, "quantize", NULL, PER_BLOCK},

    {OPS(PT2E "dequantize_per_tensor.default", PT2E "dequantize_per_tensor.tensor",
         PT2E "dequantize_per_tensor.tensor2"),
     dequantize, "dequantize", NULL, PER_TENSOR},
    {OPS(PT2E "dequantize_per_channel.default"), dequantize, "dequantize", NULL, PER_CHANNEL},
    {OPS(PT2E "dequantize_per_token.default"), dequantize, "dequantize", NULL, PER_TOKEN},
    {OPS(PT2E "dequantize_per_channel_group.default"), dequantize, "dequantize", NULL, PER_GROUP},
    {OPS("torchao.dequantize_affine.default"), dequantize, "dequantize", NULL, PER_BLOCK},

    {OPS(PT2E "choose_qparams.tensor"), choose_asymmetric, "reduce binary unary", NULL, PER_TENSOR},
    {OPS(PT2E "choose_qparams_per_token_asymmetric.default",
         PT2E "_choose_qparams_per_token_asymmetric_impl.default"),
     choose_asymmetric, "reduce binary unary select", NULL, PER_TOKEN},
    {OPS(PT2E "choose_qparams_symmetric.tensor"), choose_symmetric, "reduce binary unary", NULL,
     PER_TENSOR},
    {OPS(PT2E "choose_qparams_per_token.default"), choose_symmetric, "reduce binary unary", NULL,
     PER_TOKEN},
    {OPS("torchao.choose_qparams_affine.default"), choose_affine, "reduce binary unary select"},

    {OPS("aten.fake_quantize_per_tensor_affine.default",
         "aten.fake_quantize_per_tensor_affine.tensor_qparams",
         "aten.fake_quantize_per_tensor_affine_cachemask.default",
         "aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default"),
     fake_quantize, "quantize dequantize", NULL, PER_TENSOR},
    {OPS("aten._fake_quantize_learnable_per_tensor_affine.default"), fake_quantize,
     "quantize dequantize", "round", PER_TENSOR},
    {OPS("aten.fake_quantize_per_channel_affine.default",
         "aten.fake_quantize_per_channel_affine_cachemask.default",
         PT2E "fake_quant_per_channel.default"),
     fake_quantize, "quantize dequantize", NULL, PER_CHANNEL},
    {OPS("aten._fake_quantize_learnable_per_channel_affine.default"), fake_quantize,
     "quantize dequantize", "round", PER_CHANNEL},

    {OPS(PT2E "embedding_byte.default", PT2E "embedding_byte.dtype"), quantized_embedding,
     "index convert binary", NULL, 8},
    {OPS(PT2E "embedding_4bit.default", PT2E "embedding_4bit.dtype"), quantized_embedding,
     "index convert binary", NULL, 4},
    {OPS(PT2E "embedding_2bit.default", PT2E "embedding_2bit.dtype"), quantized_embedding,
     "index convert binary", NULL, 2},
    {OPS(PT2E "convert_element_type.no_fuse"), convert, "convert"},
    {0},
};
