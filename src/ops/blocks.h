/* What kernels and passes need to know of block_matmul and block_index. */
#pragma once

#include "base/status.h"
#include "ir/blocks.h"

/* Fails unless `index` chooses one of `size` rows. */
Status check_row_index(int64_t index, int64_t size, bool wrap);
