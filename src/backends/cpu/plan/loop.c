#include "backends/cpu/plan/loop.h"

Loop loop_over(const int64_t *shape, int rank) {
    Loop loop = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        loop.shape[axis] = shape[axis];
    return loop;
}

static void move(int64_t *list, int from, int to) {
    int64_t moved = list[from];
    for (int direction = from < to ? 1 : -1; from != to; from += direction)
        list[from] = list[from + direction];
    list[to] = moved;
}

void loop_move_axis(Loop *loop, int64_t *const *strides, size_t count, int from, int to) {
    move(loop->shape, from, to);
    for (size_t i = 0; i < count; i++)
        move(strides[i], from, to);
}

void loop_merge(Loop *loop, int64_t *const *strides, size_t count) {
    int rank = 0;
    for (int axis = 0; axis < loop->rank; axis++) {
        int64_t size = loop->shape[axis];
        if (size == 1)
            continue;
        bool merges = rank > 0;
        for (size_t i = 0; i < count && merges; i++)
            merges = strides[i][rank - 1] == strides[i][axis] * size;
        if (merges)
            loop->shape[rank - 1] *= size;
        else
            loop->shape[rank++] = size;
        for (size_t i = 0; i < count; i++)
            strides[i][rank - 1] = strides[i][axis];
    }
    for (; rank < 2; rank++) {
        loop->shape[rank] = 1;
        for (size_t i = 0; i < count; i++)
            strides[i][rank] = rank == 0;
        loop_move_axis(loop, strides, count, rank, 0);
    }
    loop->rank = rank;
}

void loop_simplify(Loop *loop, int64_t *const *strides, size_t count) {
    for (int axis = 1; axis < loop->rank; axis++) {
        int to = axis;
        while (to > 0 && strides[0][to - 1] < strides[0][axis])
            to--;
        loop_move_axis(loop, strides, count, axis, to);
    }
    loop_merge(loop, strides, count);
}

Tiling tiling_make(Loop loop, int64_t rows, int64_t columns) {
    const int64_t *shape = loop.shape + loop.rank - 2;
    Tiling t = {loop, rows, columns, divide_up(shape[0], rows), divide_up(shape[1], columns), 0};
    t.count = shape_elements(loop.shape, loop.rank - 2) * t.down * t.across;
    return t;
}
