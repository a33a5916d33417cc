/* PyTorch's type promotion, and shorthand for converters that spell out a formula. */
#ifndef RUSH_IMPORT_FORMULAS_ARITHMETIC_H
#define RUSH_IMPORT_FORMULAS_ARITHMETIC_H

#include "import/formulas/complex_numbers.h"
#include "import/graph/converter.h"

/* torch.result_type of two arguments. */
Dtype common_dtype(Call *c, const char *first, const char *second);
/* What a formula of several steps computes in, so that a 16-bit float is rounded only once. */
Dtype working_dtype(Dtype dtype);
/* float64, or complex128. */
Dtype widest_dtype(Dtype dtype);
/* An argument in the working dtype of a real result, except that a complex one stays complex. */
Value *arg_measured(Call *c, const char *name);
/* The axes of `x` in the argument `dim`, as bits. An absent or empty one names every axis. */
unsigned arg_reduced_axes(Call *c, const Value *x);
/* The argument `size`, or else the shape of `self`, or else none. */
Sizes arg_result_shape(Call *c);
/* True if the argument is this number, written in the archive. */
bool arg_equals(Call *c, const char *name, double number);
/* A number argument as a scalar of `dtype`. */
Value *arg_scalar(Call *c, const char *name, Dtype dtype, double fallback);

/* A binary node whose right operand is a number, cast to x's dtype. */
Value *build_by(Builder *b, const char *kind, Value *x, double number);
Value *build_where(Builder *b, Value *condition, Value *x, Value *y);
/* `x`, with a number wherever the condition holds. */
Value *build_masked(Builder *b, Value *x, Value *condition, double number);
/* A number in the shape and dtype of `like`. */
Value *build_filled(Builder *b, Value *like, double number);
/* All of the elements as a vector. */
Value *build_vector(Builder *b, Value *x);
/* A scalar becomes a vector, so that it has the axis 0 that PyTorch lets it name. */
Value *build_with_axis(Builder *b, Value *x);
/* Undoes that, if the archive declares a scalar result. */
Value *as_declared_rank(Call *c, Value *y);

/* Bit i of `axes` stands for axis i. */
Value *build_reduce(Builder *b, const char *kind, Value *x, unsigned axes, bool keepdim);
Value *build_scan(Builder *b, const char *kind, Value *x, int axis);
/* Returns the values, and sets `positions`. */
Value *build_sort(Builder *b, Value *x, int axis, bool descending, Size count, Value **positions);
/* The elements at `indices` along one axis. None may be negative. */
Value *build_take(Builder *b, Value *x, int axis, Value *indices);
/* `count` sums, each of the amounts that go to its bin. */
Value *build_tally(Builder *b, Value *bins, Value *amounts, Size count);
/* Of a float: true of -0 too. */
Value *build_sign_bit(Builder *b, Value *x);
/* Undoes build_permute. */
Value *build_unpermute(Builder *b, Value *x, const int64_t order[MAX_RANK]);

#endif
