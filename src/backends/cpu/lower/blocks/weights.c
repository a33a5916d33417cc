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

bool block_weights_layout(const Node *node, size_t input, Layout *layout) {
    if (input < BLOCK_INTEGERS || input > BLOCK_ZERO_POINTS)
        return false;
    const int64_t *shape = node->inputs[input]->shape;
    int64_t bits = rush_attr_int(node, "bits"), panels = divide_up(shape[0], BLOCK_PANEL);
    *layout = (Layout){.count = 3,
                       .levels = {{0, panels}, {1, shape[1]}, {0, BLOCK_PANEL}},
                       .bits = bits == 4 && input != BLOCK_SCALES ? 4 : 0};
    if (input == BLOCK_INTEGERS) {
        layout->levels[1].size = divide_up(shape[1], X_BLOCK) * X_BLOCK * bits / 32;
        layout->levels[3].axis = 1;
        layout->levels[3].size = 32 / bits;
        layout->count = 4;
    }
    return true;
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
