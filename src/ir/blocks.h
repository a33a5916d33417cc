/* The weights of block_matmul and block_index. */
#pragma once

#include "base/counts.h"
#include "ir/layout.h"

/* Their operands, after `x` or the indices. */
enum { BLOCK_INTEGERS = 1, BLOCK_SCALES, BLOCK_ZERO_POINTS, BLOCK_BIAS };

/* The one `x_block` that the quantizer writes and that `cpu` has kernels for. */
enum { X_BLOCK = 32 };
/* A panel is the weights of this many columns of the result. */
enum { BLOCK_PANEL = 16 };

/* As `cpu` reads them. A backend that asks for the same shares a tied table with it. */
static inline bool block_weights_layout(const rush_node *node, size_t input, Layout *layout) {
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
