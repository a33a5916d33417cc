/* For the lowerings that give a kernel one row of an operand at a time. */
#pragma once

#include "backends/cpu/kernels/float/rows.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"

/* The rows of an operand that some of its axes span, and where each one's result goes. */
typedef struct Rows {
    Loop loop; /* over the other axes */
    Strided in, out;
    int64_t count, length, cycles;
} Rows;

/* `inner` is a bit mask of the axes. `out` has a stride for each axis of `x`. An element takes
 * about `cycles`. */
Rows rows_make(const Value *x, unsigned inner, Strided in, Strided out, double cycles);
/* The same, for a result `y` whose rows are contiguous too. */
Rows plan_rows(Planner *p, const Value *x, const Value *y, unsigned inner, double cycles);
/* A unit is a row. */
Step rows_step(const char *name, void (*task)(const void *, const Worker *), const Rows *rows);

/* Of a node that has an `axis`: a bit mask of it and those after it. */
unsigned trailing_axes(const Node *node);
/* Of a reduce node: a bit mask, and its output's strides on the axes of its operand. */
unsigned reduced_axes(const Node *node);
Strided on_input_axes(const Node *node, unsigned axes, Strided out);

static inline void *rows_at(const Rows *rows, const Strided *side, const Worker *w, int64_t row,
                            size_t size) {
    return (char *)ref_data(w, side->at) +
           loop_offset(&rows->loop, rows->loop.rank, side->strides, row) * (int64_t)size;
}
