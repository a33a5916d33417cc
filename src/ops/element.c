#include "ops/element.h"

#include "base/bits.h"

#include <math.h>

static float from_f16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= 0x7c00)
        return float_from_bits(sign | 0x7f800000 | magnitude << 13);
    /* The product moves the exponent's bias from 15 to 127, and normalizes a subnormal. */
    return float_from_bits(sign | magnitude << 13) * 0x1p112F;
}

static uint16_t to_f16(float value) {
    uint32_t sign = float_bits(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (isnan(value))
        return sign | 0x7e00;
    if (magnitude >= 65520.0F)
        return sign | 0x7c00;
    if (magnitude < 0x1p-14F)
        return sign | (uint32_t)rintf(magnitude * 0x1p24F);
    uint32_t bits = float_bits(magnitude) - (112U << 23);
    return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

static uint16_t to_bf16(float value) {
    uint32_t bits = float_bits(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* C leaves the cast undefined out of range; this is what PyTorch gives on x86. */
static int64_t truncate_real(double value) {
    return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN;
}

static int64_t load_integer(const void *data, Dtype dtype, int64_t index) {
    switch (dtype) {
    case RUSH_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    case RUSH_I8:
        return ((const int8_t *)data)[index];
    case RUSH_U8:
        return ((const uint8_t *)data)[index];
    case RUSH_I16:
        return ((const int16_t *)data)[index];
    case RUSH_U16:
        return ((const uint16_t *)data)[index];
    case RUSH_I32:
        return ((const int32_t *)data)[index];
    default:
        return ((const int64_t *)data)[index];
    }
}

static void store_integer(void *data, Dtype dtype, int64_t index, int64_t value) {
    switch (dtype) {
    case RUSH_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    case RUSH_I8:
    case RUSH_U8:
        ((uint8_t *)data)[index] = (uint8_t)value;
        break;
    case RUSH_I16:
    case RUSH_U16:
        ((uint16_t *)data)[index] = (uint16_t)value;
        break;
    case RUSH_I32:
        ((uint32_t *)data)[index] = (uint32_t)value;
        break;
    default:
        ((int64_t *)data)[index] = value;
    }
}

double load_real(const void *data, Dtype dtype, int64_t index) {
    if (dtype == RUSH_F32)
        return ((const float *)data)[index];
    if (dtype == RUSH_F64)
        return ((const double *)data)[index];
    if (dtype == RUSH_F16)
        return from_f16(((const uint16_t *)data)[index]);
    if (dtype == RUSH_BF16)
        return float_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
    return (double)load_integer(data, dtype, index);
}

int64_t load_int(const void *data, Dtype dtype, int64_t index) {
    return dtype_is_float(dtype) ? truncate_real(load_real(data, dtype, index))
                                 : load_integer(data, dtype, index);
}

void store_real(void *data, Dtype dtype, int64_t index, double value) {
    if (dtype == RUSH_F32)
        ((float *)data)[index] = (float)value;
    else if (dtype == RUSH_F64)
        ((double *)data)[index] = value;
    else if (dtype == RUSH_F16)
        ((uint16_t *)data)[index] = to_f16((float)value);
    else if (dtype == RUSH_BF16)
        ((uint16_t *)data)[index] = to_bf16((float)value);
    else
        store_integer(data, dtype, index, dtype == RUSH_BOOL ? value != 0 : truncate_real(value));
}

double round_real(Dtype dtype, double number) {
    union {
        double f64;
        float f32;
        uint16_t f16;
    } stored;
    store_real(&stored, dtype, 0, number);
    return load_real(&stored, dtype, 0);
}

void store_int(void *data, Dtype dtype, int64_t index, int64_t value) {
    if (!dtype_is_float(dtype))
        store_integer(data, dtype, index, value);
    else /* A large integer that went through double would be rounded twice. */
        store_real(data, dtype, index, dtype == RUSH_F64 ? (double)value : (float)value);
}
