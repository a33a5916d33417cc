/* Reading at indices that are computed, which only U85 does. The host has seen to their range. */
#include "lowering.h"

#define ONLY_U85 "only U85 reads at indices that are not constants"

/* `x` is [batch, size, run], and the indices [batch, count]. */
static TosaTensor gather(Lowerer *l, TosaTensor x, TosaTensor indices) {
    const int64_t *sizes = x.shape.sizes;
    REQUIRE(sizes[0] * sizes[1] <= MAX_AXIS && shape_volume(indices.shape) <= MAX_AXIS &&
                sizes[2] <= MAX_AXIS,
            "it gathers at most %d rows, of as many elements, from as many", MAX_AXIS);
    return tosa_operator(l->t, GATHER, x.type, SHAPE(sizes[0], indices.shape.sizes[1], sizes[2]),
                         IN(x, indices));
}

TosaTensor lower_lookup(Lowerer *l, const rush_node *node) {
    REQUIRE(l->u85, ONLY_U85);
    int axis = (int)rush_attr_int(node, "axis");
    TosaTensor x = isolate_axis(operand_on(l, node, 0, grid_of(node->outputs[0])), axis);
    int64_t outer = x.shape.sizes[0], size = x.shape.sizes[1], inner = x.shape.sizes[3];
    TosaTensor at = operand_on(l, node, 1, grid_of_type(INT32, 1));
    at = reshaped(at, SHAPE(1, ELEMENTS(node->inputs[1])));
    if (rush_attr_int(node, "wrap")) {
        TosaTensor negative = decide(l, GREATER, tosa_scalar(l->t, INT32, 2, 0), at);
        at = choose(l, negative, combine_scalar(l, ADD, at, size), at);
    }
    /* With the indexed axis first, one list of indices serves all. */
    rush_order swap = {{1, 0, 2}};
    x = transpose(l, reshaped(x, SHAPE(outer, size, inner)), swap);
    x = gather(l, reshaped(x, SHAPE(1, size, outer * inner)), at);
    return transpose(l, reshaped(x, SHAPE(at.shape.sizes[1], outer, inner)), swap);
}

TosaTensor lower_gather(Lowerer *l, const rush_node *node) {
    REQUIRE(l->u85, ONLY_U85);
    TosaTensor x = operand_on(l, node, 0, grid_of(node->outputs[0]));
    TosaTensor at = operand_on(l, node, 1, grid_of_type(INT32, 1));
    int axis = (int)rush_attr_int(node, "axis");
    for (int i = 0; i < x.shape.rank; i++)
        x = i == axis ? x : slice_axis(l, x, i, 0, at.shape.sizes[i]);
    rush_order swap = {{0, 3, 2, 1}};
    x = transpose(l, isolate_axis(x, axis), swap);
    at = transpose(l, isolate_axis(at, axis), swap);
    int64_t lines = shape_product(x.shape, 0, 3);
    x = gather(l, reshaped(x, SHAPE(lines, x.shape.sizes[3], 1)),
               reshaped(at, SHAPE(lines, at.shape.sizes[3])));
    return transpose(l, reshaped(x, at.shape), swap);
}
