#include "emit/emitter.h"

#include <math.h>
#include <stdio.h>

HtpTensor refuse(OnnxEmitter *e, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!e->reason[0])
        vsnprintf(e->reason, sizeof e->reason, format, args);
    va_end(args);
    return (HtpTensor){++e->last_name, e->result};
}

void require_domain(OnnxEmitter *e, Domain domains, const char *what) {
    static const char *const names[] = {[FLOAT] = "float",
                                        [QUANTIZED_8] = "8-bit",
                                        [QUANTIZED_16] = "16-bit",
                                        [INTEGER] = "integer",
                                        [BOOLEAN] = "bool"};
    if (!(domains & e->domain))
        refuse(e, "the HTP has no %s %s", names[e->domain], what);
}

/* ---- Constants ---- */

HtpTensor constant(OnnxEmitter *e, HtpType type, Shape shape, void **data) {
    HtpTensor tensor = {++e->last_name, type};
    *data = onnx_constant(&e->onnx, tensor.name, type.dtype, &shape);
    return tensor;
}

HtpTensor filled(OnnxEmitter *e, HtpType type, Shape shape, double value) {
    void *data;
    HtpTensor tensor = constant(e, type, shape, &data);
    for (size_t i = 0, count = shape_volume(shape); data && i < count; i++)
        element_write(type, data, i, value);
    return tensor;
}

static HtpTensor number(OnnxEmitter *e, HtpType type, double value) {
    return filled(e, type, (Shape){0}, value);
}

HtpTensor scalar_as(OnnxEmitter *e, HtpType type, double value) {
    return filled(e, type, (Shape){1, {1}}, value);
}

HtpTensor scalar(OnnxEmitter *e, double value) {
    HtpType plain = PLAIN(e->domain == FLOAT ? RUSH_F32 : RUSH_I32);
    HtpType quantized = type_spanning(e->domain == QUANTIZED_16 ? RUSH_U16 : RUSH_U8, value, value);
    return scalar_as(e, e->domain & QUANTIZED ? quantized : plain, value);
}

HtpTensor int64s(OnnxEmitter *e, const int64_t *values, size_t count) {
    void *data;
    HtpTensor tensor = constant(e, PLAIN(RUSH_I64), (Shape){1, {(int64_t)count}}, &data);
    if (data)
        memcpy(data, values, count * sizeof *values);
    return tensor;
}

/* ---- Operators ---- */

/* Every name says which of our nodes it belongs to, for whoever reads Qualcomm's messages. */
static Name add_node(OnnxEmitter *e, const char *op, const Name *inputs, size_t input_count,
                     const Attribute *attributes, Name *second) {
    Name outputs[] = {e->last_name + 1, e->last_name + 2};
    e->last_name += 2;
    if (second)
        *second = outputs[1];
    char name[64];
    snprintf(name, sizeof name, "n%zu_%s", e->node->index, name_text(outputs[0]).text);
    onnx_node(&e->onnx,
              &(OnnxNode){op, name, inputs, outputs, input_count, second ? 2 : 1, attributes});
    return outputs[0];
}

static Name linear(OnnxEmitter *e, const char *op, Name x, HtpType type) {
    void *data;
    HtpTensor scale = constant(e, PLAIN(RUSH_F32), (Shape){0}, &data);
    if (data)
        *(float *)data = type.scale;
    Name inputs[] = {x, scale.name, number(e, PLAIN(type.dtype), type.zero).name};
    return add_node(e, op, inputs, COUNT_OF(inputs), NULL, NULL);
}

static Name real_form(OnnxEmitter *e, HtpTensor x) {
    return x.type.scale ? linear(e, "DequantizeLinear", x.name, x.type) : x.name;
}

static HtpTensor stored_form(OnnxEmitter *e, Name real, HtpType type) {
    return (HtpTensor){type.scale ? linear(e, "QuantizeLinear", real, type) : real, type};
}

HtpTensor scaled_constant(OnnxEmitter *e, Dtype dtype, Shape shape, int64_t axis,
                          size_t scale_count, void **data, float **scales) {
    Shape each = {scale_count > 1, {(int64_t)scale_count}};
    void *scale_data, *zeros;
    Name inputs[3];
    inputs[0] = constant(e, PLAIN(dtype), shape, data).name;
    inputs[1] = constant(e, PLAIN(RUSH_F32), each, &scale_data).name;
    inputs[2] = constant(e, PLAIN(dtype), each, &zeros).name;
    *scales = scale_data;
    if (!scale_data)
        *data = NULL;
    Name real = add_node(e, "DequantizeLinear", inputs, 3, ATTRIBUTES(INT("axis", axis)), NULL);
    return (HtpTensor){real, PLAIN(RUSH_F32)};
}

HtpTensor apply_with(OnnxEmitter *e, const char *op, HtpType type, HtpTensors inputs,
                     const Attribute *attributes, Name *second) {
    while (inputs.count > 1 && !inputs.items[inputs.count - 1].name)
        inputs.count--;
    Name *names = onnx_allocate(&e->onnx, inputs.count * sizeof *names);
    for (size_t i = 0; names && i < inputs.count; i++)
        names[i] = real_form(e, inputs.items[i]);
    return stored_form(e, add_node(e, op, names, inputs.count, attributes, second), type);
}

HtpTensor apply(OnnxEmitter *e, const char *op, HtpType type, HtpTensors inputs,
                const Attribute *attributes) {
    return apply_with(e, op, type, inputs, attributes, NULL);
}

HtpTensor compute(OnnxEmitter *e, const char *op, HtpType type, HtpTensors inputs,
                  const Attribute *attributes) {
    bool wide = type.dtype == RUSH_U16;
    for (size_t i = 0; i < inputs.count; i++)
        wide |= inputs.items[i].type.dtype == RUSH_U16;
    HtpTensor *widened = wide ? onnx_allocate(&e->onnx, inputs.count * sizeof *widened) : NULL;
    if (!widened)
        return apply(e, op, type, inputs, attributes);
    for (size_t i = 0; i < inputs.count; i++)
        widened[i] = as_type(e, inputs.items[i], type_widened(inputs.items[i].type));
    HtpTensor y = apply(e, op, type_widened(type), (HtpTensors){widened, inputs.count}, attributes);
    return as_type(e, y, type);
}

HtpTensor step(OnnxEmitter *e, const char *op, HtpTensor a, HtpTensor b) {
    return compute(e, op, e->result, IN(a, b), NULL);
}

HtpTensor convert(OnnxEmitter *e, HtpTensor x, HtpType type) {
    return stored_form(e, real_form(e, x), type);
}

HtpTensor cast(OnnxEmitter *e, HtpTensor x, Dtype dtype) {
    return apply(e, "Cast", PLAIN(dtype), IN(x), ATTRIBUTES(INT("to", onnx_type(dtype))));
}

/* A maximum that changes nothing, which Qualcomm's compiler fuses with nothing. */
static HtpTensor copy_as(OnnxEmitter *e, HtpTensor x, HtpType type) {
    return apply(e, "Max", type, IN(x, scalar_as(e, x.type, type_low(x.type))), NULL);
}

HtpTensor kept_apart(OnnxEmitter *e, HtpTensor x) {
    return copy_as(e, x, x.type);
}

HtpTensor as_type(OnnxEmitter *e, HtpTensor x, HtpType type) {
    if (!x.name || type_equal(x.type, type))
        return x;
    /* The HTP drops a plain conversion before a convolution, and then misreads the bias. */
    if (x.type.scale && x.type.dtype == type.dtype)
        return copy_as(e, x, type);
    return x.type.scale || type.scale ? convert(e, x, type) : cast(e, x, type.dtype);
}

HtpTensor mirror(OnnxEmitter *e, HtpTensor x) {
    return apply(e, "Neg", type_negated(x.type), IN(x), NULL);
}

/* A quantized minimum with a number may be lost if a maximum with one follows. */
static HtpTensor at_most(OnnxEmitter *e, HtpTensor x, double high) {
    x = mirror(e, x);
    return mirror(e, apply(e, "Max", x.type, IN(x, scalar_as(e, x.type, -high)), NULL));
}

HtpTensor clip(OnnxEmitter *e, HtpTensor x, HtpType type, double low, double high) {
    if (type.scale) { /* where the HTP may ignore a Clip's bounds */
        x = as_type(e, x, type);
        x = low > type_low(type) ? apply(e, "Max", type, IN(x, scalar_as(e, type, low)), NULL) : x;
        return high < type_high(type) ? at_most(e, x, high) : x;
    }
    HtpTensor lowest = number(e, PLAIN(RUSH_F32), low), highest = number(e, PLAIN(RUSH_F32), high);
    return apply(e, "Clip", type, IN(x, lowest, highest), NULL);
}

/* The HTP's exponent wraps around where a float32 would leave its range. 8 bits use a table. */
HtpTensor exponential(OnnxEmitter *e, HtpTensor x) {
    return step(e, "Exp", e->domain == QUANTIZED_8 ? x : clip(e, x, x.type, -80, 80), ABSENT);
}

HtpTensor reshape(OnnxEmitter *e, HtpTensor x, Shape shape) {
    return apply(e, "Reshape", x.type, IN(x, int64s(e, shape.sizes, (size_t)shape.rank)), NULL);
}

HtpTensor transpose(OnnxEmitter *e, HtpTensor x, const int64_t *axes, size_t rank) {
    return apply(e, "Transpose", x.type, IN(x), ATTRIBUTES(INTS("perm", axes, rank)));
}

HtpTensor slice(OnnxEmitter *e, HtpTensor x, int64_t axis, int64_t start, int64_t end,
                int64_t step) {
    HtpTensor starts = int64s(e, &start, 1), ends = int64s(e, &end, 1);
    HtpTensor axes = int64s(e, &axis, 1), steps = int64s(e, &step, 1);
    return apply(e, "Slice", x.type, IN(x, starts, ends, axes, steps), NULL);
}

HtpTensor expand(OnnxEmitter *e, HtpTensor x, Shape shape) {
    return apply(e, "Expand", x.type, IN(x, int64s(e, shape.sizes, (size_t)shape.rank)), NULL);
}

HtpType intermediate(const OnnxEmitter *e, double low, double high) {
    return e->domain & QUANTIZED ? type_spanning(RUSH_U16, low, high) : PLAIN(RUSH_F32);
}

/* ---- Operands ---- */

static bool is_real(const rush_value *value) {
    return value->quant || value->dtype == RUSH_F32 || value->dtype == RUSH_F16;
}

/* A constant with one scale keeps it. Any other gets 16 bits, unless it is a single number. */
static HtpType quantized_type(OnnxEmitter *e, const rush_value *value) {
    if (value->quant && value->quant->count == 1 && value->dtype != RUSH_I32)
        return type_of(value);
    RealRange span = range_of(value);
    if (!isfinite(span.low) || !isfinite(span.high))
        return refuse(e, "a constant that is not finite cannot be quantized").type;
    Dtype dtype = span.low == span.high && e->domain == QUANTIZED_8 ? RUSH_U8 : RUSH_U16;
    return type_spanning(dtype, span.low, span.high);
}

HtpTensor operand(OnnxEmitter *e, size_t input) {
    const rush_value *value = e->node->inputs[input];
    if (!value)
        return ABSENT;
    HtpType type = type_of(value);
    if (is_real(value) && !(e->domain & QUANTIZED))
        type = PLAIN(RUSH_F32);
    else if (is_real(value) && value->data)
        type = quantized_type(e, value);
    return operand_as(e, input, type);
}

bool is_split_square(const rush_value *value) {
    const int64_t *end = value->shape + value->rank;
    return value->rank >= 3 && end[-1] > 1 && end[-3] == end[-1] &&
           ELEMENTS(value) == end[-1] * end[-1];
}

/* The same tensor, made so that a transpose of it by ONNX Runtime starts from another shape. */
static HtpTensor from_channels_last(OnnxEmitter *e, HtpTensor x, const rush_value *square) {
    int64_t size = square->shape[3];
    x = transpose(e, reshape(e, x, (Shape){2, {size, size}}), (const int64_t[]){1, 0}, 2);
    x = reshape(e, x, (Shape){4, {1, 1, size, size}});
    return transpose(e, x, (const int64_t[]){0, 3, 1, 2}, 4);
}

HtpTensor operand_as(OnnxEmitter *e, size_t input, HtpType type) {
    const rush_value *value = e->node->inputs[input];
    if (!value)
        return ABSENT;
    if (!value->data) {
        HtpTensor x =
            as_type(e, e->values ? e->values[value->id] : (HtpTensor){1, type_of(value)}, type);
        return value->rank == 4 && is_split_square(value) ? from_channels_last(e, x, value) : x;
    }
    void *data;
    HtpTensor tensor = constant(e, type, shape_of(value), &data);
    for (size_t i = 0, count = ELEMENTS(value); data && i < count; i++)
        element_write(type, data, i, real_at(value, i));
    return tensor;
}

void define(OnnxEmitter *e, size_t output, HtpTensor tensor) {
    const rush_value *value = e->node->outputs[output];
    HtpType type = type_of(value);
    tensor = as_type(e, tensor, type);
    if (value->quant) {
        int32_t offset = unsigned_offset(value);
        int32_t low = value->quant->min + offset, high = value->quant->max + offset;
        if (low > 0 || high < type_top(type))
            tensor = clip(e, tensor, type, (low - type.zero) * (double)type.scale,
                          (high - type.zero) * (double)type.scale);
    }
    if (e->values)
        e->values[value->id] = tensor;
}
