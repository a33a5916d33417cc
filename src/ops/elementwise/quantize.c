/* quantize and dequantize, and the rounding that gives quantized types their meaning. */
#include "ops/kernel.h"

/* The block of the element at `index`, and how many elements from there on share it. */
static int64_t block_at(const Quant *quant, const Tensor *x, int64_t index, int64_t *run) {
    int64_t block = 0, blocks = 1, inner = 1;
    *run = ELEMENTS(x) - index;
    for (int axis = x->rank - 1; axis >= 0 && quant->count > 1; axis--) {
        int64_t size = x->shape[axis], width = quant->block[axis];
        if (width && width < size) {
            int64_t position = index / inner % size;
            int64_t left = min_int(width - position % width, size - position);
            *run = min_int(*run, left * inner - index % inner);
            block += position / width * blocks;
            blocks *= (size - 1) / width + 1;
        }
        inner *= size;
    }
    return block;
}

Status fail_rounding_nan(void) {
    return fail(RUSH_INVALID_ARGUMENT, "a NaN cannot be quantized");
}

static int64_t held_to(const Quant *quant, double q) {
    return q > quant->max ? quant->max : q > quant->min ? (int64_t)q : quant->min;
}

Status quantize_elements(const Tensor *to, const Tensor *from, const Quant *quant) {
    const float *x = from->data;
    for (int64_t i = 0, count = ELEMENTS(to), run; i < count;) {
        int64_t block = block_at(quant, to, i, &run);
        float inverse = 1.0F / quant->scales[block];
        for (; run; run--, i++) {
            if (isnan(x[i]) && isfinite(quant->scales[block]))
                return fail_rounding_nan();
            double q = (double)rintf(x[i] * inverse) + quant->zero_points[block];
            put_int(to, i, held_to(quant, q));
        }
    }
    return NULL;
}

Status dequantize_elements(const Tensor *to, const Tensor *from, const Quant *quant) {
    float *y = to->data;
    for (int64_t i = 0, count = ELEMENTS(to), run; i < count;) {
        int64_t block = block_at(quant, to, i, &run);
        for (; run; run--, i++)
            y[i] = (float)(get_int(from, i) - quant->zero_points[block]) * quant->scales[block];
    }
    return NULL;
}

enum { QUANTIZED = INTEGERS & ~INDICES };

static Status check_parameters(const Node *node, Dtype storage) {
    const Value *x = node->inputs[0], *scale = node->inputs[1], *zero_point = node->inputs[2];
    int64_t min = rush_attr_int(node, "min"), max = rush_attr_int(node, "max"), block[MAX_RANK];
    bool quantizes = x->dtype == RUSH_F32;
    TRY(check_dtype(scale, 1 << RUSH_F32 | (quantizes ? 1 << RUSH_F64 : 0)));
    TRY(check_dtype(zero_point,
                    1 << RUSH_I32 | (quantizes && scale->rank ? 1 << scale->dtype : 0)));
    REQUIRE(dtype_min(storage) <= min && min <= max && max <= dtype_max(storage),
            "%" PRId64 " to %" PRId64 " is not a range of %s", min, max, rush_dtype_name(storage));
    TRY(read_sizes(rush_attr_find(node, "block"), 0, x->rank, block));
    int64_t count = quant_block_count(block, x->shape, x->rank);
    REQUIRE(sizes_agree(count, ELEMENTS(scale)) && sizes_agree(count, ELEMENTS(zero_point)),
            "%" PRId64 " scales and zero points are needed, not %s and %s", count,
            SHAPE_TEXT(scale), SHAPE_TEXT(zero_point));
    return NULL;
}

static Quant read_parameters(const Node *node, const Evaluation *e) {
    Quant quant = {.count = (size_t)ELEMENTS(e->in[1]),
                   .scales = e->in[1]->data,
                   .zero_points = e->in[2]->data,
                   .min = (int32_t)rush_attr_int(node, "min"),
                   .max = (int32_t)rush_attr_int(node, "max")};
    for (int axis = 0; axis < e->in[0]->rank; axis++)
        quant.block[axis] = rush_attr_ints(node, "block")[axis];
    return quant;
}

static Status quantize_infer(const Node *node, Value *out) {
    TRY(infer_cast(node, 1 << RUSH_F32, QUANTIZED, out));
    return check_parameters(node, out->dtype);
}

/* x / scale, rounded, and the zero point, with the roundings that PyTorch's type promotion makes.
 */
static double steps_of(float x, const Tensor *scales, const Tensor *zero_points, int64_t block) {
    double inverse = 1 / get_real(scales, block), zero = get_real(zero_points, block);
    bool in_double = scales->dtype == RUSH_F64 && scales->rank > 0;
    double steps = in_double ? x * inverse : x * (float)inverse;
    if (zero_points->dtype == RUSH_I32)
        return rint(steps) + zero;
    return in_double ? rint(steps + zero) : rintf((float)steps + (float)zero);
}

static Status quantize_reference(const Node *node, const Evaluation *e) {
    const Quant quant = read_parameters(node, e); /* for its blocks and its range */
    const float *x = e->in[0]->data;
    for (int64_t i = 0, count = ELEMENTS(e->out[0]), run; i < count;) {
        int64_t block = block_at(&quant, e->out[0], i, &run);
        for (; run; run--, i++) {
            if (isnan(x[i]) && isfinite(get_real(e->in[1], block)))
                return fail_rounding_nan();
            put_int(e->out[0], i, held_to(&quant, steps_of(x[i], e->in[1], e->in[2], block)));
        }
    }
    return NULL;
}

const Op op_quantize = {
    .name = "quantize",
    .flags = OP_ANY_LAYOUT | OP_NO_QUANT,
    ARITY(3, 1),
    .attrs =
        ATTR_SPECS({"dtype", ATTR_INT}, {"min", ATTR_INT}, {"max", ATTR_INT}, {"block", ATTR_INTS}),
    .infer = quantize_infer,
    .reference = quantize_reference,
};

static Status dequantize_infer(const Node *node, Value *out) {
    const Value *q = node->inputs[0];
    TRY(check_dtype(q, QUANTIZED));
    set_type(out, RUSH_F32, q->shape, q->rank);
    return check_parameters(node, q->dtype);
}

static Status dequantize_reference(const Node *node, const Evaluation *e) {
    Quant quant = read_parameters(node, e);
    return dequantize_elements(e->out[0], e->in[0], &quant);
}

const Op op_dequantize = {
    .name = "dequantize",
    .flags = OP_ANY_LAYOUT | OP_NO_QUANT,
    ARITY(3, 1),
    .attrs = ATTR_SPECS({"min", ATTR_INT}, {"max", ATTR_INT}, {"block", ATTR_INTS}),
    .traits = TRAITS({.traits = TRAIT_DEQUANTIZES}),
    .infer = dequantize_infer,
    .reference = dequantize_reference,
};
