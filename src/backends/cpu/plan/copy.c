#include "backends/cpu/kernels/copy.h"

#include "backends/cpu/plan/loop.h"

/* A transposed block spans few enough cache lines, on both sides, for L1 to hold them all. */
enum { BLOCK_ELEMENTS = 4096, TRANSPOSED_SIDE = 32, SMALL_BLOCK = 32 };

typedef struct StridedCopy {
    CopyBlock kernel;
    Strided to, from;
    Tiling tiling;
    size_t size;
} StridedCopy;

static void copy_task(const void *args, const Worker *w) {
    const StridedCopy *c = args;
    const Tiling *t = &c->tiling;
    char *to = ref_data(w, c->to.at);
    const char *from = ref_data(w, c->from.at);
    int64_t size = (int64_t)c->size;
    int outer = t->loop.rank - 2;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(t, i);
        c->kernel(to + tile_offset(t, &tile, c->to.strides) * size, c->to.strides + outer,
                  from + tile_offset(t, &tile, c->from.strides) * size, c->from.strides + outer,
                  tile.rows, tile.columns, c->size);
    }
}

void plan_copy(Planner *p, Strided to, Strided from, const int64_t *shape, int rank, size_t size) {
    if (shape_elements(shape, rank) == 0)
        return;
    Loop loop = loop_over(shape, rank);
    int64_t *strides[] = {to.strides, from.strides};
    loop_simplify(&loop, strides, 2);

    /* Columns follow the destination. If the source runs another way, rows follow that. */
    int last = loop.rank - 1, nearest = last;
    for (int axis = 0; axis < last; axis++)
        if (from.strides[axis] && from.strides[axis] < from.strides[nearest])
            nearest = axis;
    /* But a block of a few elements would cost more to find than to copy. */
    int across = nearest == last ? last - 1 : nearest;
    for (int axis = last - 1; axis >= 0; axis--)
        if (loop.shape[across] * loop.shape[last] < SMALL_BLOCK &&
            loop.shape[axis] > loop.shape[across])
            across = axis;
    loop_move_axis(&loop, strides, 2, across, last - 1);
    int64_t columns = min_int(loop.shape[last], BLOCK_ELEMENTS);
    if (nearest != last)
        columns = min_int(columns, max_int(TRANSPOSED_SIDE, BLOCK_ELEMENTS / loop.shape[last - 1]));
    int64_t rows = min_int(loop.shape[last - 1], BLOCK_ELEMENTS / columns);

    StridedCopy c = {ISA_SELECT(copy_kernels, plan_isa(p))->block, to, from,
                     tiling_make(loop, rows, columns), size};
    Step step = {.name = nearest == last ? "copy" : "transpose",
                 .task = copy_task,
                 .units = c.tiling.count,
                 .cycles = rows * columns * (int64_t)size / (nearest == last ? 16 : 4) + 20};
    plan_step(p, step, &c, sizeof c);
}
