#include "backends/cpu/lower/image/resizing.h"

#include "ops/sample.h"

enum { FEW_CHANNELS = 8, FEW_LINES = 4, LONGEST_BUNDLE = 1 << 15, SPARSE_STEP = 16 };

/* Where the operand and the result want different orders, the smaller is transposed. */
Storage resizing_order(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    Strided in = plan_input(p, x, ANY_STRIDES);
    bool in_planes = in.strides[1] != 1, to_caller = !plan_reader(p, y, 0);
    bool planar = ELEMENTS(y) < ELEMENTS(x)
                      ? in_planes
                      : to_caller || (in_planes && x->shape[1] < FEW_CHANNELS);
    return planar && x->shape[x->rank - 1] * y->shape[y->rank - 1] > 1 ? ROW_MAJOR : CHANNELS_LAST;
}

bool bundles_pay(const Node *node, int axis, int64_t lines, int64_t channels) {
    int64_t from = node->inputs[0]->shape[axis], to = node->outputs[0]->shape[axis];
    bool skips_most = !rush_attr_int(node, "antialias") && from > SPARSE_STEP * to;
    return channels < FEW_CHANNELS && lines >= FEW_LINES && from * channels <= LONGEST_BUNDLE &&
           !skips_most;
}

static Blend blend_of(Planner *p, const AxisTaps *taps, int64_t pixels, int64_t stride,
                      int64_t copies, bool fixed) {
    size_t total = (size_t)(taps->starts[pixels] * copies);
    int64_t *starts = plan_allocate(p, (uint64_t)(pixels * copies + 1) * sizeof *starts);
    int64_t *offsets = plan_allocate(p, (total + 1) * sizeof *offsets);
    BlendWeight *weights = plan_allocate(p, (total + 1) * sizeof *weights);
    if (!starts || !offsets || !weights)
        return (Blend){0};
    Blend blend = {pixels * copies, starts, offsets, weights, INT64_MAX, 0, taps->bits};
    for (int64_t i = 0, kept = 0; i < blend.outputs; i++) {
        int64_t first = taps->starts[i / copies], end = taps->starts[i / copies + 1];
        for (int64_t t = first; t < end; t++, kept++) {
            Tap tap = taps->taps[t];
            offsets[kept] = tap.at * stride + i % copies;
            weights[kept] = fixed ? (BlendWeight){.fixed = (int32_t)tap.weight}
                                  : (BlendWeight){.real = (float)tap.weight};
        }
        starts[i + 1] = kept;
        blend.fewest = min_int(blend.fewest, end - first);
        blend.most = max_int(blend.most, end - first);
    }
    return blend;
}

Blend plan_blend(Planner *p, const Node *node, int axis, int64_t stride, bool bundled) {
    const Value *x = node->inputs[0];
    Arena arena = {0};
    AxisTaps taps;
    Blend blend = {0};
    if (resize_axis_taps(node, axis, &arena, &taps))
        blend = blend_of(p, &taps, node->outputs[0]->shape[axis], stride, bundled ? stride : 1,
                         x->dtype == RUSH_U8 && !x->quant);
    else
        plan_fail(p, out_of_memory());
    arena_release(&arena);
    return blend;
}
