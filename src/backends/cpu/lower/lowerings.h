/* The table of lowerings. */
#pragma once

#include "backends/cpu/plan/lowering.h"

/* A row is X(operator, the nodes that it is offered, NAME), where a file defines lowering_NAME.
 * The first lowering to accept a node has it. If none does, the last one's reason is given. */
/* clang-format off */
#define LOWERINGS(X) \
    /* move/ */ \
    X(reshape, ALL, view) \
    X(permute, ALL, view) \
    X(slice, ALL, view) \
    X(expand, ALL, view) \
    X(strided, ALL, view) \
    X(reinterpret, ALL, view) \
    X(bitcast, PLAIN, bitcast) \
    X(concat, ALL, concat) \
    X(pad, ALL, pad) \
    X(slice_put, ALL, slice_put) \
    X(index, ALL, index) \
    X(gather, ALL, gather) \
    X(index_put, ALL, index_put) \
    X(scatter, PLAIN, scatter) \
    X(iota, PLAIN, iota) \
    X(check, PLAIN, check) \
    /* doubles/ */ \
    X(softmax, PLAIN, double_softmax) \
    X(layer_norm, PLAIN, double_layer_norm) \
    X(group_norm, PLAIN, double_group_norm) \
    X(attention, PLAIN, double_attention) \
    X(conv, PLAIN, double_conv) \
    X(conv_transpose, PLAIN, double_conv) \
    X(pool, PLAIN, double_pool) \
    X(adaptive_pool, PLAIN, double_pool) \
    /* elementwise/ */ \
    X(unary, PLAIN, elementwise) \
    X(binary, PLAIN, elementwise) \
    X(clamp, PLAIN, elementwise) \
    X(select, PLAIN, elementwise) \
    X(convert, PLAIN, elementwise) \
    /* float/ */ \
    X(softmax, PLAIN, softmax) \
    X(layer_norm, PLAIN, layer_norm) \
    X(group_norm, PLAIN, group_norm) \
    X(matmul, PLAIN, plain_matmul) \
    X(matmul, PLAIN, matmul) \
    X(conv, PLAIN, conv) \
    X(conv_transpose, PLAIN, conv_transpose) \
    X(recurrent, PLAIN, recurrent) \
    /* attention/ */ \
    X(attention, PLAIN, attention) \
    X(cache_attention, PLAIN, cache_attention) \
    X(cache_write, PLAIN, cache_write) \
    X(cache_reorder, PLAIN, cache_reorder) \
    /* select/ */ \
    X(sort, PLAIN, sort) \
    X(search, PLAIN, search) \
    X(histogram, PLAIN, histogram) \
    X(distances, PLAIN, distances) \
    X(random, PLAIN, random) \
    /* image/ */ \
    X(pool, PLAIN, pool) \
    X(adaptive_pool, PLAIN, pool) \
    X(resize, PLAIN, resize_bytes) \
    X(resize, ALL, resize) \
    X(grid_sample, PLAIN, grid_sample) \
    X(roi_align, PLAIN, regions) \
    X(roi_pool, PLAIN, regions) \
    /* reduce/ */ \
    X(reduce, PLAIN, reduce) \
    X(scan, PLAIN, scan) \
    /* complex/ */ \
    X(fft, PLAIN, fft) \
    X(rfft, PLAIN, fft) \
    X(irfft, PLAIN, fft) \
    X(complex, PLAIN, complex_division) \
    /* linalg/ */ \
    X(linalg, PLAIN, linalg) \
    /* int8/ */ \
    X(quantize, PLAIN, dynamic) \
    X(dequantize, PLAIN, dynamic) \
    X(quantize, PLAIN, blockwise) \
    X(dequantize, PLAIN, blockwise) \
    X(conv, QUANTIZED, int8_depthwise) \
    X(conv, QUANTIZED, int8_conv) \
    X(matmul, QUANTIZED, int8_matmul) \
    X(matmul, QUANTIZED, int8_activation_matmul) \
    X(pool, QUANTIZED, int8_pool) \
    X(adaptive_pool, QUANTIZED, int8_pool) \
    X(reduce, QUANTIZED, int8_mean) \
    X(reduce, QUANTIZED, int8_reduce) \
    X(softmax, QUANTIZED, int8_softmax) \
    X(layer_norm, QUANTIZED, int8_layer_norm) \
    X(unary, QUANTIZED, int8_table) \
    X(binary, QUANTIZED, int8_table) \
    X(clamp, QUANTIZED, int8_table) \
    X(convert, QUANTIZED, int8_table) \
    X(binary, QUANTIZED, int8_map) \
    X(clamp, QUANTIZED, int8_map) \
    X(convert, QUANTIZED, int8_map) \
    X(concat, QUANTIZED, int8_concat) \
    /* blocks/ */ \
    X(block_matmul, PLAIN, block_matmul) \
    X(block_index, PLAIN, block_index) \
    X(rotated_matmul, PLAIN, rotated_matmul) \
    X(rotated_index, PLAIN, rotated_index)
/* clang-format on */

#define DECLARE_LOWERING(op, takes, name) extern const Lowering lowering_##name;
LOWERINGS(DECLARE_LOWERING)

/* The names of the operators that have lowerings, ending with NULL. Some are there twice. */
extern const char *const lowered_ops[];

/* NULL, with a reason, if no lowering accepts the node. */
const Lowering *lowering_find(const Node *node, Reason *reason);
