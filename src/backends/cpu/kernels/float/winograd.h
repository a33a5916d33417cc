/* Winograd's F(4x4, 3x3): a tile of 4 x 4 outputs from 36 products for each pair of channels, in
 * place of 144. On three axes, the planes under a tile are summed as further input channels are.
 *
 * The weights are transformed as they are used, a few at a time inside L1. Stored transformed they
 * would be four times the size, and reading that from memory takes longer than deriving it. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/float/finish.h"
#include "backends/cpu/kernels/float/formats.h"
#include "backends/cpu/kernels/float/geometry.h"

enum {
    WINOGRAD_OUT = 4,
    WINOGRAD_IN = 6,
    WINOGRAD_POINTS = WINOGRAD_IN * WINOGRAD_IN,
    WINOGRAD_MAX_TILES = 54,
    WINOGRAD_MAX_PLANES = 7,
};

/* Some tiles, counted in row-major order through the batch, and some of their output channels.
 *
 * Each tile heads a stack of `layers`: itself, and those behind it in the next planes of the
 * output. They share their transformed inputs. With more than one, the stride between planes is 1.
 */
typedef struct WinogradBlock {
    const Conv *conv; /* whose planes are not dilated */
    int64_t first_tile, tiles, layers, first_column, end_column;
    int64_t depth; /* how many input channels are multiplied at a time, in each plane */
    const float *x;
    const void *panels;
    WeightFormat format;
    const float *zeros; /* a pixel of them */
    float *y;
    int64_t y_stride; /* between pixels */
    Finish finish;
    float *scratch;
} WinogradBlock;

typedef struct WinogradKernels {
    size_t (*scratch_bytes)(const Conv *conv, int64_t tiles, int64_t layers, int64_t depth);
    void (*block)(const WinogradBlock *block);
} WinogradKernels;

ISA_DECLARE(WinogradKernels, winograd_kernels);
