/* The windows of pool and adaptive_pool, in any dtype. */
#pragma once

#include "backends/cpu/kernels/image/pool.h"
#include "backends/cpu/plan/lowering.h"

/* The channels of `in` are adjacent. `area` is set to the taps of a typical window. */
PoolShape plan_pool_shape(Planner *p, const Node *node, const Strided *in, int64_t *area);
