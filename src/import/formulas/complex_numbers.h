/* Complex numbers, which the core operators move but mostly do not compute on. Converters build
 * sums, products and casts of them all the same, and the builder has complex_respell write those
 * in real nodes, which every backend runs fast. */
#pragma once

#include "import/formulas/arithmetic.h"

/* For Builder.respell. It does not cast to a real number: only build_cast drops a part. */
Value *complex_respell(Builder *b, const Node *node);

/* Views of complex numbers as pairs of floats along a last axis, and back. */
Value *build_as_pairs(Builder *b, Value *x);
Value *build_from_pairs(Builder *b, Value *pairs);
/* The parts broadcast together. */
Value *build_complex(Builder *b, Value *real, Value *imaginary);
/* Of complex `x`: 0 is the real part, and 1 the imaginary. */
Value *build_part(Builder *b, Value *x, int part);
/* build_convert, and also from complex numbers to real ones. */
Value *build_cast(Builder *b, Value *x, Dtype dtype);

/* These take real numbers too. */
Value *build_conjugate(Builder *b, Value *x);
/* The conjugate, with its last two axes exchanged. */
Value *build_adjoint(Builder *b, Value *x);
/* |x|^2, which is real. */
Value *build_squared_length(Builder *b, Value *x);

/* PyTorch conjugates and negates lazily, so that the result is a view. Such a node multiplies its
 * first input by signs, and is its own inverse. */
Value *build_negated_view(Builder *b, Value *x);
bool is_sign_flip(const Node *node);
