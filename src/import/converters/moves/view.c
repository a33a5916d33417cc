/* Views of one tensor. */
#include "import/graph/squeezes.h"
#include "import/scope/storage.h"
#include "import/scope/views.h"

static Value *self(Call *c) {
    return arg_tensor(c, "0");
}

/* resolve_conj and resolve_neg copy a tensor that is lazily conjugated or negated. */
static Value *resolve(Call *c) {
    Value *x = self(c);
    const Binding *binding = arg_binding(c, "0");
    if (c->b->status || dtype_is_complex(x->dtype) != c->row->option)
        return x;
    for (const Value *view = x; view != binding->base; view = viewed(view))
        c->copies ^= is_sign_flip(view->producer);
    return x;
}

/* From here on, the tensor is its argument `source`. */
static Value *become(Call *c) {
    const Binding *old = arg_binding(c, "self");
    Binding *source = arg_binding(c, "source");
    Value *x = binding_read(c->b, source);
    if (!c->b->status && require(c, !old->memory->outside || old->view != old->base,
                                 "it gives an input or a weight other memory"))
        c->results[0].binding = binding_alias(c->b, source, x);
    return x;
}

/* ---- Shapes ---- */

static Value *reshape(Call *c) {
    Sizes shape = arg_shape(c, "1");
    return build_reshape(c->b, self(c), shape.items, (int)shape.count);
}

static Value *reshape_as(Call *c) {
    return build_reshape_as(c->b, self(c), arg_tensor(c, "other"));
}

static Value *flatten(Call *c) {
    Value *x = self(c);
    return build_flatten(c->b, x, arg_axis(c, "start_dim", 0, x->rank),
                         arg_axis(c, "end_dim", -1, x->rank));
}

static Value *unflatten(Call *c) {
    Value *x = self(c);
    int axis = arg_axis(c, "dim", 0, x->rank), rank = 0;
    Sizes parts = arg_shape(c, "sizes");
    Size shape[2 * MAX_RANK], others = SIZE(1);
    for (size_t i = 0; i < parts.count; i++)
        if (parts.items[i].n != -1)
            others = size_mul(c->b, others, parts.items[i]);
    for (int from = 0; from < x->rank; from++) {
        Size size = size_of(c->b, x, from);
        if (from != axis)
            shape[rank++] = size;
        for (size_t i = 0; from == axis && i < parts.count; i++)
            shape[rank++] = parts.items[i].n == -1 ? size_div(c->b, size, others) : parts.items[i];
    }
    return build_reshape(c->b, x, shape, rank);
}

/* The archive says which axes go. For a dynamic size that turns out to be 1, see squeezes.h. */
static Value *squeeze(Call *c) {
    Value *x = self(c);
    unsigned chosen = squeezed_axes(c, x->rank);
    Size shape[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        bool is_one = json_integer_value(GET(meta_size(arg_meta(c, "0"), axis), "as_int")) == 1;
        if (!is_one || !(chosen >> axis & 1))
            shape[rank++] = size_of(c->b, x, axis);
    }
    return build_reshape(c->b, x, shape, rank);
}

static Value *unsqueeze(Call *c) {
    Value *x = self(c);
    return build_unsqueeze(c->b, x, arg_axis(c, "dim", 0, x->rank + 1));
}

static Value *expand(Call *c) {
    Value *x = self(c);
    Sizes shape = arg_shape(c, "size");
    int rank = (int)shape.count;
    for (int axis = 0; axis < rank; axis++)
        if (shape.items[axis].n == -1)
            shape.items[axis] = size_of(c->b, x, axis - (rank - x->rank));
    return build_expand(c->b, x, shape.items, rank);
}

static Value *expand_as(Call *c) {
    return build_expand_as(c->b, self(c), arg_tensor(c, "other"));
}

/* The tensor's storage from its first element on. */
static Value *storage_from(Call *c, const char *name) {
    Builder *b = c->b;
    Size start;
    Value *all = storage_view(c->scope, scope_find(c->scope, name), &start);
    start = size_sub(b, storage_offset(c->scope, name), start);
    return build_tail(b, build_flatten(b, all, 0, all->rank - 1), 0, start);
}

/* Keeps the first elements in memory. PyTorch leaves any new ones unset. */
static Value *resize(Call *c) {
    Builder *b = c->b;
    const char *name = arg_item(c, "0").name;
    const json_t *meta = result_meta(c, 0);
    Value *x = self(c), *like = arg_optional(c, "the_template", 0);
    Sizes shape = arg_shape(c, "size");
    if (like) {
        sizes_of(b, like, shape.items);
        shape.count = (size_t)like->rank;
    }
    require(c, arg_int(c, "memory_format", CONTIGUOUS_FORMAT) == CONTIGUOUS_FORMAT,
            "only the contiguous format is supported");
    if (json_equal(GET(scope_meta(c->scope, name), "sizes"), GET(meta, "sizes")))
        return x;
    bool in_place = c->row->flags & ALIASES;
    x = in_place ? storage_from(c, name) : build_flatten(b, x, 0, x->rank - 1);
    Size count = size_product(b, shape.items, shape.count);
    Size growth = size_sub(b, count, size_of(b, x, 0));
    x = growth.n < 0 ? build_head(b, x, 0, count) : build_pad_axis(b, x, 0, SIZE(0), growth);
    x = build_reshape(b, x, shape.items, (int)shape.count);
    Binding *source = scope_find(c->scope, name);
    if (in_place && !b->status && !binding_has_view(source, x))
        c->results[0].binding = binding_tied(b, (Tie){.source = source}, x, meta);
    return x;
}

static Value *view_dtype(Call *c) {
    return build_bits_as(c->b, self(c), c->dtype);
}

/* ---- Orders of axes ---- */

static Value *permute(Call *c) {
    Value *x = self(c);
    Ints axes = arg_axes(c, "dims", x->rank);
    require(c, axes.count == (size_t)x->rank, "`dims` must name every axis");
    return build_permute(c->b, x, axes.items);
}

/* Without arguments, the last two axes. */
static Value *transpose(Call *c) {
    Value *x = self(c);
    if (x->rank < 2)
        return x;
    return build_transpose(c->b, x, arg_axis(c, "1", -2, x->rank), arg_axis(c, "2", -1, x->rank));
}

static Value *reverse_axes(Call *c) {
    Value *x = self(c);
    int64_t axes[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        axes[axis] = x->rank - 1 - axis;
    return build_permute(c->b, x, axes);
}

static Value *move_axes(Call *c) {
    Value *x = self(c);
    Ints from = arg_axes(c, "source", x->rank), to = arg_axes(c, "destination", x->rank);
    if (!require(c, from.count == to.count, "`source` and `destination` differ in length"))
        return x;
    int64_t axes[MAX_RANK];
    unsigned moved = 0, taken = 0;
    for (size_t i = 0; i < from.count; i++) {
        axes[to.items[i]] = from.items[i];
        moved |= 1U << from.items[i];
        taken |= 1U << to.items[i];
    }
    for (int axis = 0, next = 0; axis < x->rank; axis++) {
        if (taken >> axis & 1)
            continue;
        while (moved >> next & 1)
            next++;
        axes[axis] = next++;
    }
    return build_permute(c->b, x, axes);
}

/* ---- Parts ---- */

static Value *slice(Call *c) {
    Value *x = self(c);
    return build_slice(c->b, x, arg_axis(c, "dim", 0, x->rank), arg_size(c, "start", SIZE(0)),
                       arg_size(c, "end", SIZE(INT64_MAX)), arg_size(c, "step", SIZE(1)));
}

static Value *narrow(Call *c) {
    Value *x = self(c);
    int axis = arg_axis(c, "dim", 0, x->rank);
    Size start = arg_size(c, "start", SIZE(0)), length = arg_size(c, "length", SIZE(0));
    Builder *b = c->b;
    if (start.value || start.n < 0) { /* one that is negative counts from the end */
        Size sign = size_binary(b, "max", size_binary(b, "min", start, SIZE(0)), SIZE(-1));
        start = size_binary(b, "sub", start, size_binary(b, "mul", sign, size_of(b, x, axis)));
    }
    return build_span(b, x, axis, start, size_add(b, start, length));
}

static Value *select_index(Call *c) {
    Builder *b = c->b;
    Value *x = self(c);
    int axis = arg_axis(c, "dim", 0, x->rank);
    Size index = arg_size(c, "index", SIZE(0));
    if (index.value || x->shape[axis] == UNKNOWN) {
        Value *position = size_value(b, index), *size = build_size(b, x, axis);
        Value *above = build_binary(b, "ge", position, build_neg(b, size));
        build_check(b, build_binary(b, "and", above, build_binary(b, "lt", position, size)),
                    "the index is out of range");
    }
    return build_pick(b, x, axis, index);
}

/* ---- Strides ---- */

static Value *unfold(Call *c) {
    Builder *b = c->b;
    Value *x = self(c);
    int axis = arg_axis(c, "dimension", 0, x->rank);
    Size window = arg_size(c, "size", SIZE(1)), step = arg_size(c, "step", SIZE(1));
    if (x->rank == 0)
        return build_head(b, build_unsqueeze(b, x, 0), 0, window);
    return build_unfold(b, x, axis, window, step);
}

static Value *diagonal(Call *c) {
    Value *x = self(c);
    bool of_matrices = c->row->option;
    int row = arg_axis(c, "dim1", of_matrices ? -2 : 0, x->rank);
    int column = arg_axis(c, "dim2", of_matrices ? -1 : 1, x->rank);
    int64_t offset = arg_int(c, "offset", 0);
    if (!require(c, row != column && offset > INT64_MIN, "a diagonal needs two different axes"))
        return x;
    return build_diagonal(c->b, x, row, column, offset);
}

/* Its strides count in the whole memory that the argument is a view of, as PyTorch laid it out. */
static Value *as_strided(Call *c) {
    Builder *b = c->b;
    const char *name = arg_item(c, "0").name;
    Sizes shape = arg_shape(c, "size"), strides = arg_shape(c, "stride");
    Size start;
    Value *all = storage_view(c->scope, scope_find(c->scope, name), &start);
    Size offset = arg_given(c, "storage_offset") ? arg_size(c, "storage_offset", SIZE(0))
                                                 : storage_offset(c->scope, name);
    return build_strided(b, all, shape.items, strides.items, (int)shape.count,
                         size_sub(b, offset, start));
}

#define VIEW .flags = ALIASES

const Converter view_converters[] = {
    {OPS("aten.alias.default", "aten.positive.default", "aten.detach.default", "aten.data.default",
         "aten.lift_fresh.default"),
     self, "", VIEW},
    {OPS("aten.resolve_conj.default"), resolve, "", NULL, true, VIEW},
    {OPS("aten.resolve_neg.default"), resolve, "", NULL, false, VIEW},
    {OPS("aten.set_.source_Tensor"), become, "", VIEW},
    {OPS("aten.contiguous.default"), self, "", .flags = MAY_ALIAS},
    {OPS("aten.view.default", "aten._unsafe_view.default", "aten._reshape_alias.default"), reshape,
     "reshape", VIEW},
    {OPS("aten.reshape.default"), reshape, "reshape", .flags = MAY_ALIAS},
    {OPS("aten.view_as.default", "aten.reshape_as.default"), reshape_as, "reshape",
     .flags = MAY_ALIAS},
    {OPS("aten.flatten.using_ints"), flatten, "reshape", .flags = MAY_ALIAS},
    {OPS("aten.ravel.default"), flatten, "reshape", .flags = MAY_ALIAS | IF_DENSE},
    {OPS("aten.unflatten.int"), unflatten, "reshape", VIEW},
    {OPS("aten.squeeze.default", "aten.squeeze.dim", "aten.squeeze.dims"), squeeze, "reshape",
     VIEW},
    {OPS("aten.unsqueeze.default"), unsqueeze, "reshape", VIEW},
    {OPS("aten.expand.default", "aten.broadcast_to.default"), expand, "expand", VIEW},
    {OPS("aten.expand_as.default"), expand_as, "expand", VIEW},
    {OPS("aten.resize_.default", "aten.resize_as_.default"), resize, "reshape slice pad", VIEW},
    {OPS("aten.resize.default", "aten.resize_as.default"), resize, "reshape slice pad"},
    {OPS("aten.view.dtype"), view_dtype, "bitcast", VIEW},

    {OPS("aten.permute.default"), permute, "permute", VIEW},
    {OPS("aten.transpose.int", "aten.swapaxes.default", "aten.swapdims.default", "aten.t.default",
         "aten.mT.default"),
     transpose, "permute", VIEW},
    {OPS("aten.numpy_T.default"), reverse_axes, "permute", VIEW},
    {OPS("aten.movedim.int", "aten.movedim.intlist", "aten.moveaxis.int", "aten.moveaxis.intlist"),
     move_axes, "permute", VIEW},

    {OPS("aten.slice.Tensor"), slice, "slice", VIEW},
    {OPS("aten.narrow.default", "aten.narrow.Tensor"), narrow, "slice", VIEW},
    {OPS("aten.select.int"), select_index, "slice reshape", VIEW},
    {OPS("aten.unfold.default"), unfold, "strided", VIEW},
    {OPS("aten.diagonal.default"), diagonal, "strided", VIEW},
    {OPS("aten.linalg_diagonal.default"), diagonal, "strided", NULL, true, VIEW},
    {OPS("aten.as_strided.default"), as_strided, "strided", VIEW},
    {0},
};
