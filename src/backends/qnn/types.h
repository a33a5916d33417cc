/* How the HTP holds each of our values. */
#pragma once

#include "onnx.h"

/* Many of the HTP's operators have no signed form, so quantized activations are always uint8 or
 * uint16 there. int64 is int32, and a scalar has the shape [1]. */
typedef struct HtpType {
    Dtype dtype;
    float scale; /* 0 unless it is quantized */
    int32_t zero;
} HtpType;

#define PLAIN(element) ((HtpType){.dtype = (element)})

enum { MOST_AXES = 5 };
#define HALF_MAX 65504.0

HtpType type_of(const rush_value *value);
/* The first axes are merged where there are too many. */
Shape shape_of(const rush_value *value);
/* What is added to a quantized value's integers to make them unsigned. */
int32_t unsigned_offset(const rush_value *value);

typedef struct RealRange {
    double low, high;
} RealRange;

/* Of a constant's elements, or else of the value's type. A NaN makes it endless. */
RealRange range_of(const rush_value *value);
/* True of a constant whose elements are all one number. */
bool is_uniform(const rush_value *value);

bool type_equal(HtpType a, HtpType b);
int32_t type_top(HtpType type); /* the largest stored integer */
double type_low(HtpType type);
double type_high(HtpType type);
double type_magnitude(HtpType type);
/* The quantized type that covers zero and this range. */
HtpType type_spanning(Dtype dtype, double low, double high);
/* A 16-bit type that holds each value of this one exactly. */
HtpType type_widened(HtpType type);
/* The quantized type that holds the negative of each value of this one exactly. */
HtpType type_negated(HtpType type);

/* Rounds and saturates. */
void element_write(HtpType type, void *data, size_t index, double value);

/* Between a value's own elements and those of its type_of. */
void copy_to_device(const rush_value *value, const void *from, void *to);
void copy_from_device(const rush_value *value, const void *from, void *to);
