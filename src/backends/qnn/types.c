#include "types.h"

#include <math.h>

#define HALF_MAX 65504.0

int32_t unsigned_offset(const rush_value *value) {
    return !value->quant ? 0 : value->dtype == RUSH_I8 ? 128 : value->dtype == RUSH_I16 ? 32768 : 0;
}

Type type_of(const rush_value *value) {
    if (!value->quant)
        return PLAIN(value->dtype == RUSH_I64 ? RUSH_I32 : value->dtype);
    bool narrow = value->dtype == RUSH_I8 || value->dtype == RUSH_U8;
    return (Type){narrow ? RUSH_U8 : RUSH_U16, value->quant->scales[0],
                  value->quant->zero_points[0] + unsigned_offset(value)};
}

Shape shape_of(const rush_value *value) {
    Shape shape = {value->rank ? value->rank : 1, {1}};
    memcpy(shape.sizes, value->shape, (size_t)value->rank * sizeof *shape.sizes);
    return shape;
}

size_t elements_of(const rush_value *value) {
    Shape shape = shape_of(value);
    return shape_elements(&shape);
}

bool type_equal(Type a, Type b) {
    return a.dtype == b.dtype && a.scale == b.scale && a.zero == b.zero;
}

int32_t type_top(Type type) {
    return type.dtype == RUSH_U8 ? UINT8_MAX : UINT16_MAX;
}

double type_low(Type type) {
    return type.scale ? -type.zero * (double)type.scale : -HALF_MAX;
}

double type_high(Type type) {
    return type.scale ? (type_top(type) - type.zero) * (double)type.scale : HALF_MAX;
}

double type_magnitude(Type type) {
    return fmax(-type_low(type), type_high(type));
}

Type type_spanning(rush_dtype dtype, double low, double high) {
    Type type = {dtype, 1, 0};
    low = fmin(low, 0);
    high = fmax(high, 0);
    if (high > low) {
        type.scale = (float)fmax((high - low) / type_top(type), 1e-30);
        type.zero = (int32_t)rint(-low / type.scale);
    }
    return type;
}

Type type_widened(Type type) {
    return type.dtype == RUSH_U8 ? (Type){RUSH_U16, type.scale / 256, type.zero * 256} : type;
}

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp(fraction, -24)
                                       : ldexp(fraction + 1024, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

static double stored_at(rush_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case RUSH_F32:
        return ((const float *)data)[index];
    case RUSH_F16:
        return half_value(((const uint16_t *)data)[index]);
    case RUSH_I8:
        return ((const int8_t *)data)[index];
    case RUSH_I16:
        return ((const int16_t *)data)[index];
    case RUSH_U16:
        return ((const uint16_t *)data)[index];
    case RUSH_I32:
        return ((const int32_t *)data)[index];
    case RUSH_I64:
        return (double)((const int64_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index];
    }
}

static size_t block_of(const rush_value *constant, size_t index) {
    size_t block = 0, stride = 1;
    for (int32_t axis = constant->rank; constant->quant->count > 1 && axis-- > 0;) {
        size_t size = (size_t)constant->shape[axis], shared = (size_t)constant->quant->block[axis];
        if (shared) {
            block += index % size / shared * stride;
            stride *= (size + shared - 1) / shared;
        }
        index /= size;
    }
    return block;
}

double element_read(const rush_value *constant, size_t index) {
    double stored = stored_at(constant->dtype, constant->data, index);
    if (!constant->quant)
        return stored;
    size_t block = block_of(constant, index);
    return (stored - constant->quant->zero_points[block]) * constant->quant->scales[block];
}

void element_write(Type type, void *data, size_t index, double value) {
    if (type.scale)
        value = fmin(fmax(rint(value / type.scale) + type.zero, 0), type_top(type));
    switch (type.dtype) {
    case RUSH_F32: /* which the HTP computes in float16 */
        ((float *)data)[index] =
            (float)(fabs(value) > HALF_MAX ? copysign(HALF_MAX, value) : value);
        break;
    case RUSH_I16:
        ((int16_t *)data)[index] = (int16_t)value;
        break;
    case RUSH_U16:
        ((uint16_t *)data)[index] = (uint16_t)value;
        break;
    case RUSH_I32:
        ((int32_t *)data)[index] = (int32_t)fmin(fmax(value, INT32_MIN), INT32_MAX);
        break;
    default:
        ((uint8_t *)data)[index] = (uint8_t)value;
    }
}

/* Flipping the top bit adds unsigned_offset, and takes it away again. */
static void flip_signs(const rush_value *value, const void *from, void *to) {
    size_t count = elements_of(value);
    for (size_t i = 0; value->dtype == RUSH_I8 && i < count; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i] ^ 0x80;
    for (size_t i = 0; value->dtype == RUSH_I16 && i < count; i++)
        ((uint16_t *)to)[i] = ((const uint16_t *)from)[i] ^ 0x8000;
}

void copy_to_device(const rush_value *value, const void *from, void *to) {
    if (value->dtype != RUSH_I64)
        flip_signs(value, from, to);
    for (size_t i = 0, count = elements_of(value); value->dtype == RUSH_I64 && i < count; i++)
        ((int32_t *)to)[i] = (int32_t)((const int64_t *)from)[i];
}

void copy_from_device(const rush_value *value, const void *from, void *to) {
    if (value->dtype != RUSH_I64)
        flip_signs(value, from, to);
    for (size_t i = 0, count = elements_of(value); value->dtype == RUSH_I64 && i < count; i++)
        ((int64_t *)to)[i] = ((const int32_t *)from)[i];
}
