#include "backends/cpu/lower/blocks/blocks.h"

bool block_weights_accept(const Node *node, Reason *reason) {
    const Value *q = node->inputs[BLOCK_INTEGERS];
    int64_t block = rush_attr_int(node, "block");
    for (int i = BLOCK_INTEGERS; i <= BLOCK_ZERO_POINTS; i++)
        if (!node->inputs[i]->data || ELEMENTS(q) == 0)
            return decline(reason, "the weights are empty, or are not constants");
    return block % 8 == 0 || block >= q->shape[1] ||
           decline(reason, "a block of weights must be a multiple of 8");
}

Status block_weights_prepare(Loader *loader, const Node *node, const void **prepared) {
    const void *data[BLOCK_BIAS];
    Layout layouts[BLOCK_BIAS];
    for (size_t i = BLOCK_INTEGERS; i <= BLOCK_ZERO_POINTS; i++) {
        block_weights_layout(node, i, &layouts[i]);
        if (!(data[i] = constant_in_layout(node->inputs[i], &layouts[i], loader->arena)))
            return out_of_memory();
    }
    BlockWeights weights = {
        .words = data[BLOCK_INTEGERS],
        .scales = data[BLOCK_SCALES],
        .zero_points = data[BLOCK_ZERO_POINTS],
        .columns = node->inputs[BLOCK_INTEGERS]->shape[0],
        .depth = node->inputs[BLOCK_INTEGERS]->shape[1],
        .block = rush_attr_int(node, "block"),
        .blocks = node->inputs[BLOCK_SCALES]->shape[1],
        .column_words = layouts[BLOCK_INTEGERS].levels[1].size,
        .bits = (int)rush_attr_int(node, "bits"),
        .half_scales = node->inputs[BLOCK_SCALES]->dtype == RUSH_F16,
    };
    *prepared = arena_copy(loader->arena, &weights, sizeof weights);
    return *prepared ? NULL : out_of_memory();
}
