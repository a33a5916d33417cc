/* Casts, copies, and tensors that are put together from others. */
#include "import/formulas/float8.h"
#include "import/graph/nodes.h"

static Value *cast_argument(Call *c, const char *name) {
    Value *recoded = float8_cast(c, name, c->dtype);
    return recoded ? recoded : build_cast(c->b, arg_tensor(c, name), c->dtype);
}

static Value *cast(Call *c) {
    const json_t *from = scope_meta(c->scope, arg_item(c, "0").name);
    const json_t *to = scope_meta(c->scope, c->results[0].name);
    c->copies = arg_bool(c, "copy", false) || !meta_same_order(from, to) ||
                !json_equal(GET(from, "device"), GET(to, "device"));
    return cast_argument(c, "0");
}

static Value *copy(Call *c) {
    Value *source = cast_argument(c, "src");
    return build_expand_as(c->b, source, arg_tensor(c, "self"));
}

static Value *dropout(Call *c) {
    Value *x = arg_tensor(c, "0");
    if (arg_bool(c, "train", true) && arg_real(c, "p", 0) != 0)
        return refuse_training(c, "dropout is live");
    if (result_used(c, 1))
        give(c, 1, build_expand_as(c->b, build_int(c->b, RUSH_BOOL, 1), x));
    return x;
}

/* ---- Joining ---- */

/* The tensors of the first argument, in an array that may be changed. */
static Value **parts_of(Call *c, size_t *count) {
    Inputs list = arg_tensors(c, "0");
    Value **parts = (Value **)list.values;
    for (size_t i = 0; i < list.count; i++)
        require(c, parts[i], "its list holds None");
    *count = c->b->status ? 0 : list.count;
    return parts;
}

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
    Value **parts = parts_of(c, &count);
    return join(c, parts, count, arg_axis(c, "dim", 0, c->declared->rank));
}

static Value *stack(Call *c) {
    size_t count;
    Value **parts = parts_of(c, &count);
    int axis = arg_axis(c, "dim", 0, c->declared->rank);
    for (size_t i = 0; i < count; i++)
        parts[i] = build_unsqueeze(c->b, parts[i], axis);
    return join(c, parts, count, axis);
}

/* As torch.atleast_1d, _2d and _3d. */
static Value *with_rank(Builder *b, Value *x, int64_t rank) {
    while (x->rank < rank && !b->status)
        x = build_unsqueeze(b, x, x->rank < 2 ? 0 : 2);
    return x;
}

static Value *at_least(Call *c) {
    size_t count;
    Value **parts = parts_of(c, &count);
    for (size_t i = 0; i < count; i++)
        give(c, i, with_rank(c->b, parts[i], c->row->option));
    return NULL;
}

/* hstack, vstack and dstack, whose parts have at least one, two and three axes. */
static Value *stack_along(Call *c) {
    size_t count;
    Value **parts = parts_of(c, &count);
    int64_t rank = c->row->option;
    for (size_t i = 0; i < count; i++)
        parts[i] = with_rank(c->b, parts[i], rank);
    return join(c, parts, count, rank == 3 ? 2 : rank == 1 && c->declared->rank > 1);
}

static Value *column_stack(Call *c) {
    size_t count;
    Value **parts = parts_of(c, &count);
    for (size_t i = 0; i < count; i++)
        if (parts[i]->rank < 2)
            parts[i] = build_unsqueeze(c->b, with_rank(c->b, parts[i], 1), 1);
    return join(c, parts, count, 1);
}

/* ---- Repeating ---- */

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
    Value **parts = parts_of(c, &count);
    return give_broadcast(c, parts, count);
}

static Value *meshgrid(Call *c) {
    size_t count;
    Value **parts = parts_of(c, &count);
    bool swapped = count > 1 && strcmp(arg_text(c, "indexing", "ij"), "xy") == 0;
    for (size_t i = 0; i < count && i < MAX_RANK; i++)
        parts[i] = build_along(c->b, with_rank(c->b, parts[i], 1),
                               (int)(swapped && i < 2 ? 1 - i : i), c->declared->rank);
    return give_broadcast(c, parts, count);
}

static Value *repeat(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Sizes counts = arg_shape(c, "1");
    while (x->rank < (int)counts.count && !b->status)
        x = build_unsqueeze(b, x, 0);
    for (size_t i = 0; i < counts.count && !b->status; i++) {
        if (counts.items[i].n == 1)
            continue;
        int axis = x->rank - (int)(counts.count - i);
        bool is_single = x->shape[axis] == 1;
        Size shape[MAX_RANK];
        x = is_single ? x : build_unsqueeze(b, x, axis);
        sizes_of(b, x, shape);
        shape[axis] = counts.items[i];
        x = build_expand(b, x, shape, x->rank);
        x = is_single ? x : build_flatten(b, x, axis, axis + 1);
    }
    return x;
}

/* ---- Padding and shuffling ---- */

static Value *pad(Call *c) {
    Value *x = arg_tensor(c, "self");
    Sizes amounts = arg_sizes(c, "1"); /* a pair for each axis, from the last */
    const char *mode = arg_text(c, "mode", c->row->kind);
    if (!require(c, amounts.count % 2 == 0 && amounts.count / 2 <= (size_t)x->rank,
                 "it needs two amounts for each padded axis"))
        return x;
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    bool changes = false;
    for (size_t i = 0; i < amounts.count; i++) {
        (i % 2 ? after : before)[x->rank - 1 - (int)(i / 2)] = amounts.items[i];
        changes = changes || amounts.items[i].value || amounts.items[i].n;
    }
    Value *value = arg_optional(c, "value", x->dtype);
    if (value && value->data && !memcmp(value->data, (double[2]){0}, rush_dtype_size(x->dtype)))
        value = NULL;
    if (!changes)
        return x;
    return build(c->b, &op_pad, IN(x, value),
                 ATTRS(A_TEXT("mode", mode), attr_sizes(c->b, "before", before, x->rank),
                       attr_sizes(c->b, "after", after, x->rank)));
}

/* Reorders the last five axes. */
static Value *permute_last(Builder *b, Value *x, const int order[5]) {
    int64_t axes[MAX_RANK];
    for (int axis = 0, first = x->rank - 5; axis < x->rank; axis++)
        axes[axis] = axis < first ? axis : first + order[axis - first];
    return build_permute(b, x, axes);
}

static Value *pixel_shuffle(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Size factor = arg_size(c, "1", SIZE(1));
    int channels = x->rank - 3;
    x = build_unflatten(b, build_unflatten(b, x, channels, factor), channels, factor);
    x = permute_last(b, x, (int[]){0, 3, 1, 4, 2});
    x = build_flatten(b, x, channels + 3, channels + 4);
    return build_flatten(b, x, channels + 1, channels + 2);
}

static Value *pixel_unshuffle(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Size factor = arg_size(c, "1", SIZE(1));
    int channels = x->rank - 3;
    x = build_unflatten(b, build_unflatten(b, x, channels + 2, factor), channels + 1, factor);
    return build_flatten(b, permute_last(b, x, (int[]){0, 2, 4, 1, 3}), channels, channels + 2);
}

static Value *channel_shuffle(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    if (ELEMENTS(x) == 0)
        return x;
    Size width = size_binary(b, "div_floor", size_of(b, x, 1), arg_size(c, "groups", SIZE(1)));
    return build_flatten(b, build_transpose(b, build_unflatten(b, x, 1, width), 1, 2), 1, 2);
}

const Converter copy_converters[] = {
    {OPS("aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten.to.other",
         "aten.type_as.default", "aten.to_dense.default"),
     cast, "convert", .flags = ALIASES},
    {OPS("aten._to_copy.default", "prims.convert_element_type.default"), cast, "convert"},
    {OPS("aten.clone.default", "aten.lift_fresh_copy.default"), cast, ""},
    {OPS("aten.copy.default"), copy, "convert expand"},
    {OPS("aten.dropout.default", "aten.feature_dropout.default", "aten.alpha_dropout.default",
         "aten.feature_alpha_dropout.default"),
     dropout, "", .flags = ALIASES},
    {OPS("aten.native_dropout.default"), dropout, ""},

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

    {OPS("aten.pad.default", "aten.constant_pad_nd.default"), pad, "pad", "constant"},
    {OPS("aten.reflection_pad1d.default", "aten.reflection_pad2d.default",
         "aten.reflection_pad3d.default"),
     pad, "pad", "reflect"},
    {OPS("aten.replication_pad1d.default", "aten.replication_pad2d.default",
         "aten.replication_pad3d.default"),
     pad, "pad", "replicate"},
    {OPS("aten._pad_circular.default"), pad, "pad", "circular"},
    {OPS("aten.pixel_shuffle.default"), pixel_shuffle, "reshape permute"},
    {OPS("aten.pixel_unshuffle.default"), pixel_unshuffle, "reshape permute"},
    {OPS("aten.channel_shuffle.default", "aten.native_channel_shuffle.default"), channel_shuffle,
     "reshape permute"},
    {0},
};
