/* Sizes, and the compositions of core operators that move elements in a fixed pattern. */
#pragma once

#include "ops/build.h"

typedef struct Ints {
    int64_t *items;
    size_t count;
} Ints;
typedef struct Sizes {
    Size *items;
    size_t count;
} Sizes;

#define size_add(b, x, y) size_binary(b, "add", x, y)
#define size_sub(b, x, y) size_binary(b, "sub", x, y)
#define size_mul(b, x, y) size_binary(b, "mul", x, y)
#define size_div(b, x, y) size_binary(b, "div_floor", x, y)
Size size_product(Builder *b, const Size *sizes, size_t count);
/* The product of the sizes of the axes whose bits are set. */
Size size_over(Builder *b, Value *x, unsigned axes);
/* An integer scalar as a size, and the size of an axis as a scalar. */
Size size_from(Builder *b, Value *scalar);
Value *build_size(Builder *b, Value *x, int axis);
Value *size_as(Builder *b, Size size, Dtype dtype);
/* The strides of `x` in row-major order. */
void strides_of(Builder *b, Value *x, Size strides[MAX_RANK]);

Value *build_zeros(Builder *b, Dtype dtype, const Size *shape, int rank);
/* A number in the shape and dtype of `like`. */
Value *build_filled(Builder *b, Value *like, double number);
/* `x` broadcast to the shape of `like`, or along one axis. */
Value *build_expand_as(Builder *b, Value *x, Value *like);
Value *build_expand_axis(Builder *b, Value *x, int axis, Size size);

Value *build_reshape_as(Builder *b, Value *x, Value *like);
/* Merges the axes from `first` to `last`, both included. */
Value *build_flatten(Builder *b, Value *x, int first, int last);
/* Splits an axis in two, of which the inner has the size `inner`. */
Value *build_unflatten(Builder *b, Value *x, int axis, Size inner);
/* All of the elements as a vector. */
Value *build_vector(Builder *b, Value *x);
/* A scalar becomes a vector, so that it has the axis 0 that PyTorch lets it name. */
Value *build_with_axis(Builder *b, Value *x);
/* With axes of size 1 in front, until it has `rank` of them. */
Value *build_with_rank(Builder *b, Value *x, int rank);
/* A vector, shaped to broadcast along `axis` of a tensor of `rank`. */
Value *build_along(Builder *b, Value *vector, int axis, int rank);
/* Undoes build_permute. */
Value *build_unpermute(Builder *b, Value *x, const int64_t *order);

/* x[start:end], x[:end] and x[start:] along one axis. */
#define build_span(b, x, axis, start, end) build_slice(b, x, axis, start, end, SIZE(1))
#define build_head(b, x, axis, end) build_span(b, x, axis, SIZE(0), end)
#define build_tail(b, x, axis, start) build_span(b, x, axis, start, SIZE(INT64_MAX))
/* The element at `index`, which may be negative, with `axis` removed. */
Value *build_pick(Builder *b, Value *x, int axis, Size index);
Value *build_strided(Builder *b, Value *x, const Size *shape, const Size *strides, int rank,
                     Size offset);
/* As Tensor.unfold and Tensor.diagonal: the new axis comes last. */
Value *build_unfold(Builder *b, Value *x, int axis, Size window, Size step);
Value *build_diagonal(Builder *b, Value *x, int row, int column, int64_t offset);

Value *build_concat(Builder *b, Inputs parts, int axis);
/* x[cut:], and then x[:cut]. */
Value *build_rotated(Builder *b, Value *x, int axis, Size cut);
Value *build_pad(Builder *b, const char *mode, Value *x, Value *value, const Size *before,
                 const Size *after);
/* Zeros before and after one axis. A negative amount crops. */
Value *build_pad_axis(Builder *b, Value *x, int axis, Size before, Size after);
