#include "import/formulas/shapes.h"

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
            shape[rank - 1] = size_mul(b, shape[rank - 1], size);
        else
            shape[rank++] = size;
    }
    if (rank == 0)
        shape[rank++] = SIZE(1);
    return build_reshape(b, x, shape, rank);
}

void strides_of(Builder *b, Value *x, Size strides[MAX_RANK]) {
    for (int axis = x->rank - 1; axis >= 0; axis--)
        strides[axis] =
            axis == x->rank - 1 ? SIZE(1) : size_mul(b, strides[axis + 1], size_of(b, x, axis + 1));
}

Value *build_strided(Builder *b, Value *x, const Size *shape, const Size *strides, int rank,
                     Size offset) {
    return build(b, &op_strided, IN(x),
                 ATTRS(attr_sizes(b, "shape", shape, rank), attr_sizes(b, "strides", strides, rank),
                       attr_size(b, "offset", offset)));
}

Value *build_unfold(Builder *b, Value *x, int axis, Size window, Size step) {
    Size shape[MAX_RANK + 1], strides[MAX_RANK + 1];
    Size room = size_sub(b, size_of(b, x, axis), window);
    if (b->status)
        return x;
    sizes_of(b, x, shape);
    strides_of(b, x, strides);
    shape[x->rank] = window;
    strides[x->rank] = strides[axis];
    shape[axis] = size_add(b, size_div(b, room, step), SIZE(1));
    strides[axis] = size_mul(b, strides[axis], step);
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
    Size left = size_binary(b, "max", size_sub(b, shape[shifted], shift), SIZE(0));
    Size length = size_binary(b, "min", left, shape[other]);
    Size stride = size_add(b, strides[row], strides[column]);
    Size start = size_mul(b, size_binary(b, "min", shift, shape[shifted]), strides[shifted]);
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
    Size outer = size_div(b, size_of(b, x, axis), inner), shape[MAX_RANK + 1];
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
    return build_pad(b, "constant", x, NULL, starts, ends);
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
    Size start = index, end = size_add(b, index, SIZE(1));
    if (index.value) {
        Value *is_last = build_binary(b, "eq", index.value, build_int(b, RUSH_I64, -1));
        Value *open = build_int(b, RUSH_I64, INT64_MAX);
        end.value = build(b, &op_select, IN(is_last, open, size_value(b, end)), NO_ATTRS);
    } else if (index.n == -1) {
        end = SIZE(INT64_MAX);
    }
    return build_squeeze(b, build_span(b, x, axis, start, end), axis);
}

Value *build_filled(Builder *b, Value *like, double number) {
    return build_expand_as(b, build_real(b, like->dtype, number), like);
}

Value *build_vector(Builder *b, Value *x) {
    return x->rank == 1 ? x : build_reshape(b, x, &SIZE(-1), 1);
}

Value *build_with_axis(Builder *b, Value *x) {
    return x->rank ? x : build_vector(b, x);
}

Value *build_unpermute(Builder *b, Value *x, const int64_t *order) {
    int64_t inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++)
        inverse[order[axis]] = axis;
    return build_permute(b, x, inverse);
}

Value *build_size(Builder *b, Value *x, int axis) {
    return size_value(b, size_of(b, x, axis));
}

Size size_product(Builder *b, const Size *sizes, size_t count) {
    Size product = SIZE(1);
    for (size_t i = 0; i < count; i++)
        product = size_mul(b, product, sizes[i]);
    return product;
}

Value *build_zeros(Builder *b, Dtype dtype, const Size *shape, int rank) {
    return build_expand(b, build_int(b, dtype, 0), shape, rank);
}

Value *build_with_rank(Builder *b, Value *x, int rank) {
    while (x->rank < rank && !b->status)
        x = build_unsqueeze(b, x, 0);
    return x;
}

Value *build_expand_axis(Builder *b, Value *x, int axis, Size size) {
    Size shape[MAX_RANK + 1];
    sizes_of(b, x, shape);
    shape[axis] = size;
    return build_expand(b, x, shape, x->rank);
}

Value *build_rotated(Builder *b, Value *x, int axis, Size cut) {
    return build_concat(b, IN(build_tail(b, x, axis, cut), build_head(b, x, axis, cut)), axis);
}

Value *build_pad(Builder *b, const char *mode, Value *x, Value *value, const Size *before,
                 const Size *after) {
    return build(b, &op_pad, IN(x, value),
                 ATTRS(A_TEXT("mode", mode), attr_sizes(b, "before", before, x->rank),
                       attr_sizes(b, "after", after, x->rank)));
}

Size size_over(Builder *b, Value *x, unsigned axes) {
    Size count = SIZE(1);
    for (int axis = 0; axis < x->rank; axis++)
        if (axes >> axis & 1)
            count = size_mul(b, count, size_of(b, x, axis));
    return count;
}

Value *size_as(Builder *b, Size size, Dtype dtype) {
    return build_convert(b, size_value(b, size), dtype);
}
