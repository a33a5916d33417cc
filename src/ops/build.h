/* Shorthand for the nodes that converters and passes build most. Axes are non-negative. Each
 * returns its input where the node would change nothing. */
#pragma once

#include "ir/builder.h"
#include "ops/ops.h"

/* For ATTR_SIZE and ATTR_SIZES. A scalar that depends on data is passed through `item`. */
Attr attr_sizes(Builder *b, const char *name, const Size *sizes, size_t count);
Attr attr_size(Builder *b, const char *name, Size size);

/* Scalar constants, cast to `dtype`. */
Value *build_real(Builder *b, Dtype dtype, double number);
Value *build_int(Builder *b, Dtype dtype, int64_t number);

Value *build_unary(Builder *b, const char *kind, Value *x);
Value *build_binary(Builder *b, const char *kind, Value *x, Value *y);
/* A binary node whose right operand is a number, cast to x's dtype. */
Value *build_by(Builder *b, const char *kind, Value *x, double number);
Value *build_convert(Builder *b, Value *x, Dtype dtype);
Value *build_bits_as(Builder *b, Value *x, Dtype dtype);
/* `x` converted to the type of `like`, quantized or not. A constant is converted at once. */
Value *build_like(Builder *b, Value *x, const Value *like);

Value *build_reshape(Builder *b, Value *x, const Size *shape, int rank);
Value *build_expand(Builder *b, Value *x, const Size *shape, int rank);
Value *build_permute(Builder *b, Value *x, const int64_t *axes);
Value *build_transpose(Builder *b, Value *x, int axis, int other_axis);
Value *build_slice(Builder *b, Value *x, int axis, Size start, Size end, Size step);
Value *build_unsqueeze(Builder *b, Value *x, int axis);
Value *build_squeeze(Builder *b, Value *x, int axis);

/* The size of one axis, and of them all. */
Size size_of(Builder *b, Value *x, int axis);
void sizes_of(Builder *b, Value *x, Size shape[MAX_RANK]);
/* True if `size` is known to be that of the axis. */
bool is_size_of(Size size, const Value *x, int axis);
/* add, sub, mul, div_floor, remainder, max or min; two constants give a constant. */
Size size_binary(Builder *b, const char *kind, Size x, Size y);
/* The size as an int64 scalar. */
Value *size_value(Builder *b, Size size);
