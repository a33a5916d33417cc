/* Every row of `x` passes over a block of the rows of `y` while that is in the cache. */
#include "backends/cpu/kernels/select/distances.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"

typedef struct Distances {
    DistanceRow *kernel;
    Metric metric;
    Loop batch;
    Strided x, y; /* with the axes of the batch, and then two more */
    Ref to;
    int64_t rows, columns, block, blocks;
    bool within; /* `y` is `x`, and only the pairs above the diagonal are wanted */
} Distances;

/* With fewer coordinates than WIDEST, a vector is better filled by several points. */
enum { WIDEST = 16, BLOCK_FLOATS = 4096 };

/* A unit is one row of `x` with one block. */
static void distances_task(const void *args, const Worker *w) {
    const Distances *s = args;
    int axis = s->batch.rank;
    for (int64_t unit = w->first; unit < w->end;) {
        int64_t batch = unit / s->rows / s->blocks, start = unit / s->rows % s->blocks * s->block;
        int64_t end = min_int(start + s->block, s->columns);
        int64_t x = loop_offset(&s->batch, axis, s->x.strides, batch);
        int64_t y = loop_offset(&s->batch, axis, s->y.strides, batch);
        for (int64_t row = unit % s->rows; row < s->rows && unit < w->end; row++, unit++) {
            int64_t first = s->within ? max_int(start, row + 1) : start;
            int64_t left_out = s->within ? (row + 1) * (row + 2) / 2 : 0;
            int64_t at = (batch * s->rows + row) * s->columns + first - left_out;
            if (first < end)
                s->kernel(element_at(w, s->to, RUSH_F32, at),
                          element_at(w, s->x.at, RUSH_F32, x + row * s->x.strides[axis]),
                          element_at(w, s->y.at, RUSH_F32, y + first * s->y.strides[axis]),
                          end - first, &s->metric);
        }
    }
}

static void lower_distances(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->inputs[1] ? node->inputs[1] : x;
    const Value *result = node->outputs[0];
    const DistanceKernels *kernels = ISA_SELECT(distance_kernels, plan_isa(p));
    int rank = node->inputs[1] ? result->rank : 2;
    int64_t depth = x->shape[x->rank - 1];
    bool across = depth < WIDEST;
    Distances s = {.kernel = across ? kernels->across : kernels->along,
                   .batch = loop_over(result->shape, rank - 2),
                   .rows = x->shape[x->rank - 2],
                   .columns = y->shape[y->rank - 2],
                   .block = round_up(divide_up(BLOCK_FLOATS, max_int(depth, 1)), WIDEST),
                   .within = !node->inputs[1]};
    s.blocks = divide_up(s.columns, s.block);
    s.x = strided_broadcast(plan_input_rows(p, x, 1U << (x->rank - 1)), x, rank);
    s.y = strided_broadcast(plan_input_rows(p, y, 1U << (y->rank - 1 - across)), y, rank);
    s.to = plan_output(p, result, ROW_MAJOR).at;
    s.metric = (Metric){(float)rush_attr_real(node, "p"), !s.within, depth,
                        s.y.strides[rank - 2 + across]};
    Step step = {"distances", distances_task, ELEMENTS(&s.batch) * s.blocks * s.rows,
                 .cycles = min_int(s.block, s.columns) * (depth + 4) / 8 + 30};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_distances = {.accept = accept_f32, .lower = lower_distances};
