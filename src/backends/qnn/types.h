/* How the HTP holds each of our values. */
#ifndef RUSH_QNN_TYPES_H
#define RUSH_QNN_TYPES_H

#include "onnx.h"

/* Many of the HTP's operators have no signed form, so quantized activations are always uint8 or
 * uint16 there. int64 is int32, and a scalar has the shape [1]. */
typedef struct Type {
    rush_dtype dtype;
    float scale; /* 0 unless it is quantized */
    int32_t zero;
} Type;

#define PLAIN(element) ((Type){.dtype = (element)})

enum { MOST_AXES = 5 };

Type type_of(const rush_value *value);
/* The first axes are merged where there are too many. */
Shape shape_of(const rush_value *value);
size_t elements_of(const rush_value *value);
/* What is added to a quantized value's integers to make them unsigned. */
int32_t unsigned_offset(const rush_value *value);

typedef struct Span {
    double low, high;
} Span;

/* Of a constant's elements, or else of the value's type. A NaN makes it endless. */
Span span_of(const rush_value *value);
/* True of a constant whose elements are all one number. */
bool is_uniform(const rush_value *value);

bool type_equal(Type a, Type b);
int32_t type_top(Type type); /* the largest stored integer */
double type_low(Type type);
double type_high(Type type);
double type_magnitude(Type type);
/* The quantized type that covers zero and this range. */
Type type_spanning(rush_dtype dtype, double low, double high);
/* A 16-bit type that holds each value of this one exactly. */
Type type_widened(Type type);
/* The quantized type that holds the negative of each value of this one exactly. */
Type type_negated(Type type);

/* Rounds and saturates. */
void element_write(Type type, void *data, size_t index, double value);

/* Between a value's own elements and those of its type_of. */
void copy_to_device(const rush_value *value, const void *from, void *to);
void copy_from_device(const rush_value *value, const void *from, void *to);

#endif
