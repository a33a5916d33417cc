/* The nodes that read a matrix of constant floats, or one of a stack of them, such as the experts
 * of a mixture. */
#pragma once

#include "rewrite/rewriter.h"

/* `count` matrices, of `columns` rows of `depth`. */
typedef struct FloatMatrices {
    const void *data;
    Dtype dtype;
    int64_t count, columns, depth;
    bool transposed; /* each is stored as `depth` rows of `columns` */
} FloatMatrices;

typedef struct Layer {
    const Node *node;
    FloatMatrices weights;
    Value *x; /* NULL for a look-up */

    /* For a stack. */
    const Node *expand;   /* NULL, or what repeats the matrices for the node */
    const Value *operand; /* of that, or else of the node */
    const Value *picked;  /* the stack, or what an index or a slice takes from it */
} Layer;

/* False unless the node is one whose weights can be rotated. */
bool find_layer(const Node *node, Layer *layer);
/* What it computes, in float32, from the operands of ops/rotated.h. */
Value *build_rotated_layer(Builder *b, const Layer *layer, int64_t bits, Value *codes,
                           Value *gains);
