/* Moves linear layers and embeddings onto block_matmul and block_index. */
#pragma once

#include "passes/passes.h"

/* The operands that stand for one matrix. A rule keeps it as a memo, so tied weights stay tied. */
typedef struct BlockMatrix {
    int64_t bits, block;
    Value *integers, *scales, *zero_points;
} BlockMatrix;

/* The matrix of a linear layer or of an embedding, constant or not; NULL for any other node. */
Value *matrix_of(const Node *node);

/* Makes the operands of a matrix that has its `bits` and `block`, for the caller to fill. False,
 * after failing the builder, if memory ran out. */
bool block_matrix_allocate(Builder *b, BlockMatrix *m, const int64_t shape[2], Dtype scale_dtype);

/* What `node` computes, with `m` for its matrix, in float32. */
Value *build_with_blocks(Builder *b, const Node *node, const BlockMatrix *m, int64_t x_block);
/* Replaces the node's output with that. Returns false, so that a rule can end with it. */
bool replace_with_blocks(Rewriter *r, Node *node, Value *result);
