/* Places among sorted boundaries, for the converters that need them. */
#ifndef RUSH_IMPORT_CONVERTERS_REDUCTIONS_SEARCH_H
#define RUSH_IMPORT_CONVERTERS_REDUCTIONS_SEARCH_H

#include "import/formulas/arithmetic.h"

/* torch.searchsorted, as int64: how many boundaries lie below each element, or with `right` not
 * above it. They are a vector, or have the shape of `x` but for the last axis. */
Value *build_search(Builder *b, Value *boundaries, Value *x, bool right);

#endif
