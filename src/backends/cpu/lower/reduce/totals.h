/* What reductions and scans share, and what their fusion needs. */
#pragma once

#include "backends/cpu/kernels/reduce/totals.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"

enum {
    TOTAL_CHUNK = 1024, /* elements that are widened at a time, along a line */
    TOTAL_STRIP = 256,  /* lines that go side by side */
    FEWEST_SIDE_BY_SIDE = 8,
};

/* Of a reduce or scan node. */
TotalKind total_kind(const Node *node);
/* Lowering.accept, for those. */
bool accept_totals(const Node *node, Reason *reason);

/* `kept` is simplified, and has a point for each line of `length` elements, which lie `stride`
 * apart in the operand. True if it is better to take its last axis side by side than a line at a
 * time. That may become another axis. */
bool go_side_by_side(Loop *kept, Strided *in, Strided *out, int64_t length, int64_t stride);

/* True if the node is a cast that only a reduction reads, which can do it as it goes. */
bool reduction_can_cast(const Planner *p, const Node *cast);
/* Lowers a reduce node whose operand is `x`, after such a cast or none, and perhaps squared. */
void plan_reduction(Planner *p, const Node *node, const Value *x, bool squared);
