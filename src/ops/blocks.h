/* What kernels and passes need to know of block_matmul and block_index. */
#pragma once

#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

/* Their operands, after `x` or the indices. */
enum { BLOCK_INTEGERS = 1, BLOCK_SCALES, BLOCK_ZERO_POINTS, BLOCK_BIAS };

/* The one `x_block` that the quantizer writes and that `cpu` has kernels for. */
enum { X_BLOCK = 32 };

/* Fails unless `index` chooses one of `size` rows. */
Status check_row_index(int64_t index, int64_t size, bool wrap);
