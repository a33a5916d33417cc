/* Softmax of one contiguous row at a time, or of rows side by side. */
#include "backends/cpu/lower/rows.h"

/* Side by side, the sums are plain ones of floats, so the rows may not be long. */
enum { LONGEST_SIDE_BY_SIDE = 1024, FEWEST_SIDE_BY_SIDE = 8, UNIT_ELEMENTS = 2048 };

typedef struct RowSoftmax {
    const RowKernels *kernels;
    Rows rows;
    Tiling tiling;
    int64_t in_stride, out_stride; /* along a row */
    bool log;
} RowSoftmax;

static void softmax_task(const void *args, const Worker *w) {
    const RowSoftmax *s = args;
    const Strided *in = &s->rows.in, *out = &s->rows.out;
    int last = s->tiling.loop.rank - 1;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&s->tiling, i);
        const float *x =
            element_at(w, in->at, RUSH_F32, tile_offset(&s->tiling, &tile, in->strides));
        float *to = element_at(w, out->at, RUSH_F32, tile_offset(&s->tiling, &tile, out->strides));
        int64_t length = s->rows.length, in_step = in->strides[last], out_step = out->strides[last];
        if (s->in_stride != 1) {
            s->kernels->softmax_across(to, s->out_stride, x, s->in_stride, length, tile.columns,
                                       s->log);
        } else if (length <= LONGEST_SHORT_ROW && tile.columns >= FEWEST_SIDE_BY_SIDE) {
            s->kernels->softmax_short(to, out_step, x, in_step, length, tile.columns, s->log);
        } else {
            for (int64_t j = 0; j < tile.columns; j++)
                s->kernels->softmax(to + j * out_step, x + j * in_step, length, s->log);
        }
    }
}

/* The rows of `x` as it lies, if they can go side by side with a result in the same order. */
static bool lies_side_by_side(const Value *x, int axis, Strided in) {
    Rows rows = rows_make(x, 1U << axis, in, strided_like(x, &in), 1);
    int last = rows.loop.rank - 1;
    return in.strides[axis] > 1 && rows.length <= LONGEST_SIDE_BY_SIDE &&
           rows.loop.shape[last] >= FEWEST_SIDE_BY_SIDE && rows.in.strides[last] == 1 &&
           rows.out.strides[last] == 1;
}

static void lower_softmax(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    int axis = (int)rush_attr_int(node, "axis");
    RowSoftmax s = {ISA_SELECT(row_kernels, plan_isa(p)), .in_stride = 1,
                    .log = rush_attr_int(node, "log")};
    Strided in = plan_input(p, x, ANY_STRIDES);
    int64_t strip = UNIT_ELEMENTS / x->shape[axis] + 1;
    if (x->shape[axis] <= LONGEST_SHORT_ROW)
        strip = min_int(SOFTMAX_STRIP, round_up(strip - 1, 16));
    if (lies_side_by_side(x, axis, in)) {
        Strided out = plan_output_as(p, y, strided_like(y, &in));
        s.rows = rows_make(x, 1U << axis, in, out, 1);
        s.in_stride = in.strides[axis];
        s.out_stride = out.strides[axis];
        strip = SOFTMAX_STRIP;
    } else {
        s.rows = plan_rows(p, x, y, 1U << axis, 1.5);
    }
    s.tiling = tiling_make(s.rows.loop, 1, strip);
    Step step = {"softmax", softmax_task, s.tiling.count, .cycles = s.rows.cycles * strip};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_softmax = {.accept = accept_f32, .lower = lower_softmax};
