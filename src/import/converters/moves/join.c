/* Tensors that are put together from others: joined, stacked, broadcast or repeated. */
#include "import/graph/converter.h"

static Value *join(Call *c, Value **parts, size_t count, int axis) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        /* PyTorch ignores a tensor of shape [0], whatever the rank of the others. */
        bool ignored = parts[i]->rank == 1 && parts[i]->shape[0] == 0;
        if (!ignored || (kept == 0 && i + 1 == count))
            parts[kept++] = build_cast(c->b, parts[i], c->dtype);
    }
    return build_concat(c->b, (Inputs){parts, kept}, axis);
}

static Value *cat(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    return join(c, parts, count, arg_axis(c, "dim", 0, c->declared->rank));
}

static Value *stack(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    int axis = arg_axis(c, "dim", 0, c->declared->rank);
    for (size_t i = 0; i < count; i++)
        parts[i] = build_unsqueeze(c->b, parts[i], axis);
    return join(c, parts, count, axis);
}

/* As torch.atleast_1d, _2d and _3d. */
static Value *at_least_rank(Builder *b, Value *x, int64_t rank) {
    while (x->rank < rank && !b->status)
        x = build_unsqueeze(b, x, x->rank < 2 ? 0 : 2);
    return x;
}

static Value *at_least(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    for (size_t i = 0; i < count; i++)
        give(c, i, at_least_rank(c->b, parts[i], c->row->option));
    return NULL;
}

/* hstack, vstack and dstack, whose parts have at least one, two and three axes. */
static Value *stack_along(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    int64_t rank = c->row->option;
    for (size_t i = 0; i < count; i++)
        parts[i] = at_least_rank(c->b, parts[i], rank);
    return join(c, parts, count, rank == 3 ? 2 : rank == 1 && c->declared->rank > 1);
}

static Value *column_stack(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    for (size_t i = 0; i < count; i++)
        if (parts[i]->rank < 2)
            parts[i] = build_unsqueeze(c->b, at_least_rank(c->b, parts[i], 1), 1);
    return join(c, parts, count, 1);
}

static Value *give_broadcast(Call *c, Value **parts, size_t count) {
    Builder *b = c->b;
    int rank = c->declared->rank;
    Size shape[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = SIZE(1);
        for (size_t i = 0; i < count; i++) {
            int own = axis - (rank - parts[i]->rank);
            if (own < 0 || parts[i]->shape[own] == 1)
                continue;
            Size size = size_of(b, parts[i], own);
            shape[axis] = shape[axis].n == 1 ? size : size_binary(b, "max", shape[axis], size);
        }
    }
    for (size_t i = 0; i < count; i++)
        give(c, i, build_expand(b, parts[i], shape, rank));
    return NULL;
}

static Value *broadcast_tensors(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    return give_broadcast(c, parts, count);
}

static Value *meshgrid(Call *c) {
    size_t count;
    Value **parts = arg_parts(c, "0", 0, &count);
    bool swapped = count > 1 && strcmp(arg_text(c, "indexing", "ij"), "xy") == 0;
    for (size_t i = 0; i < count && i < MAX_RANK; i++)
        parts[i] = build_along(c->b, at_least_rank(c->b, parts[i], 1),
                               (int)(swapped && i < 2 ? 1 - i : i), c->declared->rank);
    return give_broadcast(c, parts, count);
}

static Value *repeat(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Sizes counts = arg_shape(c, "1");
    x = build_with_rank(b, x, (int)counts.count);
    for (size_t i = 0; i < counts.count && !b->status; i++) {
        if (counts.items[i].n == 1)
            continue;
        int axis = x->rank - (int)(counts.count - i);
        bool is_single = x->shape[axis] == 1;
        x = build_expand_axis(b, is_single ? x : build_unsqueeze(b, x, axis), axis,
                              counts.items[i]);
        x = is_single ? x : build_flatten(b, x, axis, axis + 1);
    }
    return x;
}

static Value *repeat_each(Call *c) {
    int axis;
    Value *x = arg_along_dim(c, &axis);
    x = build_unsqueeze(c->b, x, axis + 1);
    x = build_expand_axis(c->b, x, axis + 1, arg_size(c, "repeats", SIZE(1)));
    return build_flatten(c->b, x, axis, axis + 1);
}

static Value *repeat_by_counts(Call *c) {
    Builder *b = c->b;
    Value *counts = build_vector(b, arg_as(c, "repeats", RUSH_I64)), *x = NULL;
    int axis = 0;
    if (arg_given(c, "self")) {
        x = arg_along_dim(c, &axis);
        Size length = size_of(b, x, axis);
        counts = build_expand(b, counts, &length, 1);
    }
    build_check(b, build_by(b, "ge", counts, 0), "a count of repeats is negative");
    Value *sum = build_reduce(b, "sum", counts, 1, false);
    Size total = arg_size(c, "output_size", size_from(b, sum));
    build_check(b, build_binary(b, "eq", sum, size_value(b, total)),
                "the repeats do not add up to output_size");
    Value *sources = build_count_marks(b, build_scan(b, "sum", counts, 0), total);
    return x ? build_take(b, x, axis, sources) : as_result(c, sources);
}

const Converter join_converters[] = {
    {OPS("aten.cat.default", "aten.concat.default", "aten.concatenate.default"), cat, "concat"},
    {OPS("aten.stack.default"), stack, "concat"},
    {OPS("aten.hstack.default"), stack_along, "concat", NULL, 1},
    {OPS("aten.vstack.default", "aten.row_stack.default"), stack_along, "concat", NULL, 2},
    {OPS("aten.dstack.default"), stack_along, "concat", NULL, 3},
    {OPS("aten.column_stack.default"), column_stack, "concat"},
    {OPS("aten.atleast_1d.default", "aten.atleast_1d.Sequence"), at_least, "reshape", NULL, 1,
     ALIASES},
    {OPS("aten.atleast_2d.default", "aten.atleast_2d.Sequence"), at_least, "reshape", NULL, 2,
     ALIASES},
    {OPS("aten.atleast_3d.default", "aten.atleast_3d.Sequence"), at_least, "reshape", NULL, 3,
     ALIASES},

    {OPS("aten.broadcast_tensors.default"), broadcast_tensors, "expand", .flags = ALIASES},
    {OPS("aten.meshgrid.default", "aten.meshgrid.indexing"), meshgrid, "expand", .flags = ALIASES},
    {OPS("aten.repeat.default", "aten.tile.default"), repeat, "expand reshape"},

    {OPS("aten.repeat_interleave.self_int"), repeat_each, "expand reshape"},
    {OPS("aten.repeat_interleave.Tensor", "aten.repeat_interleave.self_Tensor"), repeat_by_counts,
     "scan index_put index"},
    {0},
};
