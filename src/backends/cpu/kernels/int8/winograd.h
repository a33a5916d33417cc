/* Winograd's F(2x2, 3x3) on integers: 16 multiplications give a tile of 2 by 2 outputs, in place of
 * 36. The weights' transform is doubled on each axis to keep it whole. So both transforms fit in 16
 * bits, nothing is rounded, and the sums come out as exactly four times the convolution's. */
#pragma once

#include "backends/cpu/kernels/int8/coding.h"
#include "backends/cpu/kernels/int8/product.h"

enum {
    INT8_POINTS = 16,   /* of a tile's 4 by 4 inputs, and of their transform */
    INT8_CHANNELS = 32, /* the input channels are a multiple of this */
};

/* Channels are multiplied in 32-bit pairs: 0 and 2 of each quad, and after all those, 1 and 3. A
 * stack is INT8_ROWS transformed tiles, as [point][tile][pair]. */
typedef struct Int8WinogradKernels {
    /* One panel, from [tap][quad][INT8_PANEL][4] to [point][pair]. */
    void (*transform_weights)(Cell *to, const int8_t *panel, int64_t quads);
    /* `to` is the tile's place in its stack. Padding holds the zero point. */
    void (*transform_tile)(int32_t *to, const uint8_t *const pixels[INT8_POINTS], int64_t quads,
                           const Coding *x);
    /* A stack times a panel. Each of the two rows of outputs is [2 * INT8_ROWS][INT8_PANEL]. */
    void (*multiply)(const int32_t *stack, const Cell *panel, int64_t quads, int32_t *upper,
                     int32_t *lower);
} Int8WinogradKernels;

ISA_DECLARE(Int8WinogradKernels, int8_winograd_kernels);
