/* The windows of pool and adaptive_pool over one or two axes, channels-last, in any dtype. */
#pragma once

#include "backends/cpu/kernels/float/rows.h"
#include "backends/cpu/plan/lowering.h"

/* The inputs that one output reads along one axis, and that axis's factor of its divisor. */
typedef struct PoolSpan {
    int64_t first, count, divisor;
} PoolSpan;

typedef struct PoolAxis {
    const PoolSpan *spans;
    int64_t outputs, stride, dilation; /* `stride` is the input's, in memory */
} PoolAxis;

/* A step's arguments begin with this. */
typedef struct Pooling {
    /* Computes one output pixel's channels. `to` and `from` count elements. */
    void (*pixel)(const void *args, const Worker *w, int64_t to, int64_t from,
                  const PixelWindow *window, float divisor);
    Ref x, out;
    PoolAxis axes[2];
    int64_t lines, image_stride, channels, divisor;
    int64_t line_cycles;
} Pooling;

bool accept_pooling(const Node *node, Reason *reason);
/* All but `pixel` and `out`. The channels of `in` are adjacent. */
Pooling plan_pooling(Planner *p, const Node *node, Strided in);
Step pooling_step(const char *name, const Pooling *pooling);
