/* Binary searches. Several go side by side and take no branch, so that their loads overlap. */
#pragma once

#include "ir/type.h"

enum { SIDE_BY_SIDE = 32 };

/* As the operator `search`, for `length` boundaries and at most SIDE_BY_SIDE elements. */
typedef void SearchRow(int64_t *to, const void *boundaries, int64_t length, const void *x,
                       int64_t count);

/* For float32, float64, int32 or int64. */
SearchRow *search_row_of(Dtype dtype, bool right);
