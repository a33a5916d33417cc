/* A view is nothing but the chain of view nodes that built it from its base. A read after a write
 * runs the chain again on the new base, and a write runs it backwards. */
#pragma once

#include "ir/builder.h"

/* What `view` is a view of, or NULL. */
Value *viewed(const Value *view);
/* The views that lead from `base` to `view`, taken of `x`. */
Value *repeat_views(Builder *b, const Value *base, const Value *view, Value *x);
/* `base`, after `value` is written to a view of it. */
Value *write_back(Builder *b, const Value *base, const Value *view, Value *value);
