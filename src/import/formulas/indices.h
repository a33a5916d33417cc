/* Shorthand for reading and writing by index, and for finding indices. None may be negative. */
#pragma once

#include "import/formulas/arithmetic.h"

Value *build_iota(Builder *b, Size count);
Value *build_nonzero(Builder *b, Value *x);
/* The slices at `indices` along one axis, and `x` with `values` added to those. */
Value *build_take(Builder *b, Value *x, int axis, Value *indices);
Value *build_add_at(Builder *b, Value *x, int axis, Value *indices, Value *values);
Value *build_gather(Builder *b, Value *x, int axis, Value *indices);
Value *build_scatter(Builder *b, const char *kind, Value *x, int axis, Value *indices,
                     Value *values);
/* `count` sums, each of the amounts that go to its bin. */
Value *build_tally(Builder *b, Value *bins, Value *amounts, Size count);
/* For each position below `count`, how many of `marks` are not past it. None may be above count. */
Value *build_count_marks(Builder *b, Value *marks, Size count);

/* True if it costs little to compare each element of `x` with all along the last axis of `others`.
 * Every backend can do that, and few can search. */
bool are_few_pairs(const Value *others, const Value *x);
/* False of integers, and of a constant that has none. */
bool may_have_nan(const Value *x);
/* torch.searchsorted, as int64: how many boundaries lie below each element, or with `right` not
 * above it. They ascend, and are a vector, or have the shape of `x` but for the last axis. */
Value *build_search(Builder *b, Value *boundaries, Value *x, bool right);
