#include "ops/build.h"

#include "ops/element.h"

Attr attr_sizes(Builder *b, const char *name, const Size *sizes, size_t count) {
    int64_t *ints = ARENA_NEW(b->arena, int64_t, count);
    Attr attr = A_INTS(name, ints, count);
    for (size_t i = 0; ints && i < count; i++) {
        Value *size = sizes[i].value ? build_convert(b, sizes[i].value, RUSH_I64) : NULL;
        if (!size || size->data) {
            ints[i] = size ? load_int(size->data, RUSH_I64, 0) : sizes[i].n;
            continue;
        }
        if (!attr.sizes && !(attr.sizes = ARENA_NEW(b->arena, Value *, count)))
            ints = NULL;
        else
            attr.sizes[i] = size->is_size ? size : build(b, &op_item, IN(size), NO_ATTRS);
    }
    if (!ints)
        builder_fail(b, out_of_memory());
    return attr;
}

Attr attr_size(Builder *b, const char *name, Size size) {
    return attr_sizes(b, name, &size, 1);
}

/* A complex scalar is its real part and a zero. */
Value *build_real(Builder *b, Dtype dtype, double number) {
    void *data = ARENA_NEW(b->arena, double, 2);
    if (data)
        store_real(data, dtype_part(dtype), 0, number);
    return build_constant(b, dtype, NULL, 0, data);
}

Value *build_int(Builder *b, Dtype dtype, int64_t number) {
    void *data = ARENA_NEW(b->arena, double, 2);
    if (data)
        store_int(data, dtype_part(dtype), 0, number);
    return build_constant(b, dtype, NULL, 0, data);
}

Value *build_unary(Builder *b, const char *kind, Value *x) {
    return build(b, &op_unary, IN(x), ATTRS(A_TEXT("kind", kind)));
}

Value *build_binary(Builder *b, const char *kind, Value *x, Value *y) {
    return build(b, &op_binary, IN(x, y), ATTRS(A_TEXT("kind", kind)));
}

Value *build_by(Builder *b, const char *kind, Value *x, double number) {
    return build_binary(b, kind, x, build_real(b, x->dtype, number));
}

Value *build_convert(Builder *b, Value *x, Dtype dtype) {
    if (x->dtype == dtype && !x->quant)
        return x;
    return build(b, &op_convert, IN(x), ATTRS(A_INT("dtype", dtype)));
}

Value *build_bits_as(Builder *b, Value *x, Dtype dtype) {
    return x->dtype == dtype ? x : build(b, &op_bitcast, IN(x), ATTRS(A_INT("dtype", dtype)));
}

Value *build_like(Builder *b, Value *x, const Value *like) {
    if (x->dtype == like->dtype && quant_equal(x->quant, like->quant))
        return x;
    Value *y = build(b, &op_convert, IN(x), ATTRS(A_INT("dtype", real_dtype(like))));
    y->dtype = like->dtype;
    y->quant = like->quant;
    if (!b->status && x->data && !(b->status = node_fold(b->arena, y->producer)))
        b->graph->node_count--;
    return y;
}

bool is_size_of(Size size, const Value *x, int axis) {
    if (!size.value)
        return size.n == x->shape[axis] && size.n != UNKNOWN;
    const Node *producer = size.value->producer;
    return producer && producer->op == &op_size && producer->inputs[0] == x &&
           rush_attr_int(producer, "axis") == axis;
}

static Value *build_shaped(Builder *b, const Op *op, Value *x, const Size *shape, int rank) {
    bool same = rank == x->rank;
    for (int axis = 0; same && axis < rank; axis++)
        same = is_size_of(shape[axis], x, axis);
    return same ? x : build(b, op, IN(x), ATTRS(attr_sizes(b, "shape", shape, rank)));
}

Value *build_reshape(Builder *b, Value *x, const Size *shape, int rank) {
    return build_shaped(b, &op_reshape, x, shape, rank);
}

Value *build_expand(Builder *b, Value *x, const Size *shape, int rank) {
    return build_shaped(b, &op_expand, x, shape, rank);
}

Value *build_permute(Builder *b, Value *x, const int64_t *axes) {
    bool same = true;
    for (int axis = 0; axis < x->rank; axis++)
        same = same && axes[axis] == axis;
    return same ? x : build(b, &op_permute, IN(x), ATTRS(A_INTS("axes", axes, x->rank)));
}

static bool has_axis(Builder *b, int rank, int axis) {
    if (axis < 0 || axis >= rank)
        builder_fail(b, fail(RUSH_INVALID_ARGUMENT, "no axis %d among %d", axis, rank));
    return axis >= 0 && axis < rank && !b->status;
}

Value *build_transpose(Builder *b, Value *x, int axis, int other_axis) {
    if (!has_axis(b, x->rank, axis) || !has_axis(b, x->rank, other_axis))
        return builder_fail(b, NULL);
    int64_t axes[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++)
        axes[i] = i;
    axes[axis] = other_axis;
    axes[other_axis] = axis;
    return build_permute(b, x, axes);
}

static bool is_constant(Size size, int64_t n) {
    return !size.value && size.n == n;
}

Value *build_slice(Builder *b, Value *x, int axis, Size start, Size end, Size step) {
    if (!has_axis(b, x->rank, axis))
        return builder_fail(b, NULL);
    int64_t most = x->shape[axis] == UNKNOWN ? MAX_ELEMENTS : x->shape[axis];
    if (is_constant(start, 0) && is_constant(step, 1) &&
        (is_size_of(end, x, axis) || (!end.value && end.n >= most)))
        return x;
    return build(b, &op_slice, IN(x),
                 ATTRS(A_INT("axis", axis), attr_size(b, "start", start), attr_size(b, "end", end),
                       attr_size(b, "step", step)));
}

Value *build_unsqueeze(Builder *b, Value *x, int axis) {
    if (!has_axis(b, x->rank + 1, axis))
        return builder_fail(b, NULL);
    Size shape[MAX_RANK + 1];
    sizes_of(b, x, shape);
    memmove(shape + axis + 1, shape + axis, (x->rank - axis) * sizeof *shape);
    shape[axis] = SIZE(1);
    return build_reshape(b, x, shape, x->rank + 1);
}

Value *build_squeeze(Builder *b, Value *x, int axis) {
    if (!has_axis(b, x->rank, axis))
        return builder_fail(b, NULL);
    Size shape[MAX_RANK];
    sizes_of(b, x, shape);
    memmove(shape + axis, shape + axis + 1, (x->rank - axis - 1) * sizeof *shape);
    return build_reshape(b, x, shape, x->rank - 1);
}

Size size_of(Builder *b, Value *x, int axis) {
    if (!has_axis(b, x->rank, axis))
        return SIZE(1);
    if (x->shape[axis] != UNKNOWN)
        return SIZE(x->shape[axis]);
    return (Size){.value = build(b, &op_size, IN(x), ATTRS(A_INT("axis", axis)))};
}

void sizes_of(Builder *b, Value *x, Size shape[MAX_RANK]) {
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = size_of(b, x, axis);
}

Size size_binary(Builder *b, const char *kind, Size x, Size y) {
    Value *result = build_binary(b, kind, size_value(b, x), size_value(b, y));
    if (!b->status && !x.value && !y.value)
        b->status = node_fold(b->arena, result->producer);
    if (b->status)
        return SIZE(1);
    if (!result->data)
        return (Size){.value = result};
    b->graph->node_count--;
    return SIZE(load_int(result->data, result->dtype, 0));
}

Value *size_value(Builder *b, Size size) {
    return size.value ? size.value : build_int(b, RUSH_I64, size.n);
}
