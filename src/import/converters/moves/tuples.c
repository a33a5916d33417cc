/* Tensors that are put together from every pairing or block of others. */
#include "import/graph/converter.h"

/* Each axis is spread out in turn, since all at once would need twice as many. The last is only
 * broadcast. */
static Value *kronecker(Call *c) {
    Builder *b = c->b;
    int rank = c->declared->rank;
    Value *x[] = {build_with_rank(b, arg_operand(c, "self"), rank),
                  build_with_rank(b, arg_operand(c, "other"), rank)};
    for (int axis = 0; axis < rank && !b->status; axis++) {
        Size sizes[] = {size_of(b, x[0], axis), size_of(b, x[1], axis)};
        for (int i = 0; i < 2; i++) {
            Value *wide = build_unsqueeze(b, x[i], axis + !i);
            x[i] = axis == rank - 1
                       ? wide
                       : build_flatten(b, build_expand_axis(b, wide, axis + !i, sizes[!i]), axis,
                                       axis + 1);
        }
    }
    Value *y = build_binary(b, c->dtype == RUSH_BOOL ? "and" : "mul", x[0], x[1]);
    return rank ? build_flatten(b, y, rank - 1, rank) : y;
}

static Value *block_diagonal(Call *c) {
    Builder *b = c->b;
    size_t length;
    Value **blocks = arg_parts(c, "tensors", c->dtype, &length);
    Size before = SIZE(0), after = SIZE(0);
    for (size_t i = 0; i < length; i++) {
        blocks[i] = build_with_rank(b, blocks[i], 2);
        after = size_add(b, after, size_of(b, blocks[i], 1));
    }
    for (size_t i = 0; i < length; i++) {
        Size width = size_of(b, blocks[i], 1);
        after = size_sub(b, after, width);
        blocks[i] = build_pad_axis(b, blocks[i], 1, before, after);
        before = size_add(b, before, width);
    }
    return build_concat(b, (Inputs){blocks, length}, 0);
}

static Value *cartesian_product(Call *c) {
    Builder *b = c->b;
    size_t length;
    Value **columns = arg_parts(c, "tensors", c->dtype, &length);
    Size before = SIZE(1);
    if (length == 1)
        return columns[0];
    /* Each column repeats its elements for all that follow, and itself for all before. */
    for (size_t i = 0; i < length; i++) {
        Size shape[] = {before, size_of(b, columns[i], 0), SIZE(1)};
        for (size_t later = i + 1; later < length; later++)
            shape[2] = size_mul(b, shape[2], size_of(b, columns[later], 0));
        before = size_mul(b, before, shape[1]);
        Value *all = build_expand(b, build_unsqueeze(b, columns[i], 1), shape, 3);
        columns[i] = build_unsqueeze(b, build_flatten(b, all, 0, 2), 1);
    }
    return build_concat(b, (Inputs){columns, length}, 1);
}

/* As in PyTorch, from a mask over all tuples. */
static Value *combinations(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *numbers = build_iota(b, size_of(b, x, 0));
    int64_t length = arg_int(c, "r", 2);
    if (!require(c, length >= 0 && length <= MAX_RANK, "`r` is over %d", MAX_RANK) || !length)
        return build_head(b, x, 0, SIZE(0));
    const char *order = arg_bool(c, "with_replacement", false) ? "le" : "lt";
    Value *ascends = build_by(b, "ge", numbers, 0);
    for (int i = 1; i < length; i++) {
        Value *step = build_binary(b, order, build_unsqueeze(b, numbers, 1), numbers);
        ascends = build_binary(b, "and", build_unsqueeze(b, ascends, i), step);
    }
    return build_take(b, x, 0, build_nonzero(b, ascends));
}

/* Each tensor is padded to whole chunks, and those of one number are joined. */
static Value *join_chunks(Call *c) {
    Builder *b = c->b;
    size_t length;
    Value **parts = arg_parts(c, "tensors", c->dtype, &length);
    Size count = arg_size(c, "num_chunks", SIZE(1));
    int axis = 0;
    for (size_t i = 0; i < length; i++) {
        axis = arg_axis(c, "dim", 0, parts[i]->rank);
        Size lack = size_sub(b, SIZE(0), size_of(b, parts[i], axis));
        Value *x =
            build_pad_axis(b, parts[i], axis, SIZE(0), size_binary(b, "remainder", lack, count));
        x = build_flatten(b, x, axis, x->rank - 1);
        parts[i] = build_unflatten(b, x, axis, size_div(b, size_of(b, x, axis), count));
    }
    return build_concat(b, (Inputs){parts, length}, axis + 1);
}

const Converter tuples_converters[] = {
    {OPS("aten.kron.default"), kronecker, "expand reshape binary"},
    {OPS("aten.block_diag.default"), block_diagonal, "pad concat"},
    {OPS("aten.cartesian_prod.default"), cartesian_product, "expand concat", .flags = ALIASES},
    {OPS("aten.combinations.default"), combinations, "binary nonzero index"},
    {OPS("aten._chunk_cat.default"), join_chunks, "pad concat"},
    {0},
};
