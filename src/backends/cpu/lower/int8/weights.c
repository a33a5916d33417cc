/* Which weights the 8-bit products take, and how they are packed. */
#include "backends/cpu/lower/int8/int8.h"

static bool has_channel_scales(const Value *weights) {
    for (int axis = 1; axis < weights->rank; axis++)
        if (weights->quant->block[axis] && weights->quant->block[axis] < weights->shape[axis])
            return false;
    return true;
}

static bool is_symmetric(const Value *weights) {
    for (size_t i = 0; i < weights->quant->count; i++)
        if (weights->quant->zero_points[i])
            return false;
    return weights->dtype == RUSH_I8;
}

/* The terms of each sum. */
static int64_t depth_of(const Value *weights) {
    return shape_elements(weights->shape + 1, weights->rank - 1);
}

bool int8_product_accept(const Node *node, Reason *reason) {
    const Value *weights = node->inputs[1], *bias = node->inputs[2];
    const Value *x = node->inputs[0];
    if (!(x->quant || node->op == &op_matmul) || !has_coding(x) || !has_coding(node->outputs[0]))
        return decline(reason, "the activations are not of 8 or 16 bits");
    if (!weights->data || !weights->quant || !is_symmetric(weights) || !has_channel_scales(weights))
        return decline(reason, "the weights are not symmetric int8 constants, scaled per channel");
    if (node->op == &op_matmul && (weights->rank != 2 || !rush_attr_int(node, "transpose_b")))
        return decline(reason, "the weights are not one matrix");
    if (bias && !bias->data)
        return decline(reason, "the bias is not a constant");
    if (ELEMENTS(weights) == 0 || depth_of(weights) > INT8_MAX_DEPTH)
        return decline(reason, "each sum must have from 1 to %d terms", INT8_MAX_DEPTH);
    return true;
}

static void add_level(Layout *layout, int axis, int64_t size) {
    layout->levels[layout->count].axis = axis;
    layout->levels[layout->count++].size = size;
}

static Layout taps_first(const Value *weights, int64_t outer) {
    Layout layout = {.count = 1, .levels = {{0, outer}}};
    for (int axis = 2; axis < weights->rank; axis++)
        add_level(&layout, axis, weights->shape[axis]);
    return layout;
}

/* The depth runs over taps and then channels. No layout describes quads that straddle taps. */
static bool panel_layout(const Value *weights, Layout *layout) {
    *layout = taps_first(weights, divide_up(weights->shape[0], INT8_PANEL));
    add_level(layout, 1, divide_up(weights->shape[1], 4));
    add_level(layout, 0, INT8_PANEL);
    add_level(layout, 1, 4);
    return weights->shape[1] % 4 == 0 || weights->shape[1] == depth_of(weights);
}

bool int8_product_layout(const Node *node, size_t input, Layout *layout) {
    return input == 1 && panel_layout(node->inputs[1], layout);
}

static const int8_t *in_panels(Loader *loader, const Node *node) {
    const Value *weights = node->inputs[1];
    Value matrix = {.dtype = RUSH_I8, .rank = 2, .shape = {weights->shape[0], depth_of(weights)}};
    Layout layout, rows = taps_first(weights, weights->shape[0]);
    if (panel_layout(weights, &layout))
        return constant_in_layout(weights, &layout, loader->arena);
    panel_layout(&matrix, &layout);
    bool fresh;
    int8_t *panels =
        loader_derive(loader, node, DERIVED_INT8_PANELS, layout_bytes(&layout, &matrix), &fresh);
    if (!panels || !fresh)
        return panels;
    add_level(&rows, 1, weights->shape[1]);
    matrix.data = constant_in_layout(weights, &rows, loader->arena);
    const void *packed = matrix.data ? constant_in_layout(&matrix, &layout, loader->arena) : NULL;
    return packed ? memcpy(panels, packed, layout_bytes(&layout, &matrix)) : NULL;
}

/* Every set but AVX2 wants the sum of each column. These find that for a set that cannot run. */

static size_t totals_bytes(const Int8Weights *weights) {
    return (size_t)weights->panels * INT8_PANEL * sizeof(int32_t);
}

static void find_totals(const Int8Weights *weights, void *facts) {
    const int8_t *w = weights->data;
    int32_t *totals = memset(facts, 0, totals_bytes(weights));
    for (int64_t panel = 0; panel < weights->panels; panel++, totals += INT8_PANEL)
        for (int64_t i = 0; i < weights->quads * INT8_PANEL; i++, w += 4)
            totals[i % INT8_PANEL] += w[0] + w[1] + w[2] + w[3];
}

static const void *facts_of(Loader *loader, const Node *node, const Int8Weights *weights) {
    static const Int8ProductKernels foreign = {
        .facts = DERIVED_COLUMN_TOTALS, .facts_bytes = totals_bytes, .survey = find_totals};
    const Int8ProductKernels *kernels =
        loader->foreign ? &foreign : ISA_SELECT(int8_product_kernels, loader->processor.isa);
    bool fresh;
    void *facts =
        loader_derive(loader, node, kernels->facts, kernels->facts_bytes(weights), &fresh);
    if (facts && fresh)
        kernels->survey(weights, facts);
    return facts;
}

Status int8_product_prepare(Loader *loader, const Node *node, const void **prepared) {
    const Value *value = node->inputs[1];
    ProductWeights weights = {.plain = {.data = in_panels(loader, node),
                                        .panels = divide_up(value->shape[0], INT8_PANEL),
                                        .quads = divide_up(depth_of(value), 4)}};
    if (!weights.plain.data)
        return out_of_memory();
    if (!loader->foreign && int8_winograd_pays(&loader->processor, node))
        weights.winograd = int8_winograd_weights(loader, node, &weights.plain);
    else
        weights.plain.facts = facts_of(loader, node, &weights.plain);
    bool ready = weights.winograd || weights.plain.facts;
    *prepared = ready ? arena_copy(loader->arena, &weights, sizeof weights) : NULL;
    return *prepared ? NULL : out_of_memory();
}
