/* The core operators. docs/core-operators.md defines them. */
#ifndef RUSH_OPS_OPS_H
#define RUSH_OPS_OPS_H

#include "base/os/mathematics.h"
#include "ir/graph.h"

/* clang-format off */
#define CORE_OPS(X)                                                                                \
    X(reshape) X(permute) X(slice) X(expand) X(strided) X(reinterpret)                             \
    X(unary) X(binary) X(clamp) X(select) X(convert) X(bitcast) X(quantize) X(dequantize)          \
    X(reduce) X(scan) X(sort) X(softmax) X(layer_norm) X(group_norm) X(concat) X(pad) X(fft)       \
    X(complex) X(linalg)                                                                           \
    X(matmul) X(conv) X(conv_transpose) X(pool) X(adaptive_pool) X(resize) X(grid_sample)          \
    X(roi_align) X(roi_pool) X(attention) X(recurrent) X(block_matmul) X(block_index)              \
    X(index) X(gather) X(index_put) X(scatter) X(slice_put)                                        \
    X(iota) X(random) X(custom) X(check) X(size) X(item) X(nonzero) X(nms) X(cond) X(while)
/* clang-format on */

#define DECLARE_OP(name) extern const Op op_##name;
CORE_OPS(DECLARE_OP)
#undef DECLARE_OP

/* NULL if there is none. */
const Op *op_find(const char *name);

/* Computes a node whose sizes are all known, with its reference kernel. Here the tensors hold the
 * values' stored types, so quantized operands are widened and quantized outputs rounded. A failure
 * names the node. */
Status node_evaluate(const Node *node, const Evaluation *e);

/* Turns the outputs of a node whose inputs all have row-major `data` into constants, in `arena`. */
Status node_fold(Arena *arena, const Node *node);

/* True if the input is an index. Its elements are then at least `least`, and below `end`. */
bool index_bounds(const Node *node, size_t input, int64_t *least, int64_t *end);
/* Fails if the input is an index, and one of these is out of its bounds. */
Status index_check(const Node *node, size_t input, const Tensor *indices);

/* See rush_host.view. */
bool node_view(const Node *node, const View *input, View *output);
/* See rush_host.unary_function. */
rush_function unary_function(const char *kind);

#endif
