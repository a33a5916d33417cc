#include "backends/cpu/plan/strided.h"

#include "ops/rules.h"

View strided_to_view(const Strided *where) {
    View view = {0};
    memcpy(view.strides, where->strides, sizeof view.strides);
    return view;
}

static Strided strided_from_view(Ref at, View view, Dtype dtype) {
    Strided where = {{at.buffer, at.offset + view.offset * (int64_t)rush_dtype_size(dtype)}, {0}};
    memcpy(where.strides, view.strides, sizeof where.strides);
    return where;
}

Strided strided_rows(Ref at, const Value *value, unsigned inner) {
    Strided where = {.at = at};
    int64_t stride = 1;
    for (unsigned outer = 0; outer < 2; outer++)
        for (int axis = value->rank - 1; axis >= 0; axis--)
            if ((inner >> axis & 1) != outer) {
                where.strides[axis] = stride;
                stride *= value->shape[axis];
            }
    return where;
}

Strided strided_dense(Ref at, const Value *value, Storage order) {
    return strided_rows(at, value, order == CHANNELS_LAST ? 1U << 1 : 0);
}

bool strided_agree(const Strided *a, const Strided *b, const Value *value, unsigned axes) {
    for (int axis = 0; axis < value->rank; axis++)
        if (axes >> axis & 1 && value->shape[axis] != 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

unsigned fixed_axes(const Value *value, Storage order) {
    return order == ANY_STRIDES ? 0 : order == UNIT_INNER ? 1U << value->rank >> 1 : ALL_AXES;
}

bool strided_is(const Strided *where, const Value *value, Storage order) {
    Strided dense = strided_dense(where->at, value, order);
    return strided_agree(where, &dense, value, fixed_axes(value, order));
}

/* A complex number is aligned as its parts are, but is kept at a multiple of its size. */
static bool strided_bitcast(const Node *node, Strided where, Strided *output) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    bool joins = dtype_is_complex(y->dtype);
    int last = x->rank - 1;
    if (x->dtype == y->dtype || dtype_part(x->dtype) != dtype_part(y->dtype) ||
        (x->shape[last] != 1 && where.strides[last] != 1) ||
        where.at.offset % (int64_t)rush_dtype_size(y->dtype))
        return false;
    for (int axis = 0; axis < last; axis++) {
        if (joins && x->shape[axis] != 1 && where.strides[axis] % 2)
            return false;
        where.strides[axis] = joins ? where.strides[axis] / 2 : where.strides[axis] * 2;
    }
    where.strides[last] = 1;
    *output = where;
    return true;
}

bool strided_view(const Node *node, const Strided *input, Strided *output) {
    if (node->op == &op_bitcast)
        return strided_bitcast(node, *input, output);
    View from = strided_to_view(input), to = {0};
    if (!node_view(node, &from, &to))
        return false;
    *output = strided_from_view(input->at, to, node->outputs[0]->dtype);
    return true;
}

Strided strided_like(const Value *value, const Strided *like) {
    Strided where = {0};
    for (int axis = 0; axis < value->rank; axis++) {
        where.strides[axis] = 1;
        for (int other = 0; other < value->rank; other++)
            if (like->strides[other] < like->strides[axis] ||
                (like->strides[other] == like->strides[axis] && other > axis))
                where.strides[axis] *= value->shape[other];
    }
    return where;
}

Strided strided_broadcast(Strided where, const Value *value, int rank) {
    Strided result = {.at = where.at};
    for (int i = 1; i <= value->rank && i <= rank; i++)
        if (value->shape[value->rank - i] != 1)
            result.strides[rank - i] = where.strides[value->rank - i];
    return result;
}

Strided slice_put_target(const Node *put, const Strided *x, int64_t shape[MAX_RANK]) {
    const Value *whole = put->inputs[0];
    Value part = {0};
    /* This passed when the node was checked. */
    rush_status_free(slice_shape(put, whole, &part));
    memcpy(shape, part.shape, sizeof part.shape);
    View from = strided_to_view(x);
    return strided_from_view(x->at, slice_view(put, whole->shape, &from), whole->dtype);
}

bool slice_put_is_done(const Node *put, const Strided *x, const Strided *values) {
    const Value *written = put->inputs[1];
    int64_t shape[MAX_RANK];
    Strided target = slice_put_target(put, x, shape);
    return shape_equal(shape, put->inputs[0]->rank, written->shape, written->rank) &&
           target.at.buffer == values->at.buffer && target.at.offset == values->at.offset &&
           strided_agree(&target, values, written, ALL_AXES);
}
