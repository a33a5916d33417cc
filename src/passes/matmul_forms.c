/* Gives matmuls the form that backends expect, whichever way the export spelled them. */
#include "passes/passes.h"

static bool swaps_last_axes(const Value *permuted) {
    const int64_t *axes = rush_attr_ints(permuted->producer, "axes");
    for (int axis = 0; axis < permuted->rank - 2; axis++)
        if (axes[axis] != axis)
            return false;
    return axes[permuted->rank - 1] == permuted->rank - 2;
}

/* The transpose of a constant matrix, which fold_constants will compute; NULL for anything else. A
 * quantized one stays quantized. */
static Value *transposed_constant(Builder *b, Value *matrix) {
    if (matrix->rank != 2)
        return NULL;
    if (matrix->data)
        return build_transpose(b, matrix, 0, 1);
    if (!matches(matrix, NODE(dequantize, CONSTANT(NULL), IGNORED, IGNORED)))
        return NULL;
    const Node *node = matrix->producer;
    const Attr *block = rush_attr_find(node, "block");
    if (block->count != 2 || (block->ints[0] && block->ints[1]))
        return NULL;
    Value *integers = build_transpose(b, node->inputs[0], 0, 1);
    int64_t swapped[] = {block->ints[1], block->ints[0]};
    return build(b, &op_dequantize, IN(integers, node->inputs[1], node->inputs[2]),
                 ATTRS(*rush_attr_find(node, "min"), *rush_attr_find(node, "max"),
                       A_INTS("block", swapped, 2)));
}

/* A matrix need not be repeated for each of a batch: the matmul broadcasts it. */
static void drop_repeats(Node *node) {
    Value *a = node->inputs[0], *repeated = node->inputs[1], *matrix = NULL;
    bool idle = matches(repeated, NODE(expand, ANY(&matrix))) && matrix->rank == 2 &&
                a->rank == repeated->rank;
    for (int axis = 0; idle && axis < a->rank; axis++)
        idle = axis < a->rank - 2 ? same_size(a, axis, repeated, axis)
                                  : same_size(matrix, axis - (a->rank - 2), repeated, axis);
    if (idle)
        set_operand(&node->inputs[1], matrix);
}

static bool orient(Rewriter *r, Node *node) {
    drop_repeats(node);
    if (rush_attr_int(node, "transpose_b"))
        return true;
    Value *transposed = NULL;
    if (!matches(node->inputs[1], WHERE(swaps_last_axes, NODE(permute, ANY(&transposed)))))
        transposed = transposed_constant(&r->builder, node->inputs[1]);
    if (transposed) {
        set_operand(&node->inputs[1], transposed);
        builder_fail(&r->builder,
                     node_set_attrs(r->builder.arena, node, &A_INT("transpose_b", 1), 1));
    }
    return true;
}

/* Reshapes `x` as `like` does, but keeps its last `kept` axes. */
static Value *unflatten(Builder *b, Value *x, const Node *like, int kept) {
    const Attr *shape = rush_attr_find(like, "shape");
    int rank = (int)shape->count;
    Size sizes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        Value *computed = attr_known(shape, axis) ? NULL : shape->sizes[axis];
        sizes[axis] = axis < rank - kept ? (Size){shape->ints[axis], computed}
                                         : size_of(b, x, x->rank - (rank - axis));
    }
    Value *result = build_reshape(b, x, sizes, rank);
    for (int axis = 0; !b->status && axis < rank - kept; axis++)
        if (result->shape[axis] == UNKNOWN)
            result->shape[axis] = like->outputs[0]->shape[axis];
    return result;
}

/* Decomposition flattens the batch axes before a matmul and restores them after it. Restoring them
 * first leaves nothing between the matmul and the nodes that could be fused with it. */
static bool restore_batch(Rewriter *r, Node *reshape) {
    Value *y = reshape->outputs[0], *product = reshape->inputs[0], *a = NULL, *other = NULL;
    if (!matches(product, NODE(matmul, ANY(&a), ANY(&other), IGNORED)) || product->use_count != 1 ||
        y->rank <= product->rank || product->quant)
        return true;
    const Node *matmul = product->producer;
    int last = y->rank - 1, columns = other->rank - 1 - (int)rush_attr_int(matmul, "transpose_b");
    if (!same_size(y, last, other, columns) || ELEMENTS(a) == 0)
        return true;
    Builder *b = &r->builder;
    b->origin = matmul->origin;
    if (product->rank == 2) {
        a = unflatten(b, a, reshape, 1);
    } else if (product->rank == 3 && a->rank == 3 && other->rank == 3 &&
               same_size(a, 0, other, 0) && same_size(y, last - 1, a, 1)) {
        a = unflatten(b, a, reshape, 2);
        other = unflatten(b, other, reshape, 2);
    } else {
        return true;
    }
    return replace(r, y, build_again(b, matmul, IN(a, other, matmul->inputs[2])));
}

bool normalize_matmuls(Rewriter *rewriter, Node *node) {
    if (node->op == &op_matmul)
        return orient(rewriter, node);
    return node->op != &op_reshape || restore_batch(rewriter, node);
}
