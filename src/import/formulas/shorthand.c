/* Small compositions of core operators that many converters need. */
#include "import/graph/converter.h"

#include "ops/element.h"

Size size_from(Builder *b, Value *scalar) {
    if (scalar->data && !dtype_is_complex(scalar->dtype))
        return SIZE(load_int(scalar->data, scalar->dtype, 0));
    return (Size){.value = build_convert(b, scalar, RUSH_I64)};
}

Value *build_expand_as(Builder *b, Value *x, Value *like) {
    Size shape[MAX_RANK];
    sizes_of(b, like, shape);
    return build_expand(b, x, shape, like->rank);
}

Value *build_reshape_as(Builder *b, Value *x, Value *like) {
    Size shape[MAX_RANK];
    sizes_of(b, like, shape);
    return build_reshape(b, x, shape, like->rank);
}

Value *build_flatten(Builder *b, Value *x, int first, int last) {
    if (first == last && x->rank > 0)
        return x;
    Size shape[MAX_RANK + 1];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        Size size = size_of(b, x, axis);
        if (rank > 0 && axis > first && axis <= last)
            shape[rank - 1] = size_binary(b, "mul", shape[rank - 1], size);
        else
            shape[rank++] = size;
    }
    if (rank == 0)
        shape[rank++] = SIZE(1);
    return build_reshape(b, x, shape, rank);
}

void strides_of(Builder *b, Value *x, Size strides[MAX_RANK]) {
    for (int axis = x->rank - 1; axis >= 0; axis--)
        strides[axis] = axis == x->rank - 1
                            ? SIZE(1)
                            : size_binary(b, "mul", strides[axis + 1], size_of(b, x, axis + 1));
}

Value *build_strided(Builder *b, Value *x, const Size *shape, const Size *strides, int rank,
                     Size offset) {
    return build(b, &op_strided, IN(x),
                 ATTRS(attr_sizes(b, "shape", shape, rank), attr_sizes(b, "strides", strides, rank),
                       attr_size(b, "offset", offset)));
}

Value *build_unfold(Builder *b, Value *x, int axis, Size window, Size step) {
    Size shape[MAX_RANK + 1], strides[MAX_RANK + 1];
    Size room = size_binary(b, "sub", size_of(b, x, axis), window);
    if (b->status)
        return x;
    sizes_of(b, x, shape);
    strides_of(b, x, strides);
    shape[x->rank] = window;
    strides[x->rank] = strides[axis];
    shape[axis] = size_binary(b, "add", size_binary(b, "div_floor", room, step), SIZE(1));
    strides[axis] = size_binary(b, "mul", strides[axis], step);
    return build_strided(b, x, shape, strides, x->rank + 1, SIZE(0));
}

Value *build_diagonal(Builder *b, Value *x, int row, int column, int64_t offset) {
    if (b->status)
        return x;
    int rank = 0;
    int shifted = offset > 0 ? column : row, other = offset > 0 ? row : column;
    Size shift = SIZE(offset > 0 ? offset : -offset), shape[MAX_RANK], strides[MAX_RANK];
    sizes_of(b, x, shape);
    strides_of(b, x, strides);
    Size left = size_binary(b, "max", size_binary(b, "sub", shape[shifted], shift), SIZE(0));
    Size length = size_binary(b, "min", left, shape[other]);
    Size stride = size_binary(b, "add", strides[row], strides[column]);
    Size start =
        size_binary(b, "mul", size_binary(b, "min", shift, shape[shifted]), strides[shifted]);
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis != row && axis != column) {
            shape[rank] = shape[axis];
            strides[rank++] = strides[axis];
        }
    }
    shape[rank] = length;
    strides[rank++] = stride;
    return build_strided(b, x, shape, strides, rank, start);
}

Value *build_unflatten(Builder *b, Value *x, int axis, Size inner) {
    Size outer = size_binary(b, "div_floor", size_of(b, x, axis), inner), shape[MAX_RANK + 1];
    if (b->status)
        return x;
    sizes_of(b, x, shape);
    memmove(shape + axis + 1, shape + axis, (x->rank - axis) * sizeof *shape);
    shape[axis] = outer;
    shape[axis + 1] = inner;
    return build_reshape(b, x, shape, x->rank + 1);
}

Value *build_concat(Builder *b, Inputs parts, int axis) {
    if (parts.count == 1)
        return parts.values[0];
    return build(b, &op_concat, parts, ATTRS(A_INT("axis", axis)));
}

Value *build_pad_axis(Builder *b, Value *x, int axis, Size before, Size after) {
    if (b->status || (!before.value && !before.n && !after.value && !after.n))
        return x;
    Size starts[MAX_RANK] = {0}, ends[MAX_RANK] = {0};
    starts[axis] = before;
    ends[axis] = after;
    return build(b, &op_pad, IN(x, NULL),
                 ATTRS(A_TEXT("mode", "constant"), attr_sizes(b, "before", starts, x->rank),
                       attr_sizes(b, "after", ends, x->rank)));
}

Value *build_linear(Builder *b, Value *x, Value *weight, Value *bias) {
    return build(b, &op_matmul, IN(x, weight, bias), ATTRS(A_INT("transpose_b", true)));
}

Value *build_along(Builder *b, Value *vector, int axis, int rank) {
    Size shape[MAX_RANK] = {size_of(b, vector, 0)};
    int count = rank - axis > 1 ? rank - axis : 1;
    for (int i = 1; i < count; i++)
        shape[i] = SIZE(1);
    return build_reshape(b, vector, shape, count);
}

Value *build_pick(Builder *b, Value *x, int axis, Size index) {
    /* An index out of range gives an empty slice, which the squeeze then refuses. */
    Size start = index, end = size_binary(b, "add", index, SIZE(1));
    if (index.value) {
        Value *is_last = build_binary(b, "eq", index.value, build_int(b, RUSH_I64, -1));
        Value *open = build_int(b, RUSH_I64, INT64_MAX);
        end.value = build(b, &op_select, IN(is_last, open, size_value(b, end)), NO_ATTRS);
    } else if (index.n == -1) {
        end = SIZE(INT64_MAX);
    }
    return build_squeeze(b, build_slice(b, x, axis, start, end, SIZE(1)), axis);
}

Value *build_reduce_span(Builder *b, const char *kind, Value *x, int first, int last,
                         bool keepdim) {
    int64_t axes[MAX_RANK], count = 0;
    for (int axis = first > 0 ? first : 0; axis <= last && axis < x->rank; axis++)
        axes[count++] = axis;
    return build(
        b, &op_reduce, IN(x),
        ATTRS(A_TEXT("kind", kind), A_INTS("axes", axes, count), A_INT("keepdim", keepdim)));
}

Value *build_iota(Builder *b, Size count) {
    return build(b, &op_iota, NO_INPUTS, ATTRS(attr_size(b, "count", count)));
}

void build_check(Builder *b, Value *condition, const char *message) {
    build_outputs(b, &op_check, IN(condition), ATTRS(A_TEXT("message", message)), NULL, 0);
}
