/* The code of each operator. operators.c says which is whose. */
#pragma once

#include "generate/emitter.h"

/* ---- elementwise.c ---- */

Expression express_unary, express_binary, express_clamp, express_select, express_convert,
    express_reinterpret, express_quantize, express_dequantize;
/* The root of a kernel without a core. */
Generator generate_map;
Generator generate_check;
const char *refuse_kind(const rush_node *node);
/* Whether some elements of its operands make the node fail. */
bool can_fault(const rush_node *node);

/* ---- indexing.c ---- */

Expression express_reshape, express_permute, express_slice, express_expand, express_strided,
    express_iota, express_concat, express_pad, express_index, express_gather;
/* Copies the target of a put to where its result goes. */
Generator generate_put_target;
/* With a detail, these only check their indices. */
Generator generate_index_put, generate_scatter, generate_slice_put;
/* The fold that combines old and new; NULL if the new replaces the old. */
const char *put_fold(const rush_node *node);

/* ---- rows.c ---- */

/* The fold of kernels/common.cuh for the node's kind, or NULL. */
const char *fold_of(const rush_node *node);
Generator generate_reduce, generate_softmax, generate_layer_norm, generate_group_norm,
    generate_scan;

/* ---- windows.c: plain loops, for any type and layout ---- */

Generator generate_matmul, generate_distances, generate_search, generate_conv, generate_pool,
    generate_resize;

/* ---- products.c ---- */

/* A product's weights, as [n, k] with channels innermost, and its bias, which may have no buffer.
 */
GpuPlace product_weights(GpuSchedule *schedule, const Kernel *kernel);
GpuPlace product_bias(GpuSchedule *schedule, const Kernel *kernel, Dtype dtype);
/* Writes up to `capacity` tiles, the most promising first, and gives their number. */
int choose_tiles(const GpuProduct *product, int processors, BlockTile *chosen, int capacity);
/* The detail is a Tile. */
Generator generate_tiled;
/* The epilogue of a library call. The detail is the GpuPlace where that left its result. */
Generator generate_epilogue;

/* ---- attention.c ---- */

enum { MAX_HEAD_WIDTH = 1024 };
bool attends_on_tensor_cores(const rush_node *node, Dtype precision);
Generator generate_attention;
