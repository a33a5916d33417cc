/* Shorthand for converters that spell out a formula. */
#pragma once

#include "import/formulas/shapes.h"

/* What a formula of several steps computes in, so that a 16-bit float is rounded only once. */
Dtype working_dtype(Dtype dtype);
/* float64, or complex128. */
Dtype widest_dtype(Dtype dtype);

#define build_add(b, x, y) build_binary(b, "add", x, y)
#define build_sub(b, x, y) build_binary(b, "sub", x, y)
#define build_mul(b, x, y) build_binary(b, "mul", x, y)
#define build_div(b, x, y) build_binary(b, "div", x, y)
#define build_neg(b, x) build_unary(b, "neg", x)
/* 1 - x */
Value *build_from_one(Builder *b, Value *x);
Value *build_where(Builder *b, Value *condition, Value *x, Value *y);
/* `x`, with a number wherever the condition holds. */
Value *build_masked(Builder *b, Value *x, Value *condition, double number);
/* Either bound may be NULL. */
Value *build_clamp(Builder *b, Value *x, Value *low, Value *high);
/* Of a float: true of -0 too. */
Value *build_sign_bit(Builder *b, Value *x);
/* Of sides that are not negative. */
Value *build_hypotenuse(Builder *b, Value *x, Value *y);

/* Bit i of `axes` stands for axis i. */
Value *build_reduce(Builder *b, const char *kind, Value *x, unsigned axes, bool keepdim);
/* Over the axes from `first` to `last`, both included. */
Value *build_reduce_span(Builder *b, const char *kind, Value *x, int first, int last, bool keepdim);
Value *build_scan(Builder *b, const char *kind, Value *x, int axis);
/* Returns the values, and sets `positions`. */
Value *build_sort(Builder *b, Value *x, int axis, bool descending, Size count, Value **positions);
/* torch.nn.functional.linear, for `x` of rank 2 or more. `bias` may be NULL. */
Value *build_linear(Builder *b, Value *x, Value *weight, Value *bias);

Value *build_random(Builder *b, const char *kind, Dtype dtype, const Size *shape, size_t rank);
/* Fails the run with `message` unless all of `condition` is true. */
void build_check(Builder *b, Value *condition, const char *message);
