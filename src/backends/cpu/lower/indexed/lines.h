/* Loops that move one element for each index. */
#pragma once

#include "backends/cpu/kernels/indexed.h"
#include "ir/type.h"

/* Element i of a line is at `i * other_step` in the other tensor, and in `x` at `i * x_step` plus
 * `stride` times the index at `i * index_step`. All of these count bytes. */
typedef struct IndexedLine {
    int64_t x_step, other_step, index_step, stride;
    int64_t wrap; /* what a negative index has added to it */
} IndexedLine;

/* The indices must have been checked. */
typedef void (*MoveLine)(const IndexedLine *line, char *x, char *other, const char *indices,
                         int64_t count);

/* From `x` to the other tensor, and back. The second is NULL if the dtype cannot be so merged. */
MoveLine line_reader(Dtype dtype);
MoveLine line_writer(Dtype dtype, Merge merge);
