/* Operators that copy diagonals out of matrices, or into them. */
#include "import/graph/converter.h"

/* The rows and the columns of one diagonal of x's last two axes. */
static void diagonal_indices(Builder *b, Value *x, int64_t offset, Value *indices[2]) {
    Size starts[] = {size_binary(b, "max", size_sub(b, SIZE(0), SIZE(offset)), SIZE(0)),
                     SIZE(offset > 0 ? offset : 0)};
    Size rows = size_sub(b, size_of(b, x, x->rank - 2), starts[0]);
    Size columns = size_sub(b, size_of(b, x, x->rank - 1), starts[1]);
    Value *steps =
        build_iota(b, size_binary(b, "max", size_binary(b, "min", rows, columns), SIZE(0)));
    for (int i = 0; i < 2; i++)
        indices[i] = build_add(b, steps, size_value(b, starts[i]));
}

static Value *take_diagonal(Builder *b, Value *matrix, int64_t offset) {
    Value *at[2];
    diagonal_indices(b, matrix, offset, at);
    return build(b, &op_index, IN(matrix, at[0], at[1]), NO_ATTRS);
}

static Value *put_diagonal(Builder *b, Value *x, int64_t offset, Value *values) {
    Value *at[2];
    diagonal_indices(b, x, offset, at);
    return build(b, &op_index_put, IN(x, values, at[0], at[1]), ATTRS(A_INT("axis", x->rank - 2)));
}

/* The permutation of the result's axes that puts `dim1` and `dim2` last. */
static void matrix_axes_last(Call *c, int64_t first_default, int64_t order[MAX_RANK]) {
    int rank = c->declared->rank, count = 0;
    int rows = arg_axis(c, "dim1", first_default, rank);
    int columns = arg_axis(c, "dim2", first_default + 1, rank);
    if (!require(c, rows != columns, "a diagonal needs two different axes"))
        return;
    for (int axis = 0; axis < rank; axis++)
        if (axis != rows && axis != columns)
            order[count++] = axis;
    order[count] = rows;
    order[count + 1] = columns;
}

static Value *diagonal_scatter(Call *c) {
    int64_t order[MAX_RANK] = {0};
    matrix_axes_last(c, 0, order);
    Value *x = build_permute(c->b, arg_tensor(c, "self"), order);
    Value *y = put_diagonal(c->b, x, arg_int(c, "offset", 0), arg_operand(c, "src"));
    return build_unpermute(c->b, y, order);
}

/* Square matrices of zeros, with the last axis of `x` on one diagonal. */
static Value *embed_diagonal(Builder *b, Value *x, int64_t offset) {
    Size shape[MAX_RANK + 1], distance = size_sub(b, SIZE(0), SIZE(offset));
    Size side = size_add(b, size_of(b, x, x->rank - 1), offset > 0 ? SIZE(offset) : distance);
    if (b->status)
        return x;
    sizes_of(b, x, shape);
    shape[x->rank - 1] = shape[x->rank] = side;
    return put_diagonal(b, build_zeros(b, x->dtype, shape, x->rank + 1), offset, x);
}

static Value *diagonal_matrix(Call *c) {
    int64_t order[MAX_RANK] = {0};
    matrix_axes_last(c, -2, order);
    Value *y = embed_diagonal(c->b, arg_tensor(c, "self"), arg_int(c, "offset", 0));
    return build_unpermute(c->b, y, order);
}

static Value *diag(Call *c) {
    Value *x = arg_tensor(c, "self");
    int64_t offset = arg_int(c, "diagonal", 0);
    return x->rank == 1 ? embed_diagonal(c->b, x, offset) : take_diagonal(c->b, x, offset);
}

static Value *trace(Call *c) {
    return build_reduce(c->b, "sum", take_diagonal(c->b, arg_operand(c, "self"), 0), 1, false);
}

static Value *flat_diagonal(Call *c) {
    return embed_diagonal(c->b, build_vector(c->b, arg_tensor(c, "self")), arg_int(c, "offset", 0));
}

/* Every so many elements of the whole tensor. With `wrap`, a tall matrix's diagonal starts again.
 */
static Value *fill_diagonal(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Size strides[MAX_RANK] = {0}, step = SIZE(0), end = SIZE(INT64_MAX), width = size_of(b, x, 1);
    strides_of(b, x, strides);
    for (int axis = 0; axis < x->rank; axis++)
        step = size_add(b, step, strides[axis]);
    if (x->rank == 2 && !arg_bool(c, "wrap", false))
        end = size_mul(b, width, width);
    Value *y = build(b, &op_slice_put, IN(build_vector(b, x), arg_as(c, "fill_value", x->dtype)),
                     ATTRS(attr_size(b, "start", SIZE(0)), attr_size(b, "end", end),
                           attr_size(b, "step", step)));
    return build_reshape_as(b, y, x);
}

const Converter diagonals_converters[] = {
    {OPS("aten.diagonal_scatter.default"), diagonal_scatter, "index_put"},
    {OPS("aten.diag_embed.default"), diagonal_matrix, "index_put"},
    {OPS("aten.diag.default"), diag, "index index_put"},
    {OPS("aten.trace.default"), trace, "index reduce"},
    {OPS("aten.diagflat.default"), flat_diagonal, "index_put"},
    {OPS("aten.fill_diagonal_.default"), fill_diagonal, "slice_put"},
    {0},
};
