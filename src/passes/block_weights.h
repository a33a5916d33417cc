/* Moves linear layers and embeddings onto block_matmul and block_index. */
#pragma once

#include "passes/passes.h"

/* The matrix of a linear layer or of an embedding, constant or not; NULL for any other node. */
Value *matrix_of(const Node *node);

/* Replaces the node's output with a float32 result. Returns false, so that a rule can end with it.
 */
bool replace_with_blocks(Rewriter *r, Node *node, Value *result);

/* The operands that stand for one matrix. A rule keeps it as a memo, so tied weights stay tied. */
typedef struct BlockMatrix {
    int64_t bits, block;
    Value *integers, *scales, *zero_points;
} BlockMatrix;

/* For one that has its `bits` and `block`. False, after failing the builder, if memory ran out. */
bool block_matrix_allocate(Builder *b, BlockMatrix *m, const int64_t shape[2], Dtype scale_dtype);
