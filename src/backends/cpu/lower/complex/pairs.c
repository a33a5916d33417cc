#include "backends/cpu/lower/complex/pairs.h"

enum { TILE = 2048 };

typedef struct PairStep {
    PairWork work;
    Tiling tiling;
} PairStep;

static void pairs_task(const void *args, const Worker *w) {
    const PairWork *s = &((const PairStep *)args)->work;
    const Tiling *t = &((const PairStep *)args)->tiling;
    int down = t->loop.rank - 2;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(t, i);
        const float *starts[4];
        for (int k = 0; k < s->part_count; k++)
            starts[k] =
                element_at(w, s->parts[k].at, RUSH_F32, tile_offset(t, &tile, s->parts[k].strides));
        float *to = element_at(w, s->to.at, RUSH_F32, tile_offset(t, &tile, s->to.strides));
        for (int64_t row = 0; row < tile.rows; row++) {
            ComplexRow operands[2];
            for (int k = 0; k < s->part_count; k++) {
                operands[k / 2].parts[k % 2] = starts[k] + row * s->parts[k].strides[down];
                operands[k / 2].strides[k % 2] = s->parts[k].strides[down + 1];
            }
            s->function(to + row * s->to.strides[down], operands, tile.columns);
        }
    }
}

void plan_pairs(Planner *p, const char *name, Loop loop, PairWork work) {
    PairStep s = {.work = work};
    int64_t *strides[5] = {s.work.to.strides};
    for (int k = 0; k < work.part_count; k++)
        strides[k + 1] = s.work.parts[k].strides;
    loop_simplify(&loop, strides, (size_t)work.part_count + 1);
    int64_t columns = min_int(loop.shape[loop.rank - 1], TILE);
    s.tiling = tiling_make(loop, TILE / columns, columns);
    plan_step(p, (Step){name, pairs_task, s.tiling.count, .cycles = TILE}, &s, sizeof s);
}

Strided strided_in_floats(Strided where, const Value *value) {
    for (int axis = 0; axis < MAX_RANK; axis++)
        where.strides[axis] *= dtype_is_complex(value->dtype) ? 2 : 1;
    return where;
}
