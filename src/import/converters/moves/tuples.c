/* Tensors that are put together from every pairing or block of others. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

/* The tensors of a list, in the result's dtype. */
static Inputs arg_parts(Call *c, const char *name) {
    Inputs list = arg_tensors(c, name);
    Value **parts = (Value **)list.values;
    for (size_t i = 0; i < list.count && require(c, parts[i], "its list holds None"); i++)
        parts[i] = build_convert(c->b, parts[i], c->dtype);
    return c->b->status ? NO_INPUTS : list;
}

static Value *with_leading_axes(Builder *b, Value *x, int rank) {
    while (x->rank < rank && !b->status)
        x = build_unsqueeze(b, x, 0);
    return x;
}

/* One axis at a time, since all at once would need twice as many axes. */
static Value *kronecker(Call *c) {
    Builder *b = c->b;
    int rank = c->declared->rank;
    Value *x[] = {with_leading_axes(b, arg_as(c, "self", c->dtype), rank),
                  with_leading_axes(b, arg_as(c, "other", c->dtype), rank)};
    for (int axis = 0; axis < rank && !b->status; axis++) {
        Size sizes[] = {size_of(b, x[0], axis), size_of(b, x[1], axis)}, shape[MAX_RANK + 1];
        for (int i = 0; i < 2; i++) {
            Value *wide = build_unsqueeze(b, x[i], axis + !i);
            sizes_of(b, wide, shape);
            shape[axis + !i] = sizes[!i];
            x[i] = build_flatten(b, build_expand(b, wide, shape, wide->rank), axis, axis + 1);
        }
    }
    return build_binary(b, c->dtype == RUSH_BOOL ? "and" : "mul", x[0], x[1]);
}

static Value *block_diagonal(Call *c) {
    Builder *b = c->b;
    Inputs list = arg_parts(c, "tensors");
    Value **blocks = (Value **)list.values;
    Size before = SIZE(0), after = SIZE(0);
    for (size_t i = 0; i < list.count; i++) {
        blocks[i] = with_leading_axes(b, blocks[i], 2);
        after = size_binary(b, "add", after, size_of(b, blocks[i], 1));
    }
    for (size_t i = 0; i < list.count; i++) {
        Size width = size_of(b, blocks[i], 1);
        after = size_binary(b, "sub", after, width);
        blocks[i] = build_pad_axis(b, blocks[i], 1, before, after);
        before = size_binary(b, "add", before, width);
    }
    return build_concat(b, list, 0);
}

static Value *cartesian_product(Call *c) {
    Builder *b = c->b;
    Inputs list = arg_parts(c, "tensors");
    Value **columns = (Value **)list.values;
    Size before = SIZE(1);
    if (list.count == 1)
        return columns[0];
    /* Each column repeats its elements for all that follow, and itself for all before. */
    for (size_t i = 0; i < list.count; i++) {
        Size shape[] = {before, size_of(b, columns[i], 0), SIZE(1)};
        for (size_t later = i + 1; later < list.count; later++)
            shape[2] = size_binary(b, "mul", shape[2], size_of(b, columns[later], 0));
        before = size_binary(b, "mul", before, shape[1]);
        Value *all = build_expand(b, build_unsqueeze(b, columns[i], 1), shape, 3);
        columns[i] = build_unsqueeze(b, build_flatten(b, all, 0, 2), 1);
    }
    return build_concat(b, list, 1);
}

/* As in PyTorch, from a mask over all tuples. */
static Value *combinations(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *numbers = build_iota(b, size_of(b, x, 0));
    int64_t length = arg_int(c, "r", 2);
    if (!require(c, length >= 0 && length <= MAX_RANK, "`r` is over %d", MAX_RANK) || !length)
        return build_slice(b, x, 0, SIZE(0), SIZE(0), SIZE(1));
    const char *order = arg_bool(c, "with_replacement", false) ? "le" : "lt";
    Value *ascends = build_by(b, "ge", numbers, 0);
    for (int i = 1; i < length; i++) {
        Value *step = build_binary(b, order, build_unsqueeze(b, numbers, 1), numbers);
        ascends = build_binary(b, "and", build_unsqueeze(b, ascends, i), step);
    }
    return build_take(b, x, 0, build(b, &op_nonzero, IN(ascends), NO_ATTRS));
}

/* Each tensor is padded to whole chunks, and those of one number are joined. */
static Value *join_chunks(Call *c) {
    Builder *b = c->b;
    Inputs list = arg_parts(c, "tensors");
    Value **parts = (Value **)list.values;
    Size count = arg_size(c, "num_chunks", SIZE(1));
    int axis = 0;
    for (size_t i = 0; i < list.count; i++) {
        axis = arg_axis(c, "dim", 0, parts[i]->rank);
        Size lack = size_binary(b, "sub", SIZE(0), size_of(b, parts[i], axis));
        Value *x =
            build_pad_axis(b, parts[i], axis, SIZE(0), size_binary(b, "remainder", lack, count));
        x = build_flatten(b, x, axis, x->rank - 1);
        parts[i] =
            build_unflatten(b, x, axis, size_binary(b, "div_floor", size_of(b, x, axis), count));
    }
    return build_concat(b, list, axis + 1);
}

const Converter tuples_converters[] = {
    {OPS("aten.kron.default"), kronecker, "expand reshape binary"},
    {OPS("aten.block_diag.default"), block_diagonal, "pad concat"},
    {OPS("aten.cartesian_prod.default"), cartesian_product, "expand concat", .flags = ALIASES},
    {OPS("aten.combinations.default"), combinations, "binary nonzero index"},
    {OPS("aten._chunk_cat.default"), join_chunks, "pad concat"},
    {0},
};
