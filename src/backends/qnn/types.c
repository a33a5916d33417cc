#include "types.h"

#include <math.h>

int32_t unsigned_offset(const rush_value *value) {
    return !value->quant ? 0 : value->dtype == RUSH_I8 ? 128 : value->dtype == RUSH_I16 ? 32768 : 0;
}

HtpType type_of(const rush_value *value) {
    if (!value->quant)
        return PLAIN(value->dtype == RUSH_I64 ? RUSH_I32 : value->dtype);
    bool narrow = value->dtype == RUSH_I8 || value->dtype == RUSH_U8;
    return (HtpType){narrow ? RUSH_U8 : RUSH_U16, value->quant->scales[0],
                     value->quant->zero_points[0] + unsigned_offset(value)};
}

Shape shape_of(const rush_value *value) {
    int32_t extra = value->rank > MOST_AXES ? value->rank - MOST_AXES : 0;
    Shape shape = {value->rank ? value->rank - extra : 1, {1}};
    memcpy(shape.sizes, value->shape + extra, (size_t)(value->rank - extra) * sizeof *shape.sizes);
    for (int32_t i = 0; i < extra; i++)
        shape.sizes[0] *= value->shape[i];
    return shape;
}

RealRange range_of(const rush_value *value) {
    if (!value->data)
        return (RealRange){type_low(type_of(value)), type_high(type_of(value))};
    RealRange span = {INFINITY, -INFINITY};
    for (int64_t i = 0, count = ELEMENTS(value); i < count; i++) {
        double element = real_at(value, i);
        span.low = fmin(span.low, element);
        span.high = isnan(element) ? INFINITY : fmax(span.high, element);
    }
    return span;
}

bool is_uniform(const rush_value *value) {
    RealRange span = range_of(value);
    return value->data && span.low == span.high;
}

bool type_equal(HtpType a, HtpType b) {
    return a.dtype == b.dtype && a.scale == b.scale && a.zero == b.zero;
}

int32_t type_top(HtpType type) {
    return type.dtype == RUSH_U8 ? UINT8_MAX : UINT16_MAX;
}

double type_low(HtpType type) {
    return type.scale ? -type.zero * (double)type.scale : -HALF_MAX;
}

double type_high(HtpType type) {
    return type.scale ? (type_top(type) - type.zero) * (double)type.scale : HALF_MAX;
}

double type_magnitude(HtpType type) {
    return fmax(-type_low(type), type_high(type));
}

HtpType type_spanning(Dtype dtype, double low, double high) {
    HtpType type = {dtype, 1, 0};
    low = fmin(low, 0);
    high = fmax(high, 0);
    if (high > low) {
        type.scale = (float)fmax((high - low) / type_top(type), 1e-30);
        type.zero = (int32_t)rint(-low / type.scale);
    }
    return type;
}

HtpType type_widened(HtpType type) {
    return type.dtype == RUSH_U8 ? (HtpType){RUSH_U16, type.scale / 256, type.zero * 256} : type;
}

HtpType type_negated(HtpType type) {
    return (HtpType){type.dtype, type.scale, type_top(type) - type.zero};
}

void element_write(HtpType type, void *data, size_t index, double value) {
    if (type.scale)
        value = fmin(fmax(rint(value / type.scale) + type.zero, 0), type_top(type));
    else if (type.dtype == RUSH_I32)
        value = fmin(fmax(value, INT32_MIN), INT32_MAX);
    else if (type.dtype == RUSH_F32 && fabs(value) > HALF_MAX) /* the HTP computes in float16 */
        value = copysign(HALF_MAX, value);
    host->store(data, type.dtype, (int64_t)index, value);
}

/* Flipping the top bit adds unsigned_offset, and takes it away again. */
static void flip_signs(const rush_value *value, const void *from, void *to) {
    size_t count = ELEMENTS(value);
    for (size_t i = 0; value->dtype == RUSH_I8 && i < count; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i] ^ 0x80;
    for (size_t i = 0; value->dtype == RUSH_I16 && i < count; i++)
        ((uint16_t *)to)[i] = ((const uint16_t *)from)[i] ^ 0x8000;
}

void copy_to_device(const rush_value *value, const void *from, void *to) {
    if (value->dtype != RUSH_I64)
        flip_signs(value, from, to);
    for (size_t i = 0, count = ELEMENTS(value); value->dtype == RUSH_I64 && i < count; i++)
        ((int32_t *)to)[i] = (int32_t)((const int64_t *)from)[i];
}

void copy_from_device(const rush_value *value, const void *from, void *to) {
    if (value->dtype != RUSH_I64)
        flip_signs(value, from, to);
    for (size_t i = 0, count = ELEMENTS(value); value->dtype == RUSH_I64 && i < count; i++)
        ((int64_t *)to)[i] = ((const int32_t *)from)[i];
}
