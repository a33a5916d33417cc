/* Nested loops over strided operands. */
#pragma once

#include "backends/cpu/plan/plan.h"

typedef struct Loop {
    int rank;
    int64_t shape[MAX_RANK];
} Loop;

Loop loop_over(const int64_t *shape, int rank);

/* Drops axes of size 1, and merges those that are contiguous in each of the `count` lists of
 * strides. The order of the elements stays. At least two axes are left, by adding some of size 1.
 */
void loop_merge(Loop *loop, int64_t *const *strides, size_t count);
/* The same, after ordering the axes from the largest of strides[0] to the smallest. */
void loop_simplify(Loop *loop, int64_t *const *strides, size_t count);
/* Makes axis `from` axis `to`, and shifts those between. */
void loop_move_axis(Loop *loop, int64_t *const *strides, size_t count, int from, int to);

/* The offset of the `index`th point of the first `rank` axes. */
static inline int64_t loop_offset(const Loop *loop, int rank, const int64_t *strides,
                                  int64_t index) {
    int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; axis--) {
        offset += index % loop->shape[axis] * strides[axis];
        index /= loop->shape[axis];
    }
    return rank ? offset + index * strides[0] : 0;
}

/* The last two axes of a loop, cut into blocks. */
typedef struct Tiling {
    Loop loop;
    int64_t rows, columns;       /* of a whole block */
    int64_t down, across, count; /* how many blocks: on each axis, and in all */
} Tiling;

typedef struct Tile {
    int64_t outer, row, column; /* where it starts */
    int64_t rows, columns;
} Tile;

Tiling tiling_make(Loop loop, int64_t rows, int64_t columns);

static inline Tile tiling_tile(const Tiling *t, int64_t index) {
    const int64_t *shape = t->loop.shape + t->loop.rank - 2;
    int64_t row = index / t->across % t->down * t->rows, column = index % t->across * t->columns;
    return (Tile){index / t->across / t->down, row, column, min_int(t->rows, shape[0] - row),
                  min_int(t->columns, shape[1] - column)};
}

static inline int64_t tile_offset(const Tiling *t, const Tile *tile, const int64_t *strides) {
    int outer = t->loop.rank - 2;
    return loop_offset(&t->loop, outer, strides, tile->outer) + tile->row * strides[outer] +
           tile->column * strides[outer + 1];
}
