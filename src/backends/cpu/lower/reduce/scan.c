/* Running totals, a line at a time or of many side by side. */
#include "backends/cpu/lower/reduce/totals.h"

typedef struct RunningTotals {
    const Totaler *totaler;
    TotalLoad load;
    TotalStore store;
    Dtype dtype;
    Tiling lines;
    Strided in, out;
    int64_t length, in_stride, out_stride; /* along a line */
} RunningTotals;

static void along_task(const void *args, const Worker *w) {
    const RunningTotals *s = args;
    Total *chunk = w->scratch;
    for (int64_t line = w->first; line < w->end; line++) {
        Tile tile = tiling_tile(&s->lines, line);
        int64_t from = tile_offset(&s->lines, &tile, s->in.strides);
        int64_t to = tile_offset(&s->lines, &tile, s->out.strides);
        Total total = s->totaler->identity;
        if (rush_dtype_size(s->dtype) == sizeof total && s->in_stride == 1 && s->out_stride == 1) {
            s->totaler->run(&total, element_at(w, s->out.at, s->dtype, to),
                            element_at(w, s->in.at, s->dtype, from), s->length);
            continue;
        }
        for (int64_t i = 0; i < s->length; i += TOTAL_CHUNK) {
            int64_t count = min_int(TOTAL_CHUNK, s->length - i);
            s->load(chunk, element_at(w, s->in.at, s->dtype, from + i * s->in_stride), s->in_stride,
                    count);
            s->totaler->run(&total, chunk, chunk, count);
            s->store(element_at(w, s->out.at, s->dtype, to + i * s->out_stride), s->out_stride,
                     chunk, count);
        }
    }
}

static void across_task(const void *args, const Worker *w) {
    const RunningTotals *s = args;
    Total *strips[] = {w->scratch, (Total *)w->scratch + TOTAL_STRIP};
    int last = s->lines.loop.rank - 1;
    for (int64_t strip = w->first; strip < w->end; strip++) {
        Tile tile = tiling_tile(&s->lines, strip);
        int64_t from = tile_offset(&s->lines, &tile, s->in.strides);
        int64_t to = tile_offset(&s->lines, &tile, s->out.strides);
        for (int64_t j = 0; j < tile.columns; j++)
            strips[1][j] = s->totaler->identity;
        for (int64_t i = 0; i < s->length; i++, from += s->in_stride, to += s->out_stride) {
            Total *now = strips[i % 2];
            s->load(now, element_at(w, s->in.at, s->dtype, from), s->in.strides[last],
                    tile.columns);
            s->totaler->merge(now, strips[1 - i % 2], tile.columns);
            s->store(element_at(w, s->out.at, s->dtype, to), s->out.strides[last], now,
                     tile.columns);
        }
    }
}

static void lower_scan(Planner *p, const Node *node) {
    const TotalKernels *kernels = ISA_SELECT(total_kernels, plan_isa(p));
    const Value *x = node->inputs[0];
    int64_t axis = rush_attr_int(node, "axis");
    bool real = dtype_is_float(x->dtype);
    RunningTotals s = {&kernels->totalers[real][total_kind(node)], kernels->loads[real][x->dtype],
                       kernels->stores[x->dtype], x->dtype, .length = x->shape[axis]};
    s.in = plan_input(p, x, ANY_STRIDES);
    s.out = plan_output_like(p, node->outputs[0], &s.in);
    s.in_stride = s.in.strides[axis];
    s.out_stride = s.out.strides[axis];
    Loop kept = loop_over(x->shape, x->rank);
    kept.shape[axis] = 1;
    loop_simplify(&kept, (int64_t *[]){s.in.strides, s.out.strides}, 2);
    bool across = go_side_by_side(&kept, &s.in, &s.out, s.length, s.in_stride);
    s.lines = tiling_make(kept, 1, across ? TOTAL_STRIP : 1);
    Step step = {"scan", across ? across_task : along_task, s.lines.count,
                 .cycles = s.length * (across ? TOTAL_STRIP / 2 : 3) + 50,
                 .scratch_bytes = TOTAL_CHUNK * sizeof(Total)};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_scan = {.accept = accept_totals, .lower = lower_scan};
