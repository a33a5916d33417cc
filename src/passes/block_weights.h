/* Moves linear layers and embeddings onto block_matmul and block_index. */
#pragma once

#include "passes/passes.h"

/* The matrix of a linear layer or of an embedding, constant or not; NULL for any other node. */
Value *matrix_of(const Node *node);

/* Replaces the node's output with a float32 result. Returns false, so that a rule can end with it.
 */
bool replace_with_blocks(Rewriter *r, Node *node, Value *result);
