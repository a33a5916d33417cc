/* Moves linear layers and embeddings onto block_matmul and block_index. */
#ifndef RUSH_PASSES_BLOCK_WEIGHTS_H
#define RUSH_PASSES_BLOCK_WEIGHTS_H

#include "passes/passes.h"

/* The operands that stand for one matrix. */
typedef struct BlockMatrix {
    const void *source; /* what it was made from */
    int64_t bits, block;
    Value *integers, *scales, *zero_points;
} BlockMatrix;

/* The matrix of a linear layer or of an embedding, constant or not; NULL for any other node. */
Value *matrix_of(const Node *node);

/* The one BlockMatrix that this sweep has for `source`, so that tied weights stay tied. It is empty
 * at first. NULL, after failing the builder, if memory ran out. */
BlockMatrix *block_matrix_for(Rewriter *r, const void *source);

/* Makes the operands of a matrix that has its `bits` and `block`, for the caller to fill. False,
 * after failing the builder, if memory ran out. */
bool block_matrix_allocate(Builder *b, BlockMatrix *m, const int64_t shape[2], Dtype scale_dtype);

/* What `node` computes, with `m` for its matrix, in float32. */
Value *build_with_blocks(Builder *b, const Node *node, const BlockMatrix *m, int64_t x_block);
/* Replaces the node's output with that. Returns false, so that a rule can end with it. */
bool replace_with_blocks(Rewriter *r, Node *node, Value *result);

#endif
